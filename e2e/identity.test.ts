import { once } from "node:events";
import { writeFileSync } from "node:fs";
import http from "node:http";
import { join } from "node:path";
import { finished } from "node:stream/promises";
import tls from "node:tls";
import { load } from "js-yaml";
import { describe, expect, test, vi } from "vitest";
import { connect } from "../cli/connect.ts";
import { Session } from "../cli/exec/session.ts";
import { createClient } from "../client/index.ts";
import { makeCertificate, sharedCertificate } from "../testkit/certificates.ts";
import { metricAt, startFleet, statusAt } from "../testkit/fleet.ts";
import { BEARER, basic, KEY, recordOf, startHoldingUpstream, tokenOf, until } from "../testkit/gateway.ts";
import { ask, open } from "../testkit/http.ts";
import { makeKey, signJwt, startIssuer } from "../testkit/issuer.ts";
import { atEnd, forThisFile } from "../testkit/lifetime.ts";
import { blockIn, blocksIn, commandsIn, follow, readPage } from "../testkit/manual.ts";
import { needs } from "../testkit/needs.ts";
import { issueCertificate } from "../testkit/openssl.ts";
import { clientOf, runPcx, startPcx } from "../testkit/pcx.ts";
import { scratchFolder } from "../testkit/scratch.ts";
import { tunnelTo } from "../testkit/tunnels.ts";
import { LOOPBACK, startUpstream } from "../testkit/upstream.ts";

const GUIDE = "docs/guides/workload-identity.md";
const BILLING = "system:serviceaccount:shop:billing";
const bearing = (token) => ({ headers: { authorization: `Bearer ${token}` } });
const declaredIn = (heading) => load(blockIn(GUIDE, heading, "yaml"));
const warningsOf = async (owner) => (await owner.status()).processes.flatMap(({ warnings }) => warnings);

