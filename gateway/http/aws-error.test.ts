import { DynamoDBClient, ListTablesCommand } from "@aws-sdk/client-dynamodb";
import { GetObjectCommand, S3Client } from "@aws-sdk/client-s3";
import { GetCallerIdentityCommand, STSClient } from "@aws-sdk/client-sts";
import { expect, test } from "vitest";
import { as, withTokens } from "../../testkit/gateway.ts";
import { forThisFile } from "../../testkit/lifetime.ts";
import { startPcx, TOKEN } from "../../testkit/pcx.ts";
import { startUpstream } from "../../testkit/upstream.ts";

const region = "eu-west-1";

const shared = forThisFile(async () => {
  const upstream = await startUpstream();
  const connection = (service: string) => ({
    ...upstream.connection,
    allow: ["GET /open/**"],
    auth: { type: "aws", region, service, accessKeyId: "AKIDEXAMPLE", secretAccessKey: "aws/secret+0123456789" },
  });
  const pcx = await startPcx({
    connections: {
      ...Object.fromEntries(["s3", "sts", "dynamodb", "execute-api"].map((service) => [service, connection(service)])),
      slow: { ...connection("s3"), limits: { rate: "1/h" } },
    },
    callers: { ci: { token: TOKEN, connections: ["*"] }, ...withTokens({ other: { connections: ["sts"] } }) },
  });
  return { pcx };
});

function optionsFor(connection: string, accessKeyId = TOKEN) {
  const credentials = { accessKeyId, secretAccessKey: "unused" };
  const endpoint = `${shared.pcx.gateway}/c/${connection}`;
  return { endpoint, region, credentials, forcePathStyle: true, maxAttempts: 1, defaultsMode: "standard" as const };
}

function getObject(connection: string, Bucket: string, token?: string) {
  return new S3Client(optionsFor(connection, token)).send(new GetObjectCommand({ Bucket, Key: "a" }));
}

test("the AWS SDK shows a refusal's code, reason and request id in each protocol", async () => {
  const refused = (name: string, asked: string) => ({
    name,
    message: expect.stringContaining(`pcx: denied: ${asked} matches no rule`),
    $metadata: { httpStatusCode: 403, requestId: expect.any(String) },
  });
  await expect(getObject("s3", "shut")).rejects.toMatchObject(refused("AccessDenied", "GET /shut/a"));
  await expect(new STSClient(optionsFor("sts")).send(new GetCallerIdentityCommand())).rejects.toMatchObject(
    refused("AccessDenied", "POST /"),
  );
  await expect(new DynamoDBClient(optionsFor("dynamodb")).send(new ListTablesCommand())).rejects.toMatchObject(
    refused("AccessDeniedException", "POST /"),
  );
  expect(await (await getObject("s3", "open")).Body.transformToString()).toBe("ok");
});

test("it also shows a rate limit, a bad token and an unknown connection", async () => {
  await (await getObject("slow", "open")).Body.transformToString();
  await expect(getObject("slow", "open")).rejects.toMatchObject({ name: "Throttling" });
  await expect(getObject("s3", "open", "wrong")).rejects.toMatchObject({
    name: "unauthenticated",
    message: expect.stringContaining("no valid pcx token"),
  });
  await expect(getObject("nowhere", "open")).rejects.toMatchObject({ message: expect.stringContaining("nowhere") });
});

test("a caller's path stays text, and a caller that is no AWS SDK still reads the error", async () => {
  const { pcx } = shared;
  const xml = await pcx.ask("/c/s3/</Message>&amp;");
  expect(xml.text).toContain("GET /&#60;/Message&#62;&#38;amp; matches no rule");
  expect(xml.headers).toMatchObject({
    "content-type": "application/xml",
    "proxy-status": "pcx; error=http_request_denied",
  });

  const form = { method: "POST", headers: { "content-type": "application/x-www-form-urlencoded" } };
  const problem = { status: 403, code: "denied", error: { code: "denied" } };
  expect((await pcx.ask("/c/execute-api/", form)).body).toMatchObject(problem);
  // It has no right to the connection, and so is not told what kind it is.
  expect((await pcx.ask("/c/s3/open/a", as("other"))).body).toMatchObject(problem);
});
