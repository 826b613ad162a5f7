import { generateKeyPairSync, verify } from "node:crypto";
import { copyFileSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import { expect, test } from "vitest";
import { startDns } from "../../testkit/dns.ts";
import { startFleet, statusAt } from "../../testkit/fleet.ts";
import { until } from "../../testkit/gateway.ts";
import { CLIENT, FIRST_REFRESH_TOKEN, startApiOf, startIssuer } from "../../testkit/oauth.ts";
import { askAsCi, runPcx, startPcx, TOKEN } from "../../testkit/pcx.ts";
import { scratchFolder } from "../../testkit/scratch.ts";
import { startUpstream } from "../../testkit/upstream.ts";

const MASKED = "*".repeat("access-token-number-1".length);
const rotating = (issuer) => ({ ...issuer.auth, refreshToken: FIRST_REFRESH_TOKEN });
const times = (count, work) => Promise.all(Array.from({ length: count }, work));
const warningsOf = async (pcx) => (await pcx.owner.status()).processes.flatMap(({ warnings }) => warnings).join("\n");

test("a token is fetched once, masked, renewed before it ends, and replaced when the API refuses it", async () => {
  const [issuer, brief] = [await startIssuer(), await startIssuer()];
  const [api, strict] = [await startApiOf(issuer, 401), await startApiOf(brief, 403)];
  const broken = await startUpstream((_, response) => response.writeHead(401).end("no"));
  brief.lifeSeconds = 3;
  const pcx = await startPcx({
    connections: {
      api: { ...api.connection, auth: { ...issuer.auth, scope: ["a", "b"], params: { audience: "x" } } },
      broken: { ...broken.connection, auth: issuer.auth },
      strict: { ...strict.connection, auth: { ...brief.auth, clientAuth: "body" } },
    },
  });

  expect(new Set((await times(20, () => pcx.ask("/c/api/"))).map(({ text }) => text))).toEqual(new Set([MASKED]));
  expect(await pcx.owner.tools.call("http.request", { connection: "api" })).toMatchObject({ body: MASKED });
  expect(issuer.asked).toEqual([{ grant_type: "client_credentials", scope: "a b", audience: "x" }]);

  issuer.revokeAccessTokens();
  const repeated = await times(5, () => pcx.ask("/c/api/", { method: "POST", body: "order" }));
  expect(repeated.map(({ text }) => text)).toEqual(Array(5).fill(`${MASKED} order`));
  expect(issuer.asked).toHaveLength(2);

  // An API that refuses every token costs one more, and not one for each call.
  for (let call = 0; call < 5; call++) expect(await pcx.ask("/c/broken/")).toMatchObject({ status: 401, text: "no" });
  expect(issuer.asked).toHaveLength(4);

  const statuses = new Set();
  await until(async () => statuses.add((await pcx.ask("/c/strict/")).status) && brief.asked.length === 2);
  await until(() => !brief.isLive("access-token-number-1") && !brief.isLive("access-token-number-2"));
  statuses.add((await pcx.ask("/c/strict/")).status);
  expect([...statuses]).toEqual([200]);
  expect(brief.asked[0]).toMatchObject({ client_id: CLIENT.clientId, client_secret: CLIENT.clientSecret });
  expect(brief.seen[0].headers.authorization).toBeUndefined();

  const records = await pcx.records();
  expect(records).toContainEqual(expect.objectContaining({ caller: "pcx", connection: "api", path: "/token" }));
  expect(JSON.stringify(records) + pcx.stderr()).not.toMatch(/access-token|client secret/);
});

test("a token endpoint that hangs, refuses or is inside fails the calls, which never reach the API", async () => {
  const issuer = await startIssuer();
  const api = await startApiOf(issuer, 401);
  const inside = await startUpstream(undefined, { host: "127.0.0.2" });
  const dns = await startDns({ "login.test": ["127.0.0.2"] });
  const pcx = await startPcx({
    dns: { servers: [dns.address] },
    connections: {
      slow: { ...api.connection, auth: issuer.auth, limits: { timeout: "2s" } },
      wrong: { ...api.connection, auth: { ...issuer.auth, clientSecret: "a-wrong-secret" } },
      inside: { ...api.connection, auth: { ...issuer.auth, tokenUrl: `http://login.test:${inside.port}/` } },
    },
  });

  let release: () => void;
  issuer.held = new Promise((resolve) => (release = resolve));
  expect((await times(20, () => pcx.ask("/c/slow/"))).map(({ body }) => body.code)).toEqual(Array(20).fill("timeout"));
  expect([issuer.asked.length, api.seen.length]).toEqual([1, 0]);
  release();
  expect(await pcx.ask("/c/slow/")).toMatchObject({ status: 200 });

  const refusal = { code: "unavailable", detail: expect.stringContaining("401 (invalid_client: not **************)") };
  expect(await pcx.ask("/c/wrong/")).toMatchObject({ status: 503, body: refusal });
  await expect(pcx.owner.tools.call("http.request", { connection: "wrong", method: "POST" })).rejects.toMatchObject({
    code: "unavailable",
  });
  await expect.poll(() => warningsOf(pcx)).toContain("connection wrong has no token");
  expect(await warningsOf(pcx)).not.toContain("connection slow");

  expect((await pcx.ask("/c/inside/")).body.detail).toMatch(/^denied: url login.test resolves to 127.0.0.2/);
  expect([inside.sockets.length, api.seen.length]).toEqual([0, 1]);
});

test("a GitHub App signs a JWT, and calls with its installation's token", async () => {
  const { publicKey, privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });
  const asked = [];
  const github = await startUpstream(async (request, response) => {
    const bearer = request.headers.authorization.slice("Bearer ".length);
    if (request.method === "GET") return response.end(bearer);
    const [head, claims, signature] = bearer.split(".");
    const signed = verify("sha256", Buffer.from(`${head}.${claims}`), publicKey, Buffer.from(signature, "base64url"));
    asked.push({
      url: request.url,
      signed,
      claims: JSON.parse(Buffer.from(claims, "base64url")),
      body: await json(request),
    });
    const expiry = new Date(Date.now() + 3_600_000).toISOString();
    return response.writeHead(201).end(JSON.stringify({ token: "ghs_installation", expires_at: expiry }));
  });
  const folder = scratchFolder();
  writeFileSync(join(folder, "app.pem"), privateKey.export({ type: "pkcs1", format: "pem" }));
  const auth = { type: "github-app", appId: 12, installationId: 34, privateKey: "./app.pem", repositories: ["pcx"] };
  const pcx = await startPcx(
    { connections: { gh: { ...github.connection, url: `${github.url}/api/v3`, auth } } },
    { folder },
  );

  for (const _ of [1, 2]) expect((await pcx.ask("/c/gh/user")).text).toBe("*".repeat("ghs_installation".length));
  expect(github.seen.at(-1).headers.authorization).toBe("Bearer ghs_installation");
  const url = "/api/v3/app/installations/34/access_tokens";
  expect(asked).toMatchObject([{ url, signed: true, claims: { iss: 12 }, body: { repositories: ["pcx"] } }]);
  expect(asked[0].claims.iat).toBeLessThan(Date.now() / 1000);
  expect(asked[0].claims.exp - asked[0].claims.iat).toBeLessThanOrEqual(600);
});