describe("a JWT", () => {
  const fileKey = makeKey();
  const shared = forThisFile(async () => {
    const [issuer, upstream, plain] = [await startIssuer(), await startHoldingUpstream(), await startUpstream()];
    const folder = scratchFolder();
    writeFileSync(join(folder, "jwks.json"), `\ufeff${JSON.stringify({ keys: [fileKey.jwk] })}\r\n`);
    const [kubernetes, actions] = ["Kubernetes", "GitHub Actions"].map(declaredIn);
    const config = {
      issuers: {
        cluster: issuer.spec,
        github: { ...actions.issuers.github, jwks: "jwks.json" },
        closed: { url: `${plain.url}/closed`, audience: "pcx" },
      },
      connections: {
        stripe: { ...upstream.connection, auth: BEARER },
        maps: { ...upstream.connection, auth: { type: "query", name: "key", token: KEY }, intercept: false },
      },
      callers: {
        billing: {
          ...kubernetes.callers.billing,
          connections: ["*"],
          hosts: [`127.0.0.1:${plain.port}`],
          private: LOOPBACK,
        },
        ...actions.callers,
      },
      workspaces: { bank: { callers: { boss: { kind: "person", role: "admin", token: tokenOf("boss") } } } },
    };
    return { issuer, upstream, plain, config, pcx: await startPcx(config, { folder }) };
  });

  /** A new caller, with a JWT and a stream that is open on it. */
  async function openStreamAs(name) {
    const { pcx, issuer, upstream } = shared;
    await pcx.owner.callers.create({
      name,
      identities: [{ issuer: "cluster", subject: name }],
      connections: ["stripe"],
    });
    const jwt = await issuer.sign(name);
    const opening = open(pcx.gateway, "/c/stripe/hold", bearing(jwt));
    (await upstream.nextHeld()).write("first");
    return { jwt, ended: finished((await opening).resume()).catch(() => "cut") };
  }

  test("goes wherever a token does, never reaches the upstream, and leaves its subject in the record", async () => {
    const { pcx, issuer, upstream } = shared;
    for (const [path, headersWith] of [
      ["/c/stripe/a", (jwt) => ({ authorization: `Bearer ${jwt}`, "x-copy": jwt })],
      ["/c/stripe/a", (jwt) => ({ authorization: basic("git", jwt) })],
      ["/c/stripe/a", (jwt) => ({ "x-api-key": jwt })],
      ["/healthz", (jwt) => ({ authorization: `Bearer ${jwt}@stripe` })],
      ["/c/maps/a?key=JWT", () => ({})],
      [`${upstream.url}/a`, (jwt) => ({ "proxy-authorization": basic("pcx", jwt) })],
    ]) {
      const jwt = await issuer.sign(BILLING);
      const answer = await ask(pcx.gateway, path.replace("JWT", jwt), {
        method: "POST",
        body: "x",
        headers: headersWith(jwt),
      });
      expect(answer.status, answer.text).toBe(200);
      const record = await recordOf(pcx, answer);
      expect(record).toMatchObject({ caller: "billing", subject: BILLING });
      expect(JSON.stringify([upstream.seen.at(-1), record])).not.toContain(jwt.slice(-40));
    }
    expect(await metricAt(pcx.metrics, 'pcx_gateway_jwt_checks_total{code="ok"}')).toBe(6);
  });

  test("opens opaque and intercepted tunnels", async () => {
    const { pcx, issuer, upstream, plain } = shared;
    for (const [server, authorization] of [[plain], [upstream, `Bearer ${KEY}`]]) {
      const tunnel = await tunnelTo(pcx.gateway, `127.0.0.1:${server.port}`, { token: await issuer.sign(BILLING) });
      expect((await tunnel.ask("/in")).status).toBe(200);
      expect(server.seen.at(-1).headers.authorization).toBe(authorization);
    }
    const stranger = tunnelTo(pcx.gateway, `127.0.0.1:${plain.port}`, { token: await issuer.sign("stranger") });
    await expect(stranger).rejects.toThrow("407");
  });

  test("calls tools through the API and MCP, and can do nothing that is a person's", async () => {
    const { pcx, issuer } = shared;
    const client = createClient({ url: pcx.admin, token: () => issuer.sign(BILLING) });
    expect(await client.whoami()).toMatchObject({ name: "billing", kind: "service", subject: BILLING });
    expect(await client.tools.call("http.request", { connection: "stripe", path: "/by-tool" })).toMatchObject({
      status: 200,
    });
    await until(async () => (await pcx.records({ calls: true })).some(({ subject }) => subject === BILLING));
    await until(async () =>
      (await pcx.records()).some(({ path, subject }) => path === "/by-tool" && subject === BILLING),
    );
    await expect(client.approvals.approve("apr_1")).rejects.toMatchObject({ code: "denied" });

    const listTools = async (claims) =>
      ask(pcx.admin, "/mcp", {
        method: "POST",
        body: JSON.stringify({ jsonrpc: "2.0", id: 1, method: "tools/list" }),
        headers: {
          ...bearing(await issuer.sign(BILLING, claims)).headers,
          "content-type": "application/json",
          accept: "application/json, text/event-stream",
        },
      });
    expect((await listTools()).text).toContain("http");
    expect(await listTools({ aud: "other" })).toMatchObject({
      status: 401,
      body: { detail: expect.stringContaining("audience") },
    });
  });

  test("is refused at the gateway with the reason, before the upstream hears of it", async () => {
    const { pcx, issuer, upstream } = shared;
    const seen = upstream.seen.length;
    for (const [claims, words] of [
      [{ aud: "other" }, "audience"],
      [{ iss: "https://other.test" }, "issuer"],
      [{ exp: 1 }, "expired"],
    ]) {
      const answer = await pcx.ask("/c/stripe/a", bearing(await issuer.sign(BILLING, claims)));
      expect(answer).toMatchObject({ status: 401, body: { detail: expect.stringContaining(words) } });
    }
    expect(upstream.seen).toHaveLength(seen);
  });

  test("that expires lets open streams and tunnels finish, starts nothing new, and leaves a record", async () => {
    const { pcx, issuer, upstream, plain } = shared;
    const jwt = await issuer.sign(BILLING, { exp: Math.ceil(Date.now() / 1000) + 4 });
    const [opaque, intercepted] = await Promise.all(
      [plain, upstream].map(({ port }) => tunnelTo(pcx.gateway, `127.0.0.1:${port}`, { token: jwt })),
    );
    const opening = ask(pcx.gateway, "/c/stripe/hold", bearing(jwt));
    const held = await upstream.nextHeld();
    await clientOf(pcx, jwt).whoami();

    await expect.poll(() => statusAt(pcx.admin, "/api/v1/whoami", jwt), { timeout: 10_000 }).toBe(401);
    // Any change has every open request judged again.
    await pcx.owner.callers.create({ name: "bystander" });
    expect(await statusAt(pcx.gateway, "/c/stripe/a", jwt)).toBe(401);
    held.end("whole");
    expect(await opening).toMatchObject({ text: "whole" });
    expect(await opaque.ask("/in")).toMatchObject({ status: 200 });
    expect(
      await intercepted.ask("/in").then(
        ({ status }) => status,
        () => "closed",
      ),
    ).toBeOneOf([407, "closed"]);
    const expired = async () => (await pcx.records()).filter(({ rule }) => rule === "token expired");
    const record = { caller: "billing", subject: BILLING, client: "127.0.0.1" };
    await expect.poll(expired).toMatchObject([record, record]);
  });

  test("gives a run of pcx exec a token that ends with it, and that the next JWT renews", async () => {
    const { pcx, issuer } = shared;
    const exp = Math.floor(Date.now() / 1000) + 100;
    const asJwt = async (claims) => clientOf(pcx, await issuer.sign(BILLING, claims)).exec;
    const { id, token, expiresAt } = await (await asJwt({ exp })).createToken({
      caller: "billing",
      expiresIn: "30min",
    });
    expect(Date.parse(expiresAt) / 1000).toBeCloseTo(exp, -1);
    expect(await recordOf(pcx, await pcx.ask("/c/stripe/a", bearing(token)))).toMatchObject({
      status: 200,
      subject: BILLING,
    });
    const renewed = await (await asJwt({ exp: exp + 500 })).renewToken(id, { expiresIn: "30min" });
    expect(Date.parse(renewed.expiresAt) / 1000).toBeCloseTo(exp + 500, -1);
  });

  test("that nears its end does not make each request of a run renew the run's token", async () => {
    const { pcx, issuer } = shared;
    const token = await issuer.sign(BILLING, { exp: Math.floor(Date.now() / 1000) + 100 });
    const access = vi.fn(async () => ({ url: pcx.admin, token }));
    const session = await Session.open(access, {});
    for (let request = 0; request < 5; request++) await session.token();
    expect(access).toHaveBeenCalledOnce();
    await session.close();
  });

  test("in PCX_TOKEN_FILE is read for each request, and is out of the reach of a program under pcx exec", async () => {
    needs("the namespaces of pcx exec", "curl");
    const { pcx, issuer } = shared;
    const [cwd, tokens] = [scratchFolder(), scratchFolder()];
    const env = { PCX_URL: pcx.admin, PCX_TOKEN_FILE: join(tokens, "jwt"), XDG_STATE_HOME: scratchFolder() };
    for (const [name, value] of Object.entries(env)) vi.stubEnv(name, value);
    atEnd(() => vi.unstubAllEnvs());
    writeFileSync(env.PCX_TOKEN_FILE, await issuer.sign(BILLING, { exp: 1 }));
    const client = await connect({ data: ".pcx" });
    await expect(client.whoami()).rejects.toThrow("expired");
    writeFileSync(env.PCX_TOKEN_FILE, await issuer.sign(BILLING));
    expect(await client.whoami()).toMatchObject({ name: "billing" });

    const script = `cat ${env.PCX_TOKEN_FILE}; curl -s "$PCX_GATEWAY/c/stripe/a"`;
    const exec = (...flags) => runPcx(["exec", ...flags, "--", "sh", "-c", script], { cwd, env });
    expect(await exec()).toMatchObject({ code: 0, stdout: "ok" });
    const refused = { code: 1, stdout: "", stderr: expect.stringContaining("could read its next token") };
    expect(await exec("--read", tokens)).toMatchObject(refused);
  });

  test.for([
    ["disabled", (pcx) => pcx.owner.callers.disable("disabled"), 403],
    ["removed", (pcx) => pcx.owner.callers.update("removed", { identities: null }), 401],
    ["denied", (pcx) => writeFileSync(join(pcx.folder, ".pcx/deny.txt"), "subject denied\n"), 403],
  ])("loses its open streams and all access once it is %s", async ([name, cutOff, status]) => {
    const { pcx, issuer } = shared;
    const { jwt, ended } = await openStreamAs(name);
    await clientOf(pcx, jwt).whoami();
    await cutOff(pcx);
    expect(await ended).toBe("cut");
    expect(await statusAt(pcx.gateway, "/c/stripe/a", jwt)).toBe(status);
    await expect.poll(() => statusAt(pcx.admin, "/api/v1/whoami", jwt)).toBe(status);
    expect(await statusAt(pcx.gateway, "/c/stripe/a", await issuer.sign(BILLING))).toBe(200);
  });

  test("cannot be claimed by a workspace's admin, who can still edit a caller that has one", async () => {
    const { pcx, issuer } = shared;
    const { callers } = clientOf(pcx, tokenOf("boss"));
    const [own, theirs] = ["teller", BILLING].map((subject) => ({ issuer: "cluster", subject }));
    await expect(callers.create({ name: "thief", identities: [theirs] })).rejects.toMatchObject({ code: "denied" });
    const operator = createClient({ url: pcx.admin, token: (await operatorToken()).token, workspace: "bank" });
    await operator.callers.create({ name: "teller", identities: [own] });
    for (const added of [theirs, { certificate: "*" }])
      await expect(callers.update("teller", { identities: [own, added] })).rejects.toMatchObject({ code: "denied" });
    await callers.update("teller", { identities: [own], hosts: ["example.org"] });
    expect(await clientOf(pcx, await issuer.sign("teller")).whoami()).toMatchObject({
      workspace: "bank",
      name: "teller",
    });
    const misspelt = operator.callers.update("teller", { identities: [{ ...own, issuer: "clutser" }] });
    await expect(misspelt).rejects.toThrow("there is no issuer clutser");

    async function operatorToken() {
      await pcx.owner.callers.create({ name: "root", kind: "person", role: "admin" });
      return pcx.owner.tokens.create({ caller: "root" });
    }
  });

  test("of an inside issuer with no private range is never taken, and pcx status says why", async () => {
    const { pcx, plain } = shared;
    await expect
      .poll(() => warningsOf(pcx.owner))
      .toContainEqual(expect.stringMatching(/issuer closed .* add its range/));
    expect(plain.seen.filter(({ url }) => url.startsWith("/closed"))).toEqual([]);
    expect(await metricAt(pcx.metrics, 'pcx_issuer_failing{issuer="closed"}')).toBe(1);
    expect(await metricAt(pcx.metrics, 'pcx_issuer_failing{issuer="cluster"}')).toBe(0);
  });

  test("works as the guide says, from Kubernetes and from GitHub Actions", async () => {
    needs("curl");
    const { pcx, issuer } = shared;
    const PCX_TOKEN_FILE = join(scratchFolder(), "token");
    writeFileSync(PCX_TOKEN_FILE, `${await issuer.sign(BILLING)}\n`);
    const env = { GATEWAY: pcx.gateway, PCX_URL: pcx.admin, PCX_TOKEN_FILE };
    expect(await follow(commandsIn(GUIDE, "Kubernetes"), { env })).toMatchObject([
      { code: 0, stdout: "ok" },
      { code: 0, stdout: expect.stringContaining('"status": 200') },
    ]);

    const claims = { iss: declaredIn("GitHub Actions").issuers.github.url, repository_owner_id: "1234567" };
    const runner = await startUpstream(async ({ url }, response) => {
      const aud = new URLSearchParams(url).get("audience");
      response.end(
        JSON.stringify({
          value: await signJwt(fileKey, { ...claims, aud, sub: "repo:acme/shop:ref:refs/heads/main" }),
        }),
      );
    });
    const ofJob = { GATEWAY: pcx.gateway, ACTIONS_ID_TOKEN_REQUEST_URL: `${runner.url}/?api-version=2.0` };
    expect(await follow(commandsIn(GUIDE, "GitHub Actions"), { env: ofJob })).toMatchObject([
      { code: 0 },
      { stdout: "ok" },
    ]);

    expect(await follow(commandsIn(GUIDE, "See who is calling"), { cwd: pcx.folder })).toMatchObject([
      { stdout: expect.stringContaining(fileKey.jwk.kid) },
      { stdout: expect.stringContaining(`"subject":"${BILLING}"`) },
    ]);
    expect(blocksIn(readPage(GUIDE), "sh")).toHaveLength(3);
  });

  test("with a new key passes at once, and a flood of unknown keys causes no flood of fetches", async () => {
    const { pcx, issuer } = shared;
    const before = issuer.fetchesOfKeys();
    const old = await issuer.sign(BILLING);
    expect(await statusAt(pcx.gateway, "/c/stripe/a", old)).toBe(200);
    issuer.keys.splice(0, 1, makeKey());
    const unknown = Array.from({ length: 30 }, () => signJwt(makeKey(), { iss: issuer.url, sub: BILLING }));
    const jwts = await Promise.all([issuer.sign(BILLING), ...unknown]);
    const statuses = await Promise.all(jwts.map((jwt) => statusAt(pcx.gateway, "/c/stripe/a", jwt)));
    expect(statuses).toEqual([200, ...unknown.map(() => 401)]);
    expect(issuer.fetchesOfKeys() - before).toBeOneOf([1, 2]);
    expect(await statusAt(pcx.gateway, "/c/stripe/a", old)).toBe(401);
  });

  test("keeps working, soon after a rotation, when another of its issuer's servers lacks its key", async () => {
    const { pcx, issuer } = shared;
    const ofFirstServer = await issuer.sign(BILLING);
    issuer.keys.splice(0, 1, makeKey());
    const ofSecondServer = await issuer.sign(BILLING);
    await expect.poll(() => statusAt(pcx.gateway, "/c/stripe/a", ofSecondServer), { timeout: 15_000 }).toBe(200);
    expect(await statusAt(pcx.gateway, "/c/stripe/a", ofFirstServer)).toBe(200);
  });

  test("loses its open streams when its issuer is removed", async () => {
    const { pcx, config } = shared;
    const { jwt, ended } = await openStreamAs("orphan");
    pcx.edit({ ...config, issuers: undefined, callers: {} });
    expect(await ended).toBe("cut");
    expect(await statusAt(pcx.gateway, "/c/stripe/a", jwt)).toBe(401);
    expect(await pcx.owner.issuers.list()).toEqual([]);
  });
});

