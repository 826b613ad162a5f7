import { generateKeyPairSync } from "node:crypto";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { AssumeRoleWithWebIdentityCommand, STSClient } from "@aws-sdk/client-sts";
import aws4 from "aws4";
import { jwtVerify } from "jose";
import { expect, test } from "vitest";
import { startPcx } from "../../testkit/pcx.ts";
import { scratchFolder } from "../../testkit/scratch.ts";
import { startUpstream } from "../../testkit/upstream.ts";

const ROLE = "arn:aws:iam::123456789012:role/pcx";
const keysOf = (session: number) => ({
  accessKeyId: `ASIASESSION${session}`,
  secretAccessKey: `secret/of+session-${session}`,
  sessionToken: `token/of+session-${session}=`,
});

/** Takes any token that starts with `good`. Each call begins a session, which ends the one before. */
async function startSts() {
  const asked: Record<string, string>[] = [];
  const server = await startUpstream(async (request, response) => {
    const form = Object.fromEntries(new URLSearchParams(await text(request)));
    if (!form.WebIdentityToken?.startsWith("good")) {
      const error = `<Code>InvalidIdentityToken</Code><Message>Can&apos;t use ${form.WebIdentityToken}</Message>`;
      return response.writeHead(400).end(`<ErrorResponse><Error>${error}</Error></ErrorResponse>`);
    }
    const { accessKeyId, secretAccessKey, sessionToken } = keysOf(asked.push(form));
    return response.end(`<AssumeRoleWithWebIdentityResponse xmlns="https://sts.amazonaws.com/doc/2011-06-15/">
      <AssumeRoleWithWebIdentityResult><Credentials>
        <AccessKeyId>${accessKeyId}</AccessKeyId><SecretAccessKey>${secretAccessKey}</SecretAccessKey>
        <SessionToken>${sessionToken}</SessionToken>
        <Expiration>${new Date(Date.now() + 3_600_000).toISOString()}</Expiration>
      </Credentials></AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>`);
  });
  return { ...server, asked };
}

test("an AWS role is assumed as AWS's SDK does it, with a file that goes only where the gateway allows", async () => {
  const [sts, stranger] = [await startSts(), await startSts()];
  const api = await startUpstream((request, response) => {
    const { method, url: path, headers } = request;
    const names = /SignedHeaders=([^,]+)/.exec(headers.authorization ?? "")?.[1]?.split(";") ?? [];
    const covered = Object.fromEntries(names.map((name) => [name, headers[name]]));
    const signed = { method, path, headers: covered, service: "sqs", region: "eu-west-1" };
    const signer = Object.assign(new aws4.RequestSigner(signed, keysOf(sts.asked.length)), {
      datetime: headers["x-amz-date"],
    });
    const isValid = headers.authorization?.endsWith(`Signature=${signer.signature()}`);
    response.writeHead(isValid ? 200 : 403).end(headers["x-amz-security-token"]);
  });
  const folder = scratchFolder();
  const [tokenFile, otherFile, badFile] = ["token", "other", "bad"].map((name) => join(folder, name));
  writeFileSync(tokenFile, "good.first.token\r\n");
  writeFileSync(otherFile, "good.other.token");
  writeFileSync(badFile, "an.expired.token");
  const auth = { type: "aws", region: "eu-west-1", service: "sqs", roleArn: ROLE, tokenFile, stsUrl: sts.url };
  const pcx = await startPcx({
    tokenFiles: { [tokenFile]: [sts.url], [badFile]: [sts.url] },
    templates: { queue: { ...api.connection, auth } },
    connections: {
      sqs: { extends: "queue" },
      elsewhere: { extends: "queue", auth: { stsUrl: stranger.url } },
      unlisted: { extends: "queue", auth: { tokenFile: otherFile } },
      expired: { extends: "queue", auth: { tokenFile: badFile } },
    },
  });

  const masked = "*".repeat(keysOf(1).sessionToken.length);
  expect(await pcx.ask("/c/sqs/")).toMatchObject({ status: 200, text: masked });
  expect(await pcx.ask("/c/sqs/")).toMatchObject({ status: 200 });
  expect(sts.asked).toHaveLength(1);

  const sdk = new STSClient({ endpoint: sts.url, region: "eu-west-1", defaultsMode: "standard" });
  const input = { RoleArn: ROLE, RoleSessionName: "pcx", WebIdentityToken: "good.first.token" };
  const { Credentials } = await sdk.send(new AssumeRoleWithWebIdentityCommand(input));
  expect(Credentials?.SessionToken).toBe(keysOf(2).sessionToken);
  expect(sts.asked[0]).toEqual(sts.asked[1]);

  // That ended pcx's session, so it begins another, with the file as it now is.
  writeFileSync(tokenFile, "good.second.token");
  expect(await pcx.ask("/c/sqs/", { method: "POST", body: "Action=ListQueues" })).toMatchObject({ status: 200 });
  expect(sts.asked[2]).toMatchObject({ WebIdentityToken: "good.second.token" });

  for (const name of ["elsewhere", "unlisted"])
    expect(await pcx.ask(`/c/${name}/`)).toMatchObject({ status: 503, text: expect.stringContaining("tokenFiles") });
  expect([sts.seen.length, stranger.seen.length]).toEqual([3, 0]);
  expect((await pcx.ask("/c/expired/")).text).toContain("400 (InvalidIdentityToken: Can't use ****************)");

  const { connections } = pcx.owner;
  await expect(connections.create({ name: "own", ...api.connection, auth })).rejects.toThrow("only pcx.yaml may");
  const otherRole = { name: "own", extends: "queue", auth: { roleArn: `${ROLE}-admin` } };
  await expect(connections.create(otherRole)).rejects.toThrow("the rest of the template's auth");
  await expect(connections.create({ name: "own", extends: "queue", url: stranger.url })).rejects.toThrow("is bound");
  await connections.create({ name: "own", extends: "queue" });
  const keysAndRole = { ...auth, tokenFile: undefined, accessKeyId: "AKID" };
  await expect(connections.create({ name: "both", ...api.connection, auth: keysAndRole })).rejects.toThrow(
    /tokenFile: is missing.*\n.*accessKeyId: does not go with roleArn/,
  );
});