test("a rotated refresh token is sealed, and outlasts apply, a new scope, a key rotation, a restart and a backup", async () => {
  const issuer = await startIssuer();
  const api = await startApiOf(issuer, 401);
  const configWith = (more) => ({
    connections: { api: { ...api.connection, auth: { ...rotating(issuer), ...more } } },
  });
  async function expectRefresh(pcx, spent) {
    issuer.revokeAccessTokens();
    expect(await pcx.ask("/c/api/")).toMatchObject({ status: 200 });
    expect(issuer.asked.at(-1).refresh_token).toBe(`refresh-token-number-${spent}`);
  }
  const first = await startPcx(configWith({}));
  const { folder } = first;
  await expectRefresh(first, 0);
  expect(await first.cli(["apply"])).toMatchObject({ code: 0 });
  await expectRefresh(first, 1);

  const keyFile = join(folder, ".pcx/key");
  expect(await first.cli(["key", "add", keyFile])).toMatchObject({ code: 0 });
  await first.owner.rotateKey();
  await first.stop();
  writeFileSync(keyFile, readFileSync(keyFile, "utf8").trim().split("\n").at(-1));

  const second = await startPcx(configWith({ scope: "more" }), { folder });
  await expectRefresh(second, 2);
  expect(await second.cli(["backup", "saved"])).toMatchObject({ code: 0 });
  await second.stop();
  for (const file of readdirSync(folder, { recursive: true, withFileTypes: true }).filter((each) => each.isFile()))
    expect(readFileSync(join(file.parentPath, file.name)).includes("token-number-3"), file.name).toBe(false);

  const cwd = scratchFolder();
  mkdirSync(join(cwd, ".pcx"));
  copyFileSync(keyFile, join(cwd, ".pcx/key"));
  expect(await runPcx(["restore", join(folder, "saved")], { cwd })).toMatchObject({ code: 0 });
  await expectRefresh(await startPcx(configWith({ scope: "more" }), { folder: cwd }), 3);
  expect(issuer.asked).toHaveLength(4);
});

