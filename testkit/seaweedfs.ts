/**
 * A real S3 server. It checks signatures and `Content-MD5`, but keeps no `x-amz-checksum-*` to send back. It takes fixed
 * ports and socket files, so start it in a network namespace, and one at a time.
 */
import { randomBytes } from "node:crypto";
import { rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { CreateBucketCommand, PutObjectCommand, S3Client } from "@aws-sdk/client-s3";
import { vi } from "vitest";
import { atEnd } from "./lifetime.ts";
import { launch, type Running } from "./pcx.ts";
import { scratchFolder } from "./scratch.ts";

export const S3_URL = "http://127.0.0.1:8333";
export const S3_REGION = "us-east-1";
export const S3_KEYS = { accessKeyId: "AKIDEXAMPLE", secretAccessKey: "aws/secret+0123456789" };
/** The keys may assume this role, which gives a session token. */
export const S3_ROLE = "arn:aws:iam::role/Writer";
export const BUCKET = "docs";

/** No flag moves these. */
const SOCKET_FILES = ["master-grpc-19333", "volume-grpc-18080", "filer-grpc-18888", "s3-grpc-18333"];

/** Runs a program from `.tools/` in this folder, which is also its home, with nothing else in its environment. */
export function launchTool(path: string, args: readonly string[], home: string): Running {
  const program = fileURLToPath(new URL(`../.tools/${path}`, import.meta.url));
  return launch("env", ["-i", `HOME=${home}`, `TMPDIR=${home}`, program, ...args], { cwd: home });
}

function allowing(statement: object): object {
  return { Version: "2012-10-17", Statement: [{ Effect: "Allow", ...statement }] };
}

/** Resolves once `BUCKET` takes objects. */
export async function startSeaweedFs(): Promise<void> {
  const home = scratchFolder();
  const credentials = [{ accessKey: S3_KEYS.accessKeyId, secretKey: S3_KEYS.secretAccessKey }];
  const trustPolicy = allowing({ Principal: "*", Action: ["sts:AssumeRole"] });
  const files = {
    "s3.json": { identities: [{ name: "admin", credentials, actions: ["Admin"] }] },
    "iam.json": {
      sts: {
        tokenDuration: "1h",
        maxSessionLength: "1h",
        issuer: "test",
        signingKey: randomBytes(32).toString("base64"),
      },
      policy: { defaultEffect: "Deny" },
      policies: [{ name: "All", document: allowing({ Action: ["s3:*"], Resource: ["*"] }) }],
      roles: [{ roleName: "Writer", roleArn: S3_ROLE, attachedPolicies: ["All"], trustPolicy }],
    },
  };
  for (const [name, content] of Object.entries(files)) writeFileSync(join(home, name), JSON.stringify(content));
  const flags = [
    ...["-dir=.", "-ip=127.0.0.1", "-master.peers=none", "-master.volumeSizeLimitMB=256", "-volume.minFreeSpace=0"],
    ...["-s3", "-s3.config=s3.json", "-s3.iam.config=iam.json", "-s3.port.iceberg=0"],
    ...["-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"],
  ];
  atEnd(() => {
    for (const name of SOCKET_FILES) rmSync(`/tmp/seaweedfs-${name}.sock`, { force: true });
  });
  const server = launchTool("seaweedfs/bin/weed", ["server", ...flags], home);

  const s3 = new S3Client({
    endpoint: S3_URL,
    region: S3_REGION,
    credentials: { ...S3_KEYS },
    forcePathStyle: true,
    defaultsMode: "standard",
  });
  const patiently = { timeout: 45_000, interval: 200 };
  try {
    await vi.waitFor(() => s3.send(new CreateBucketCommand({ Bucket: BUCKET })), patiently);
    await vi.waitFor(
      () => s3.send(new PutObjectCommand({ Bucket: BUCKET, Key: "up", Body: randomBytes(9999) })),
      patiently,
    );
  } catch (cause) {
    throw new Error(`SeaweedFS did not start: ${server.stderr().slice(-3000)}`, { cause });
  } finally {
    s3.destroy();
  }
}
