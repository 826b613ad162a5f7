import { generateKeyPairSync, randomBytes, X509Certificate } from "node:crypto";
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:https";
import { join } from "node:path";
import { buffer, json } from "node:stream/consumers";
import { Webhook } from "standardwebhooks";
import { describe, expect, test } from "vitest";
import { Manifest } from "../../proto/config/manifest.ts";
import { parse } from "../../proto/validation.ts";
import { makeCertificate } from "../../testkit/certificates.ts";
import { metricAt } from "../../testkit/fleet.ts";
import { AS_CI, as, askByProxy, tokenOf, until, withTokens } from "../../testkit/gateway.ts";
import { grpcClient } from "../../testkit/grpc.ts";
import { askHttp2, connectHttp2, startHttp2Upstream } from "../../testkit/http2.ts";
import { CLIENT, FIRST_REFRESH_TOKEN, startApiOf, startIssuer } from "../../testkit/oauth.ts";
import { clientOf, startPcx, TOKEN } from "../../testkit/pcx.ts";
import { MAIL_LOGIN, startMailServer } from "../../testkit/smtp.ts";
import { listenOnLoopback, startUpstream } from "../../testkit/upstream.ts";
import { MAX_HELD_REFUSAL_BYTES, MAX_KEPT_BODY_BYTES } from "../pipeline/secrets.ts";
import { SenderRules } from "../policy/sender.ts";

const LOGIN = { type: "vault-approle", roleId: "role-0123456789", secretId: "secret-id-0123456789", namespace: "shop" };
const STARS = "*".repeat("api-key-number-1".length);
const inVault = (name, field = "token", refresh = "1h") => ({
  vault: "vault",
  path: `secret/data/${name}`,
  field,
  refresh,
});
const bearer = (token) => ({ type: "bearer", token });
const warningsOf = async (pcx) => (await pcx.owner.status()).processes.flatMap(({ warnings }) => warnings).join("\n");

/** Enough of Vault for one namespace, with KV version 2 at `secret` and version 1 at `kv`. */
async function startVault(secrets) {
  const vault = { secrets, isSealed: false, isBehindAgent: false };
  const server = await startUpstream(async (request, response) => {
    const answer = (status, body) => response.writeHead(status).end(JSON.stringify(body));
    if (vault.isSealed) return answer(503, { errors: ["Vault is sealed"] });
    if (vault.isBehindAgent && request.headers["x-vault-request"] !== "true")
      return answer(412, { errors: ["missing header"] });
    if (request.headers["x-vault-namespace"] !== "shop") return answer(404, { errors: [] });
    if (request.url === "/v1/auth/approle/login" && (await json(request)).secret_id === LOGIN.secretId)
      return answer(200, { auth: { client_token: "hvs.a-vault-token", lease_duration: 3600 } });
    if (request.headers.authorization !== "Bearer hvs.a-vault-token")
      return answer(403, { errors: ["permission denied"] });
    const data = secrets[request.url.split("/").at(-1)];
    if (!data) return answer(404, { errors: [] });
    return answer(200, { data: request.url.startsWith("/v1/kv/") ? data : { data, metadata: { version: 1 } } });
  });
  const readsOf = (name) => server.seen.filter(({ url }) => url.endsWith(`/${name}`)).length;
  return Object.assign(vault, { readsOf, connection: { ...server.connection, auth: LOGIN }, url: server.url });
}

/** Takes one key. Its replies hold every key that it has had. */
async function startKeyedApi() {
  const api = { key: "api-key-number-1" };
  const server = await startUpstream((request, response) => {
    const keys = [request.headers.authorization?.slice("Bearer ".length), request.headers["x-key"]];
    const isTaken = keys.includes(api.key) && !request.url.startsWith("/refused");
    const padding = request.url === "/refused/long" ? " ".repeat(MAX_HELD_REFUSAL_BYTES) : "";
    response.writeHead(isTaken ? 200 : 401).end(`${padding}api-key-number-1 ${api.key}`);
  });
  return Object.assign(api, server);
}