test("two gateways under load make one refresh of an expired token; only a rotating one needs NATS", async () => {
  const [issuer, other] = [await startIssuer(), await startIssuer()];
  const [api, otherApi] = [await startApiOf(issuer, 403), await startApiOf(other, 403)];
  const fleet = await startFleet();
  const connections = {
    api: { ...api.connection, auth: rotating(issuer) },
    machine: { ...otherApi.connection, auth: other.auth },
    late: { ...otherApi.connection, auth: rotating(other) },
  };
  await fleet.host({ config: { connections, callers: { ci: { token: TOKEN, connections: ["*"] } } } });
  const [one, two] = (await times(2, () => fleet.gateway())).map(({ gateway }) => gateway);

  issuer.lifeSeconds = 2;
  expect(await statusAt(one, "/c/api/")).toBe(200);
  issuer.lifeSeconds = 3600;
  await until(() => !issuer.isLive("access-token-number-1"));
  const statuses = await times(40, async (_, index) => {
    const met = [];
    while (met.length < 5) met.push(await statusAt(index % 2 ? one : two, "/c/api/"));
    return met;
  });
  expect(statuses.flat()).toEqual(Array(200).fill(200));
  expect(issuer.asked.map((form) => form.refresh_token)).toEqual([FIRST_REFRESH_TOKEN, "refresh-token-number-1"]);

  // NATS goes while the issuer is answering, so the rotated token cannot be stored.
  let release = () => {};
  other.held = new Promise((resolve) => (release = resolve));
  const caught = askAsCi(one, "/c/late/");
  await until(() => other.asked.length === 1);
  await fleet.nats.stop("SIGKILL");
  release();
  expect((await caught).body).toMatchObject({ code: "unavailable", detail: expect.stringContaining("the store") });
  expect(otherApi.seen).toEqual([]);
  expect([await statusAt(two, "/c/api/"), await statusAt(two, "/c/machine/")]).toEqual([200, 200]);

  await fleet.nats.start();
  await until(async () => (await statusAt(two, "/c/late/")) === 200);
  expect(other.asked.filter((form) => form.refresh_token)).toHaveLength(1);
});

test("a refresh that outlasts the connection's timeout fails its callers on time, and is still stored", async () => {
  const issuer = await startIssuer();
  const api = await startApiOf(issuer, 401);
  let release: () => void;
  issuer.held = new Promise((resolve) => (release = resolve));
  const pcx = await startPcx({
    connections: { api: { ...api.connection, auth: rotating(issuer), limits: { timeout: "200ms" } } },
  });

  for (const _ of [1, 2])
    expect(await pcx.ask("/c/api/")).toMatchObject({
      status: 504,
      body: { detail: expect.stringContaining("nothing was sent") },
    });
  release();
  await expect.poll(async () => (await pcx.ask("/c/api/")).status).toBe(200);
  issuer.revokeAccessTokens();
  await expect.poll(async () => (await pcx.ask("/c/api/")).status).toBe(200);
  expect(issuer.asked.map((form) => form.refresh_token)).toEqual([FIRST_REFRESH_TOKEN, "refresh-token-number-1"]);
});
