/** The one API on connections that have more than a plain key: `confirm` rules, cloud logins and secret references. */
import { generateKeyPairSync } from "node:crypto";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { gzipSync } from "node:zlib";
import { expect, test } from "vitest";
import { addKey } from "../../../access/keyring.ts";
import { MAX_BODY_BYTES } from "../../../confirm/question-store.ts";
import { startPcx, TOKEN } from "../../../testkit/pcx.ts";
import { AWS_KEYS, bedrockAt, startClouds, vertexAt } from "../../../testkit/provider-clouds.ts";
import { ANSWER } from "../../../testkit/provider-wire.ts";
import { anthropicAt, openAiAt, PROVIDER_KEY, startProviders, usageOf } from "../../../testkit/providers.ts";
import { scratchFolder } from "../../../testkit/scratch.ts";
import { startUpstream } from "../../../testkit/upstream.ts";

const messages = [{ role: "user" as const, content: "Hello" }];
const ask = (model: string) => ({ model, messages, max_tokens: 100 });
const said = { content: [{ type: "text", text: ANSWER }] };

test("a call that a person must confirm is shown as it will be sent, and falls back only after the yes", async () => {
  const { mocks, connections } = await startProviders();
  const confirm = ["POST /**"];
  const pcx = await startPcx({
    connections: {
      free: connections.anthropic,
      held: { ...connections.anthropic, confirm },
      spent: { ...connections.anthropic, confirm, budget: { tokens: 0, per: "day" } },
      files: { ...connections.openai, allow: ["POST /responses", "GET /files/*"], confirm: ["GET /files/secret-*"] },
    },
    aliases: {
      first: ["held/down", "free/small"],
      second: ["free/down", "held/small"],
      broke: ["spent/small", "free/small"],
    },
    approvals: { hold: "0s" },
  });
  const { approvals } = pcx.owner;
  const post = (fields: object, path = "/v1/messages") =>
    pcx.ask(path, { method: "POST", body: JSON.stringify(fields) });
  const waits = { status: 403, body: { error: { code: "approval_required", approval: expect.any(String) } } };
  const sent = () => mocks.anthropic.bodies.splice(0).map((body) => JSON.parse(body).model);

  const long = { ...ask("first"), system: " ".repeat(MAX_BODY_BYTES) };
  expect([(await post(long)).status, sent()]).toEqual([413, []]);
  for (const [alias, before, after] of [
    ["first", [], ["down", "small"]],
    ["second", ["down"], ["down", "small"]],
    ["broke", [], ["small"]],
  ] as const) {
    const held = await post(ask(alias));
    expect([held, sent()], alias).toMatchObject([waits, before]);
    await approvals.approve(held.body.error.approval);
    expect([await post(ask(alias)), sent()], alias).toMatchObject([{ status: 200 }, after]);
  }

  const refused = { ...ask("first"), system: "Be rude." };
  await approvals.reject((await post(refused)).body.error.approval);
  expect([await post(refused), sent()]).toMatchObject([{ status: 403, body: { code: "denied" } }, []]);

  // Bedrock's SDKs name the model in the path alone.
  const invoke = (model: string) => post({ messages, max_tokens: 7 }, `/v1/model/held%2F${model}/invoke`);
  const { approval } = (await invoke("small")).body.error;
  expect(JSON.parse((await approvals.get(approval)).detail.body)).toMatchObject({ model: "small" });
  await approvals.approve(approval);
  expect([await invoke("large"), await invoke("small"), sent()]).toMatchObject([waits, { status: 200 }, ["small"]]);
  const zipped = { body: gzipSync(JSON.stringify(ask("held/tiny"))), headers: { "content-encoding": "gzip" } };
  expect(await pcx.ask("/v1/messages", { method: "POST", ...zipped })).toMatchObject(waits);

  const read = async (file_id: string) => {
    const input = [{ role: "user", content: [{ type: "input_file", file_id }] }];
    return (await post({ model: "files/small", input }, "/v1/responses")).status;
  };
  expect([await read("open-1"), await read("secret-1")]).toEqual([200, 403]);
});