test("an issuer that lists no key has withdrawn them all", async () => {
  const issuer = await startIssuer();
  const callers = { billing: { identities: [{ issuer: "cluster", subject: BILLING }], connections: ["api"] } };
  const connections = { api: (await startUpstream()).connection };
  const pcx = await startPcx({ issuers: { cluster: issuer.spec }, connections, callers });
  const jwt = await issuer.sign(BILLING);
  const status = () => statusAt(pcx.gateway, "/c/api/", jwt);
  await expect.poll(status).toBe(200);

  const [withdrawn] = issuer.keys.splice(0);
  // An unknown key has them fetched now.
  const stranger = await signJwt(makeKey(), { iss: issuer.url, sub: BILLING });
  await expect.poll(() => statusAt(pcx.gateway, "/c/api/", stranger)).toBe(503);
  expect(await status()).toBe(503);
  await expect.poll(() => warningsOf(pcx.owner)).toContainEqual(expect.stringMatching(/are refused.*holds no public/));
  issuer.keys.push(withdrawn);
  await expect.poll(status).toBe(200);
});

test("on a mesh, keys come over TLS from an inside issuer, follow a rotation, and outlast an outage and a restart", async () => {
  needs("nats-server");
  const [issuer, upstream] = [await startIssuer(makeCertificate(["127.0.0.1"])), await startUpstream()];
  const fleet = await startFleet();
  const callers = { billing: { identities: [{ issuer: "cluster", subject: BILLING }], connections: ["api"] } };
  const host = await fleet.host({
    config: { issuers: { cluster: issuer.spec }, connections: { api: upstream.connection }, callers },
  });
  const gateway = await fleet.gateway();
  const statusOfNew = async ({ gateway: url }) => statusAt(url, "/c/api/", await issuer.sign(BILLING));
  await until(async () => (await host.owner.issuers.list())[0].keys.length === 1);
  issuer.keys.push(makeKey());
  expect(await statusOfNew(gateway)).toBe(200);

  issuer.isDown = true;
  const unknown = statusAt(host.admin, "/api/v1/whoami", await signJwt(makeKey(), { iss: issuer.url, sub: BILLING }));
  await expect.poll(() => warningsOf(host.owner)).toContainEqual(expect.stringMatching(/last keys stay in use.*503/));
  expect(await unknown).toBe(401);
  await Promise.all([host.stop(), gateway.stop()]);
  expect(await statusOfNew(await fleet.gateway({ folder: gateway.folder }))).toBe(200);
});