test("a rotation needs no apply and fails no request, and the last value outlasts an outage and a restart", async () => {
  const [api, issuer, certificate] = [await startKeyedApi(), await startIssuer(), makeCertificate(["127.0.0.1"])];
  const [oauthApi, mail] = [await startApiOf(issuer, 401), await startMailServer(certificate)];
  const first = () => ({ token: "api-key-number-1" });
  const vault = await startVault({
    ...{ api: first(), header: first(), polled: { token: "api-key-number-1\r\n" } },
    old: { client: "an-old-client-secret", refresh: FIRST_REFRESH_TOKEN, mail: "an-old-mail-password" },
  });
  const config = {
    templates: { polled: { ...api.connection, auth: bearer({ ...inVault("", "token", "1s"), path: "kv/polled" }) } },
    connections: {
      vault: vault.connection,
      api: { ...api.connection, auth: bearer(inVault("api")) },
      header: { ...api.connection, headers: { "X-Key": { secret: inVault("header") } } },
      polled: { extends: "polled" },
      oauth: {
        ...oauthApi.connection,
        auth: { ...issuer.auth, clientSecret: inVault("old", "client"), refreshToken: inVault("old", "refresh") },
      },
      mail: { ...mail.connection, auth: { ...MAIL_LOGIN, password: inVault("old", "mail") } },
    },
  };
  const pcx = await startPcx(config);

  // They are fetched before any request asks, and requests then fetch nothing.
  await until(async () => (await pcx.owner.secrets.list()).filter(({ fetchedAt }) => fetchedAt).length === 5);
  for (const name of ["api", "api", "header", "polled"])
    expect(await pcx.ask(`/c/${name}/`)).toMatchObject({ status: 200, text: `${STARS} ${STARS}` });
  expect(vault.readsOf("api")).toBe(1);

  api.key = "api-key-number-2";
  for (const name of ["api", "header", "polled"]) vault.secrets[name].token = api.key;
  const posts = ["header", ...Array(10).fill("api")].map((name) =>
    pcx.ask(`/c/${name}/`, { method: "POST", body: "a" }),
  );
  for (const reply of await Promise.all(posts)) expect(reply).toMatchObject({ status: 200, text: `${STARS} ${STARS}` });
  expect(vault.readsOf("api")).toBe(2);

  const reads = vault.readsOf("polled");
  await until(() => vault.readsOf("polled") > reads + 1);
  const sent = api.seen.length;
  expect(await pcx.ask("/c/polled/")).toMatchObject({ status: 200 });
  expect(api.seen).toHaveLength(sent + 1);

  // A token endpoint's refusal and a mail server's prompt a look too.
  Object.assign(vault.secrets.old, { client: CLIENT.clientSecret, mail: MAIL_LOGIN.password });
  expect(await pcx.ask("/c/oauth/")).toMatchObject({ status: 200 });
  await pcx.owner.tools.call("mail.send", { connection: "mail", to: ["ada@example.com"], subject: "Hi", text: "Hi" });
  expect([mail.logins.length, mail.received.length]).toEqual([2, 1]);

  // A 401 that no new value explains reaches the caller, masked, and many of them share a look.
  const refusals = await Promise.all(Array.from({ length: 10 }, () => pcx.ask("/c/api/refused")));
  refusals.push(await pcx.ask("/c/api/refused"), await pcx.ask("/c/header/refused/long"));
  for (const { status, text } of refusals) expect([status, text.trim()]).toEqual([401, `${STARS} ${STARS}`]);
  expect(vault.readsOf("api")).toBeLessThan(7);

  // Looks that found nothing hide no rotation that follows at once.
  api.key = "api-key-number-3";
  for (const name of ["api", "polled"]) {
    vault.secrets[name].token = api.key;
    expect(await pcx.ask(`/c/${name}/`)).toMatchObject({ status: 200 });
  }

  vault.isSealed = true;
  await expect.poll(() => warningsOf(pcx)).toMatch(/connection polled uses the secret that .* 503 \(Vault is sealed\)/);
  expect(await pcx.ask("/c/polled/")).toMatchObject({ status: 200 });
  expect(await pcx.owner.connections.test("api")).toMatchObject({ ok: false, failed: "secret" });
  expect((await pcx.cli(["secret", "list"])).stdout).toMatch(/polled .* vault:kv\/polled +\d+ s ago; failing: /);
  await expect.poll(() => metricAt(pcx.metrics, "pcx_gateway_secret_age_seconds")).toBeGreaterThan(0);

  // Only the new key is left to open what is stored.
  const keyFile = join(pcx.folder, ".pcx/key");
  await pcx.cli(["key", "add", keyFile]);
  await pcx.owner.rotateKey();
  const told = JSON.stringify([
    await pcx.records(),
    await pcx.owner.secrets.list(),
    await pcx.owner.connections.list(),
  ]);
  const { stderr } = await pcx.stop();
  writeFileSync(keyFile, `${readFileSync(keyFile, "utf8").trim().split("\n").at(-1)}\n`);
  const files = readdirSync(join(pcx.folder, ".pcx"), { recursive: true }).filter((name) => name.endsWith("data.mdb"));
  expect(files).not.toEqual([]);
  for (const name of files) expect(readFileSync(join(pcx.folder, ".pcx", name)).includes("api-key-number")).toBe(false);
  expect(told + stderr).not.toMatch(/api-key-number|hvs\./);

  const restarted = await startPcx(config, { folder: pcx.folder });
  expect(await restarted.ask("/c/api/")).toMatchObject({ status: 200, text: `api-key-number-1 ${STARS}` });
  // The refresh token in Vault is spent, and the one that replaced it is still stored.
  issuer.revokeAccessTokens();
  expect(await restarted.ask("/c/oauth/")).toMatchObject({ status: 200 });
  // The stored value is not for a connection that is pointed elsewhere.
  const stranger = await startUpstream();
  restarted.edit({
    ...config,
    connections: { ...config.connections, api: { ...config.connections.api, url: stranger.url } },
  });
  await expect.poll(() => warningsOf(restarted)).toContain("connection api has no secret yet");
  expect(await restarted.ask("/c/api/")).toMatchObject({ status: 503 });
  expect(stranger.seen).toEqual([]);

  vault.isSealed = false;
  expect(await restarted.owner.connections.test("polled")).toMatchObject({ ok: true });
  await expect.poll(() => warningsOf(restarted)).not.toContain("connection polled");
});