/** One server for STS, Google's token endpoint and Vault. Each gives what the mock clouds take. */
function startLogins() {
  return startUpstream(({ url }, response) => {
    if (url === "/token") return response.end(JSON.stringify({ access_token: PROVIDER_KEY, expires_in: 3599 }));
    if (url.startsWith("/v1/kv/")) return response.end(JSON.stringify({ data: { key: PROVIDER_KEY } }));
    return response.end(`<AssumeRoleWithWebIdentityResponse><AssumeRoleWithWebIdentityResult><Credentials>
      <AccessKeyId>${AWS_KEYS.accessKeyId}</AccessKeyId><SecretAccessKey>${AWS_KEYS.secretAccessKey}</SecretAccessKey>
      <SessionToken>a-session-token</SessionToken><Expiration>${new Date(Date.now() + 3_600_000).toISOString()}</Expiration>
    </Credentials></AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>`);
  });
}

test("the clouds work with a role, a service account and keys from Vault, and a retired key ends stored ids", async () => {
  const [logins, { clouds, connections }] = await Promise.all([startLogins(), startClouds()]);
  const folder = scratchFolder();
  const tokenFile = join(folder, "token");
  writeFileSync(tokenFile, "a.projected.token");
  const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });
  const account = {
    ...{ type: "service_account", client_email: "pcx@acme.iam.gserviceaccount.com", token_uri: `${logins.url}/token` },
    private_key: privateKey.export({ type: "pkcs8", format: "pem" }),
  };
  writeFileSync(join(folder, "account.json"), JSON.stringify(account));
  const inVault = { vault: "vault", path: "kv/models", field: "key" };
  const role = { roleArn: "arn:aws:iam::123456789012:role/pcx", tokenFile, stsUrl: logins.url };
  const config = {
    tokenFiles: { [tokenFile]: [logins.url] },
    connections: {
      vault: { ...logins.connection, auth: { type: "bearer", token: "hvs.a-vault-token" } },
      role: { ...connections.bedrock, auth: role },
      account: { ...connections.vertex, auth: { key: "./account.json" } },
      keys: { ...connections.bedrock, auth: { ...AWS_KEYS, secretAccessKey: inVault } },
      azure: { ...connections.azure, auth: { token: inVault } },
    },
    aliases: { smart: ["role/down", "keys/down", "account/small"] },
    callers: {
      ci: { token: TOKEN, connections: ["*"], models: ["smart", "small"], budget: { tokens: 1e6, per: "day" } },
    },
  };
  const pcx = await startPcx(config, { folder });
  const at = (name: string) => `${pcx.gateway}/c/${name}`;
  const claude = anthropicAt(pcx.gateway);
  const notListed = /403.*large is not among the models/;

  for (const [sdk, prefix] of [
    ...["role/", "account/", "keys/"].map((name) => [claude, name] as const),
    ...[bedrockAt(at("role")), bedrockAt(at("keys")), vertexAt(at("account"))].map((own) => [own, ""] as const),
  ]) {
    expect(await sdk.messages.stream(ask(`${prefix}small`)).finalMessage()).toMatchObject(said);
    expect(await sdk.messages.countTokens({ model: `${prefix}small`, messages })).toEqual({ input_tokens: 3010 });
    const model = `${prefix}large`;
    await expect(sdk.messages.create(ask(model))).rejects.toThrow(notListed);
    await expect(sdk.messages.countTokens({ model, messages })).rejects.toThrow(notListed);
  }
  expect(clouds.bedrock.seen[0].headers["x-amz-security-token"]).toBe("a-session-token");
  expect(await claude.messages.create(ask("smart"))).toMatchObject(said);
  expect(await usageOf(pcx.owner, 7)).toMatchObject(Array(7).fill({ outputTokens: 40, estimated: false }));

  const { responses } = openAiAt(`${pcx.gateway}/v1`);
  const turn = { model: "azure/small", input: "Hello" };
  await expect(responses.create({ ...turn, background: true })).rejects.toThrow(/403.*a budget applies/);
  const goOnFrom = (previous_response_id: string) =>
    responses.create({ ...turn, previous_response_id }).then(({ output_text }) => output_text, String);
  const keyFile = join(folder, ".pcx/key");
  const oldKey = readFileSync(keyFile, "utf8");
  const before = await responses.create(turn);
  addKey(keyFile);
  expect(await pcx.cli(["key", "rotate"])).toMatchObject({ code: 0 });
  expect(await goOnFrom(before.id)).toBe(ANSWER);
  const after = await responses.create(turn);
  writeFileSync(keyFile, readFileSync(keyFile, "utf8").replace(oldKey, ""));
  await expect.poll(() => goOnFrom(before.id)).toMatch(/403.*has been retired/);
  expect(await goOnFrom(after.id)).toBe(ANSWER);
});