describe("a client certificate", () => {
  const SPIFFE = "spiffe://corp.example/billing";
  const [server, billing, unlisted, forged] = ["127.0.0.1", SPIFFE, "spiffe://corp.example/other", SPIFFE].map((name) =>
    sharedCertificate([name]),
  );

  test("stands for its caller if clientCa signed it and an identity names it, until its authority is removed", async () => {
    const upstream = await startHoldingUpstream();
    const folder = scratchFolder();
    const expired = issueCertificate([SPIFFE], { isExpired: true });
    const files = {
      "tls.pem": server.cert,
      "tls.key": server.key,
      "clients.pem": unlisted.ca + billing.ca + expired.ca,
    };
    for (const [name, text] of Object.entries(files)) writeFileSync(join(folder, name), text);
    const declared = load(blockIn("docs/identity.md", "Client certificates", "yaml"));
    const config = { ...declared, connections: { stripe: { ...upstream.connection, auth: BEARER } } };
    config.callers.ci = { token: tokenOf("ci"), connections: ["stripe"] };
    const pcx = await startPcx(config, { folder });
    const sessions = new Map();
    const resuming = ({ cert }) => ({ session: sessions.get(cert) });
    async function shakeHands({ cert, key, session } = {}) {
      const socket = tls
        .connect({
          host: "127.0.0.1",
          port: Number(new URL(pcx.gateway).port),
          ca: server.ca,
          cert,
          key,
          session,
        })
        .on("session", (ticket) => sessions.set(cert, ticket));
      atEnd(() => socket.on("error", () => {}).destroy());
      await once(socket, "secureConnect");
      return socket;
    }
    async function askWith(certificate, asking, send = ask, path = "/c/stripe/a") {
      const socket = await shakeHands(certificate);
      return send("http://gateway", path, {
        ...asking,
        agent: Object.assign(new http.Agent(), { createConnection: () => socket }),
      });
    }
    const refusal = (words) => ({ status: 401, body: { detail: expect.stringContaining(words) } });

    expect(await recordOf(pcx, await askWith(billing))).toMatchObject({
      status: 200,
      caller: "billing",
      subject: SPIFFE,
    });
    expect(await askWith(billing, bearing("placeholder"))).toMatchObject({ status: 200 });
    expect(await askWith(forged)).toMatchObject(refusal("clientCa"));
    expect(await askWith(expired)).toMatchObject(refusal("CERT_HAS_EXPIRED"));
    expect(await askWith(resuming(billing))).toMatchObject({ status: 200 });
    for (const bad of [forged, expired]) expect(await askWith(resuming(bad))).toMatchObject(refusal("clientCa"));
    expect(await askWith(unlisted)).toMatchObject(refusal("fits no caller"));
    expect(await askWith(undefined)).toMatchObject(refusal("no valid pcx token"));
    for (const beside of [undefined, forged, billing])
      expect(await recordOf(pcx, await askWith(beside, bearing(tokenOf("ci"))))).toMatchObject({
        status: 200,
        caller: "ci",
      });

    const tunnel = await tunnelTo(pcx.gateway, `127.0.0.1:${upstream.port}`, {
      token: "",
      over: await shakeHands(billing),
    });
    expect(await recordOf(pcx, await tunnel.ask("/in"))).toMatchObject({
      status: 200,
      subject: SPIFFE,
      intercepted: true,
    });

    const opening = askWith(billing, {}, open, "/c/stripe/hold");
    (await upstream.nextHeld()).write("first");
    const ended = finished((await opening).resume()).catch(() => "cut");
    writeFileSync(join(folder, "clients.pem"), unlisted.ca);
    expect(await ended).toBe("cut");
    await tunnel.closed;
    expect(await askWith(resuming(billing))).toMatchObject({ status: 401 });
    expect(await askWith(billing)).toMatchObject(refusal("clientCa"));
  });
});