test("a rotation fails no request that is in HTTP/2, signed or held, and a gRPC stream passes when opened again", async () => {
  const secrets = { api: { token: "api-key-number-1" }, hook: { secret: randomBytes(32).toString("base64") } };
  const vault = await startVault(secrets);
  const api = await startHttp2Upstream(async (stream, { authorization, "content-type": type }) => {
    const isTaken = authorization === `Bearer ${secrets.api.token}`;
    const grpc = { "content-type": type, "grpc-status": isTaken ? 0 : 16 };
    if (type) return stream.respond({ ":status": 200, ...grpc }, { endStream: true });
    const body = await buffer(stream);
    stream.respond({ ":status": isTaken ? 200 : 401 });
    return stream.end(body);
  });
  const hook = await startUpstream(async (request, response) => {
    const body = await buffer(request);
    try {
      new Webhook(secrets.hook.secret).verify(body, request.headers);
      response.end();
    } catch {
      response.writeHead(401).end();
    }
  });
  const pcx = await startPcx({
    connections: {
      vault: { ...vault.connection, confirm: ["GET /**"], limits: { concurrency: 1 }, breaker: {} },
      api: { ...api.connection, http2: true, auth: bearer(inVault("api")), confirm: ["DELETE /**"] },
      hook: { ...hook.connection, auth: { type: "standard-webhooks", secret: inVault("hook", "secret") } },
    },
  });
  const session = connectHttp2(pcx.gateway);
  const post = (name) => askHttp2(session, { ":path": `/c/${name}/`, ...AS_CI, "content-length": 2 }, "{}");
  const postBoth = () => Promise.all([post("api"), post("hook")]);
  expect(await postBoth()).toMatchObject([{ status: 200, text: "{}" }, { status: 200 }]);

  secrets.api.token = "api-key-number-2";
  secrets.hook.secret = randomBytes(32).toString("base64");
  expect(await postBoth()).toMatchObject([{ status: 200, text: "{}" }, { status: 200 }]);
  const [, refused, resent] = hook.seen.map(({ headers }) => headers["webhook-signature"]);
  expect(resent).not.toBe(refused);

  secrets.api.token = "api-key-number-3";
  const client = grpcClient(pcx.gateway, `${TOKEN}@api`);
  expect(await client.open("chat").ended).toMatchObject({ status: "UNAUTHENTICATED" });
  expect(await client.open("chat").ended).toMatchObject({ status: "OK" });

  // One that a person confirms is sent only once, so it must take the value that came while it waited.
  const held = pcx.ask("/c/api/", { method: "DELETE" });
  const { id } = await until(async () => (await pcx.owner.approvals.list())[0]);
  secrets.api.token = "api-key-number-4";
  expect(await pcx.ask("/c/api/")).toMatchObject({ status: 200 });
  await pcx.owner.approvals.approve(id);
  expect(await held).toMatchObject({ status: 200 });
});

test("a held request is sent with the latest value of a secret header", async () => {
  const [api, vault] = [await startKeyedApi(), await startVault({ api: { token: "api-key-number-1" } })];
  const headers = { "X-Key": { secret: inVault("api") } };
  const pcx = await startPcx({
    connections: { vault: vault.connection, api: { ...api.connection, headers, confirm: ["DELETE /**"] } },
  });
  const held = pcx.ask("/c/api/", { method: "DELETE" });
  const { id } = await until(async () => (await pcx.owner.approvals.list())[0]);
  api.key = vault.secrets.api.token = "api-key-number-2";
  expect(await pcx.ask("/c/api/")).toMatchObject({ status: 200 });
  await pcx.owner.approvals.approve(id);
  expect(await held).toMatchObject({ status: 200 });
});

