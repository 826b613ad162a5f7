import { hash, randomBytes } from "node:crypto";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { Readable } from "node:stream";
import { fileURLToPath } from "node:url";
import { gzipSync } from "node:zlib";
import { GetObjectCommand, PutObjectCommand, S3Client } from "@aws-sdk/client-s3";
import { AssumeRoleCommand, STSClient } from "@aws-sdk/client-sts";
import { expect } from "vitest";
import { makeCertificate } from "../../testkit/certificates.ts";
import { testInNamespace } from "../../testkit/namespaces.ts";
import { startPcx, TOKEN } from "../../testkit/pcx.ts";
import { scratchFolder } from "../../testkit/scratch.ts";
import { BUCKET, launchTool, S3_KEYS, S3_REGION, S3_ROLE, S3_URL, startSeaweedFs } from "../../testkit/seaweedfs.ts";
import { LOOPBACK } from "../../testkit/upstream.ts";

const SCRIPT = fileURLToPath(new URL("test_boto3.py", import.meta.url));
/** With nothing to mask, with a session token, and with a secret header. */
const CONNECTIONS = ["plain", "session", "header"];
/** An operation in each of AWS's protocols: S3's XML, REST with XML, query, EC2's query, JSON, and REST with JSON. */
const REFUSED = {
  s3: "put_object",
  route53: "list_hosted_zones",
  sts: "get_caller_identity",
  ec2: "describe_regions",
  dynamodb: "list_tables",
  sqs: "list_queues",
  lambda: "list_functions",
};

/** A frame of uncompressed blocks (RFC 8878), since Node 20 has no zstd. */
function zstdOf(blocks: Buffer[]): Buffer {
  const framed = blocks.flatMap((block, at) => {
    const header = Buffer.alloc(3);
    header.writeUIntLE(block.length * 8 + Number(at === blocks.length - 1), 0, 3);
    return [header, block];
  });
  return Buffer.concat([Buffer.of(0x28, 0xb5, 0x2f, 0xfd, 0, 0x58), ...framed]);
}

function objectsByCoding(): Record<string, Buffer> {
  return {
    gzip: gzipSync(randomBytes(700_000).toString("base64")),
    zstd: zstdOf(Array.from({ length: 7 }, () => randomBytes(100_000))),
    "aws-chunked": randomBytes(700_000),
  };
}

function connectionTo(service: string, keys: object = S3_KEYS) {
  return { url: S3_URL, private: LOOPBACK, auth: { type: "aws", region: S3_REGION, service, ...keys } };
}

function optionsFor(gateway: string, connection: string) {
  const credentials = { accessKeyId: TOKEN, secretAccessKey: "unused" };
  const endpoint = `${gateway}/c/${connection}`;
  return { endpoint, region: S3_REGION, credentials, forcePathStyle: true, maxAttempts: 1, defaultsMode: "standard" };
}

/** The session's keys come from the server's STS, through pcx. */
async function startS3() {
  const [pcx] = await Promise.all([startPcx({ connections: { sts: connectionTo("sts") } }), startSeaweedFs()]);
  const assuming = new AssumeRoleCommand({ RoleArn: S3_ROLE, RoleSessionName: "test" });
  const { Credentials: keys } = await new STSClient(optionsFor(pcx.gateway, "sts")).send(assuming);
  await pcx.stop();
  const session = {
    accessKeyId: keys.AccessKeyId,
    secretAccessKey: keys.SecretAccessKey,
    sessionToken: keys.SessionToken,
  };
  return {
    plain: connectionTo("s3"),
    session: connectionTo("s3", session),
    header: { ...connectionTo("s3"), headers: { "X-App": { secret: "app-secret-0123456789" } } },
    wrong: connectionTo("s3", { ...S3_KEYS, secretAccessKey: "not-the-secret" }),
  };
}

testInNamespace("the JS SDK puts and gets stored bytes and their ranges, with checksums on", [], async () => {
  const pcx = await startPcx({ connections: await startS3() });
  const checksums = { requestChecksumCalculation: "WHEN_SUPPORTED", responseChecksumValidation: "WHEN_SUPPORTED" };
  const clientOf = (connection: string) => new S3Client({ ...optionsFor(pcx.gateway, connection), ...checksums });

  for (const connection of CONNECTIONS) {
    const s3 = clientOf(connection);
    for (const [coding, stored] of Object.entries(objectsByCoding())) {
      for (const Body of [stored, Readable.from([stored])]) {
        const where = { Bucket: BUCKET, Key: `js/${connection}/${Body.constructor.name}/q1 plan+é(1).${coding}` };
        await s3.send(new PutObjectCommand({ ...where, Body, ContentLength: stored.length, ContentEncoding: coding }));
        const got = await s3.send(new GetObjectCommand({ ...where, ChecksumMode: "ENABLED" }));
        expect(stored.equals(await got.Body.transformToByteArray()), where.Key).toBe(true);
        expect(got.ETag, where.Key).toBe(`"${hash("md5", stored)}"`);
        if (Body === stored) expect(got.ContentEncoding, where.Key).toBe(coding);
        const range = await s3.send(new GetObjectCommand({ ...where, Range: "bytes=1000-600000" }));
        expect(stored.subarray(1000, 600_001).equals(await range.Body.transformToByteArray()), where.Key).toBe(true);
      }
    }
  }

  // The server really does check both.
  const object = { Bucket: BUCKET, Key: "checked", Body: "text" };
  await expect(clientOf("wrong").send(new PutObjectCommand(object))).rejects.toMatchObject({
    name: "SignatureDoesNotMatch",
  });
  await expect(
    clientOf("plain").send(new PutObjectCommand({ ...object, ContentMD5: hash("md5", "other", "base64") })),
  ).rejects.toMatchObject({ name: "BadDigest" });
});

testInNamespace("boto3 does too, by http and by https, and shows why pcx refuses a call", [], async () => {
  const shut = Object.keys(REFUSED).map((name) => [`shut-${name}`, { ...connectionTo(name), allow: ["GET /open"] }]);
  const connections = { ...(await startS3()), ...Object.fromEntries(shut) };
  const objects = objectsByCoding();
  const files = {
    ...objects,
    ...makeCertificate(["127.0.0.1"]),
    parts: gzipSync(randomBytes(6_000_000), { level: 0 }),
  };

  // By https, boto3 sends its bodies as aws-chunked, with the checksum in a trailer.
  for (const tls of [undefined, { gateway: { cert: "cert", key: "key" } }]) {
    const folder = scratchFolder();
    for (const [name, content] of Object.entries(files)) writeFileSync(join(folder, name), content);
    const { gateway } = await startPcx({ connections, tls }, { folder });
    const codings = Object.keys(objects);
    const plan = { gateway, token: TOKEN, bucket: BUCKET, connections: CONNECTIONS, codings, refused: REFUSED };
    const { code, stdout, stderr } = await launchTool("boto3/bin/python", [SCRIPT, JSON.stringify(plan)], folder)
      .exited;
    expect(code, `${gateway}: ${stderr}`).toBe(0);

    const refusal = {
      Code: expect.stringMatching(/^AccessDenied(Exception)?$/),
      Message: expect.stringMatching(/^pcx: denied: .* matches no rule/),
      RequestId: expect.stringMatching(/./),
    };
    expect(JSON.parse(stdout)).toMatchObject(Object.fromEntries(Object.keys(REFUSED).map((name) => [name, refusal])));
  }
});