test("a Google service account's key buys an access token, and a file that is no such key is refused", async () => {
  const { privateKey, publicKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });
  const asked: unknown[] = [];
  const issuer = await startUpstream(async (request, response) => {
    const { grant_type: grant, assertion = "" } = Object.fromEntries(new URLSearchParams(await text(request)));
    const { payload, protectedHeader } = await jwtVerify(assertion, publicKey, { maxTokenAge: 60 });
    asked.push({ grant, ...protectedHeader, ...payload });
    response.end(JSON.stringify({ access_token: "ya29.an-access-token", expires_in: 3599, token_type: "Bearer" }));
  });
  const api = await startUpstream((request, response) => response.end(request.headers.authorization));
  const account = {
    type: "service_account",
    private_key_id: "key-1",
    private_key: privateKey.export({ type: "pkcs8", format: "pem" }),
    client_email: "pcx@shop.iam.gserviceaccount.com",
    token_uri: `${issuer.url}/token`,
  };
  const folder = scratchFolder();
  writeFileSync(join(folder, "account.json"), `\ufeff${JSON.stringify(account, null, 2).replaceAll("\n", "\r\n")}`);
  const auth = { type: "google", key: "./account.json", subject: "ada@example.com" };
  const pcx = await startPcx({ connections: { api: { ...api.connection, auth } } }, { folder });

  expect(await pcx.ask("/c/api/")).toMatchObject({ status: 200, text: `Bearer ${"*".repeat(20)}` });
  expect(api.seen[0]?.headers.authorization).toBe("Bearer ya29.an-access-token");
  expect(asked).toMatchObject([
    {
      grant: "urn:ietf:params:oauth:grant-type:jwt-bearer",
      alg: "RS256",
      kid: "key-1",
      iss: account.client_email,
      sub: "ada@example.com",
      aud: "https://oauth2.googleapis.com/token",
      scope: "https://www.googleapis.com/auth/cloud-platform",
    },
  ]);

  const create = (key: object) =>
    pcx.owner.connections.create({ name: "own", url: api.url, auth: { type: "google", key: JSON.stringify(key) } });
  await expect(create({ type: "authorized_user", refresh_token: "x" })).rejects.toThrow("client_email: is missing");
  await create(account);
});