test("only pcx.yaml names a secret or grants its manager, and what is fetched is checked", async () => {
  const [api, stranger, certificate] = [await startKeyedApi(), await startUpstream(), makeCertificate(["127.0.0.1"])];
  const asksForCertificate = { ...certificate, requestCert: true, rejectUnauthorized: false };
  const secure = await listenOnLoopback(
    createServer(asksForCertificate, ({ socket }, response) => response.end(socket.getPeerCertificate().fingerprint)),
    "https",
  );
  const otherKey = generateKeyPairSync("ec", { namedCurve: "P-256" }).privateKey.export({
    type: "pkcs8",
    format: "pem",
  });
  const vault = await startVault({
    api: { token: "api-key-number-1", client: "the-client", lines: "api-key\r\nX-Injected: 1" },
    tls: { cert: certificate.cert, key: certificate.key, otherKey },
  });
  const stored = { "prod/vault": JSON.stringify({ secretId: LOGIN.secretId }), "prod/api": "api-key-number-1" };
  const aws = await startUpstream(async (request, response) => {
    const { SecretId } = await json(request);
    const isRead = request.headers["x-amz-target"] === "secretsmanager.GetSecretValue" && SecretId in stored;
    response.writeHead(isRead ? 200 : 400);
    response.end(JSON.stringify(isRead ? { SecretString: stored[SecretId] } : { __type: "ResourceNotFoundException" }));
  });
  const keys = {
    type: "aws",
    region: "eu-west-1",
    service: "secretsmanager",
    accessKeyId: "AKID",
    secretAccessKey: "s",
  };
  const withToken = (token) => ({ ...api.connection, auth: bearer(token) });
  const withKey = (field) => ({
    ...secure.connection,
    tls: { ca: certificate.ca, cert: inVault("tls", "cert"), key: inVault("tls", field) },
  });
  const pcx = await startPcx({
    templates: { shared: withToken(inVault("api")) },
    connections: {
      aws: { ...aws.connection, auth: keys },
      vault: {
        ...vault.connection,
        auth: { ...LOGIN, secretId: { awsSecret: "aws", id: "prod/vault", field: "secretId" } },
      },
      api: withToken(inVault("api")),
      whole: withToken({ awsSecret: "aws", id: "prod/api" }),
      client: withKey("key"),
      login: {
        ...api.connection,
        auth: { type: "oauth2", tokenUrl: api.url, authorizeUrl: api.url, clientId: inVault("api", "client") },
      },
      mismatched: withKey("otherKey"),
      lines: withToken(inVault("api", "lines")),
      field: withToken(inVault("api", "tokn")),
      path: withToken(inVault("nothing")),
      id: withToken({ awsSecret: "aws", id: "prod/nothing" }),
    },
    callers: withTokens({
      ci: { connections: ["*", "vaul*"], tools: ["http.*"] },
      named: { connections: ["vault"], tools: ["http.*"] },
    }),
  });

  for (const name of ["api", "whole"]) expect(await pcx.ask(`/c/${name}/`)).toMatchObject({ status: 200 });
  expect(aws.seen[0].headers.authorization).toMatch(/^AWS4-HMAC-SHA256 Credential=AKID.*secretsmanager/);
  expect(await pcx.ask("/c/client/")).toMatchObject({
    status: 200,
    text: new X509Certificate(certificate.cert).fingerprint,
  });
  const { url } = await pcx.owner.connections.beginLogin("login", { redirectUri: "http://127.0.0.1:1/" });
  expect(url).toContain("client_id=the-client");
  const failures = {
    mismatched: "tls.key: is not the key of the first certificate",
    lines: "auth.token: goes into a header",
    field: "vault:secret/data/api has no field tokn",
    path: "answered 404; check the policy and the path",
    id: "aws:prod/nothing answered 400 (ResourceNotFoundException)",
  };
  for (const [name, why] of Object.entries(failures)) {
    const { status, text } = await pcx.ask(`/c/${name}/`);
    expect([status, text]).toEqual([503, expect.stringContaining(why)]);
    expect(text).not.toMatch(/api-key|PRIVATE/);
  }

  const { connections, callers, tokens, tools } = pcx.owner;
  const secretPath = "/v1/secret/data/api";
  await callers.create({ name: "granted", connections: ["vault"] });
  const granted = { headers: { authorization: `Bearer ${(await tokens.create({ caller: "granted" })).token}` } };
  expect(await pcx.ask(`/c/vault${secretPath}`, as("named"))).toMatchObject({ status: 200 });
  expect(await askByProxy(pcx, vault.url + secretPath, "named")).toMatchObject({ status: 200 });
  const call = { connection: "vault", path: secretPath };
  expect(await clientOf(pcx, tokenOf("named")).tools.call("http.request", call)).toMatchObject({ status: 200 });
  expect(await pcx.ask(`/c/vault${secretPath}`)).toMatchObject({ status: 403 });
  expect(await pcx.ask("/c/aws/")).toMatchObject({ status: 403 });
  expect(await pcx.ask(`/c/vault${secretPath}`, granted)).toMatchObject({ status: 403 });
  expect(await askByProxy(pcx, vault.url + secretPath)).toMatchObject({ status: 403 });
  for (const caller of [tools, clientOf(pcx, tokenOf("ci")).tools])
    await expect(caller.call("http.request", call)).rejects.toThrow("is reserved for secrets");

  const own = { name: "own", ...stranger.connection };
  await expect(connections.create({ ...own, auth: bearer(inVault("api")) })).rejects.toThrow("only pcx.yaml may");
  await expect(connections.create({ ...own, extends: "shared" })).rejects.toThrow(
    "bound to the template's own origins",
  );
  await connections.create({ name: "own", extends: "shared" });
  await expect.poll(async () => (await pcx.ask("/c/own/")).status).toBe(200);
  await expect(connections.update("own", { url: stranger.url })).rejects.toThrow("bound to the template's own origins");
  await expect(connections.update("own", { auth: { token: inVault("tls", "key") } })).rejects.toThrow(
    "only pcx.yaml may",
  );
  await expect(connections.update("vault", { url: stranger.url })).rejects.toThrow("is declared in pcx.yaml");
  expect(stranger.seen).toEqual([]);
});

test.each(["module", "agent", "workflow"])("a %s that names a manager does not get it, as a caller does", (kind) => {
  const connections = { reservedFor: (_, name) => (name === "vault" ? "secrets" : undefined) };
  const sender = { workspace: "default", name: "same", owner: "file", connections: ["vault", "api"] };
  const reached = (senderKind) =>
    sender.connections.filter((name) => new SenderRules(sender, connections, senderKind).has(name));
  expect([reached(kind), reached("caller")]).toEqual([["api"], ["vault", "api"]]);
});

describe("a reference in pcx.yaml", () => {
  const url = "https://api.example.com";
  const using = (vault, more = {}) => ({ url, auth: bearer({ ...inVault("api"), vault, ...more }) });
  const manifestOf = (connections) => parse(Manifest, { templates: { plain: { url } }, connections });

  test("may be fetched on a connection that has references of its own", () => {
    expect(manifestOf({ a: using("b"), b: using("c"), c: { url } }).connections.a.auth.token.vault).toBe("b");
  });

  test.each([
    ["connections.a.auth.token: names the connection b; declare it", { a: using("b") }],
    ["cannot be asked without this very secret", { a: using("a") }],
    ["cannot be asked without this very secret", { a: using("b"), b: using("c"), c: using("a") }],
    ["whose template any admin could extend", { a: using("b"), b: { extends: "plain" } }],
    ["path: write a path", { a: using("b", { path: "secret/../sys/seal" }), b: { url } }],
    ["refresh: must be at least 1s", { a: using("b", { refresh: "999ms" }), b: { url } }],
    ["did you mean field?", { a: using("b", { feild: "token" }), b: { url } }],
  ])("is refused with: %s", (why, connections) => {
    expect(() => manifestOf(connections)).toThrow(why);
  });
});

test("after a rotation a body is sent again only up to a size, and the next request has the new key", async () => {
  const api = await startKeyedApi();
  const vault = Object.assign(await startVault({ api: { token: api.key } }), { isBehindAgent: true });
  const pcx = await startPcx({
    connections: { vault: vault.connection, api: { ...api.connection, auth: bearer(inVault("api")) } },
  });
  const post = async (bytes) => (await pcx.ask("/c/api/", { method: "POST", body: Buffer.alloc(bytes) })).status;
  const rotate = (number) => (api.key = vault.secrets.api.token = `api-key-number-${number}`);
  expect(await post(1)).toBe(200);
  rotate(2);
  expect(await post(MAX_KEPT_BODY_BYTES)).toBe(200);
  rotate(3);
  expect([await post(MAX_KEPT_BODY_BYTES + 1), await post(MAX_KEPT_BODY_BYTES + 1)]).toEqual([401, 200]);
});
