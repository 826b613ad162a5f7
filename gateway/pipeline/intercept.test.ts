import { X509Certificate } from "node:crypto";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { connect } from "node:net";
import { join } from "node:path";
import { Duplex } from "node:stream";
import tls, { type TLSSocket } from "node:tls";
import { describe, expect, test } from "vitest";
import { WebSocket, WebSocketServer } from "ws";
import { sharedCertificate } from "../../testkit/certificates.ts";
import { startDns } from "../../testkit/dns.ts";
import { metricAt } from "../../testkit/fleet.ts";
import { askByProxy, BEARER, basic, KEY, recordOf, tokenOf, until, withTokens } from "../../testkit/gateway.ts";
import { forThisFile } from "../../testkit/lifetime.ts";
import { startPcx } from "../../testkit/pcx.ts";
import { scratchFolder } from "../../testkit/scratch.ts";
import { type TunnelOptions, tunnelTo } from "../../testkit/tunnels.ts";
import { LOOPBACK, startUpstream } from "../../testkit/upstream.ts";

const NAMES = ["api.test", "paths.test", "pinned.test", "keys.test", "other.test"];
const certificate = sharedCertificate([...NAMES, "127.0.0.1", "::1"]);
const keyed = (token: string) => ({ type: "bearer", token });

function answer(request, response) {
  if (request.url.endsWith("/hold")) return response.write("…");
  response.setHeader("link", `<https://${request.headers.host}/items?page=2>; rel="next"`);
  response.end(request.url.endsWith("/echo") ? request.headers.authorization : "ok");
}

const shared = forThisFile(async () => {
  const [secure, plain, dns] = await Promise.all([
    startUpstream(answer, { tls: certificate }),
    startUpstream(answer),
    startDns(Object.fromEntries(NAMES.map((name) => [name, ["127.0.0.1"]]))),
  ]);
  const at = (host: string, path = "") => ({
    url: `https://${host}:${secure.port}${path}`,
    private: LOOPBACK,
    tls: { ca: certificate.ca },
  });
  const aws = { type: "aws", accessKeyId: "AKIDREAL", secretAccessKey: "real", region: "eu-west-1", service: "s3" };
  const anyHost = { hosts: ["*.test:*"], private: LOOPBACK };
  const folder = scratchFolder();
  writeFileSync(join(folder, "upstream.pem"), certificate.ca);
  const config = {
    dns: { servers: [dns.address] },
    approvals: { hold: "0s" },
    connections: {
      api: { ...at("api.test"), auth: BEARER, allow: ["GET /**"], limits: { concurrency: 2, queue: "0s" } },
      "by-address": { ...at("127.0.0.1"), auth: keyed("sk-by-address") },
      v1: { ...at("paths.test", "/v1"), auth: keyed("sk-of-v1") },
      admin: { ...at("paths.test", "/v1/admin/"), auth: keyed("sk-of-admin") },
      red: { ...at("paths.test", "/twin"), auth: keyed("sk-of-red") },
      blue: { ...at("paths.test", "/twin"), auth: keyed("sk-of-blue") },
      pinned: { ...at("pinned.test"), auth: BEARER, intercept: false },
      query: {
        ...at("keys.test", "/query"),
        auth: { type: "query", name: "key", token: "sk-in-query" },
        confirm: ["DELETE /**"],
      },
      bucket: { ...at("keys.test", "/bucket"), auth: aws },
      plain: { url: `http://api.test:${plain.port}`, private: LOOPBACK, auth: BEARER },
    },
    callers: withTokens({
      ci: { connections: ["*"] },
      narrow: { connections: ["v1", "red"] },
      browser: { connections: ["*"], ...anyHost },
      eager: { connections: ["*"], ...anyHost, intercept: true },
      fenced: { connections: ["v1"], ...anyHost, denyHosts: ["paths.test"] },
    }),
    workspaces: { other: { callers: withTokens({ stranger: { connections: ["*"] } }) } },
  };
  const pcx = await startPcx(config, { folder, env: { NODE_EXTRA_CA_CERTS: join(folder, "upstream.pem") } });
  return { secure, plain, pcx, at, config, ca: (await pcx.owner.ca.get()).certificate };
});

function tunnel(host: string, caller = "ci", options: Partial<TunnelOptions> = {}) {
  const { pcx, secure, ca } = shared;
  return tunnelTo(pcx.gateway, `${host}:${secure.port}`, { token: tokenOf(caller), tls: { ca }, ...options });
}

const lastSeen = () => shared.secure.seen.at(-1) as (typeof shared.secure.seen)[number];
const refusalOf = (opening: Promise<unknown>) =>
  opening.then(() => expect.unreachable()).catch(({ reply }) => recordOf(shared.pcx, reply));

describe("a tunnel to a connection's origin", () => {
  test("holds a request that a person must confirm", async () => {
    const opened = await tunnel("keys.test");
    const send = () => opened.ask("/query/items/1", { method: "DELETE" });
    const deleted = () => shared.secure.seen.filter(({ method }) => method === "DELETE").map(({ url }) => url);
    await shared.pcx.owner.approvals.approve((await send()).body.approval);
    expect(deleted()).toEqual([]);
    expect([(await send()).status, (await send()).status]).toEqual([200, 403]);
    expect(deleted()).toEqual(["/query/items/1?key=sk-in-query"]);
  });

  test("gives each request the key, the rules, masking and a record, and leaves links alone", async () => {
    const { pcx, secure } = shared;
    const opened = await tunnel("api.test");
    const echoed = await opened.ask("/echo?secret=1", { headers: { authorization: "Bearer placeholder" } });
    expect(lastSeen().headers).toMatchObject({ authorization: `Bearer ${KEY}`, host: `api.test:${secure.port}` });
    expect(echoed.headers.link).toBe(`<https://api.test:${secure.port}/items?page=2>; rel="next"`);
    expect((await opened.ask("/echo")).text).toBe(`Bearer ${"*".repeat(KEY.length)}`);
    const refused = await opened.ask("/items", { method: "DELETE" });
    expect(refused).toMatchObject({ status: 403, body: { detail: expect.stringContaining("allow list") } });

    const connect = await recordOf(pcx, opened.reply);
    expect(connect).toMatchObject({ method: "CONNECT", host: "api.test", status: 200, intercepted: true });
    expect(connect.code).toBeUndefined();
    const inTunnel = {
      caller: "ci",
      connection: "api",
      client: "127.0.0.1",
      intercepted: true,
      tunnel: connect.requestId,
    };
    expect(await recordOf(pcx, echoed)).toMatchObject({ ...inTunnel, path: "/echo?secret=", status: 200 });
    expect(await recordOf(pcx, refused)).toMatchObject({ ...inTunnel, verdict: "denied" });
    expect(await metricAt(pcx.metrics, "pcx_gateway_open_intercepted_tunnels")).toBe(1);
    opened.socket.destroy();
    await until(async () => (await metricAt(pcx.metrics, "pcx_gateway_open_intercepted_tunnels")) === 0);
  });

  test("takes no place in a limit, while its requests do", async () => {
    const tunnels = await Promise.all([tunnel("api.test"), tunnel("api.test"), tunnel("api.test")]);
    const held = await Promise.all(tunnels.slice(1).map((each) => each.open("/hold")));
    expect((await tunnels[0].ask("/")).status).toBe(429);
    for (const response of held) response.destroy();
    await until(async () => (await tunnels[0].ask("/")).status === 200);
  });

  test("gives every path to the upstream, also those of the gateway's own port", async () => {
    const opened = await tunnel("api.test");
    for (const path of ["/healthz", "/readyz", "/c/v1/x", "/v1/models", "//twice"]) {
      expect((await opened.ask(path)).text).toBe("ok");
      expect(lastSeen()).toMatchObject({ url: path, headers: { authorization: `Bearer ${KEY}` } });
    }
  });

  test("works for an IP address, and for a name in capitals or with a final dot", async () => {
    const opened = await tunnel("127.0.0.1");
    expect((opened.socket as TLSSocket).getPeerCertificate().subjectaltname).toBe("IP Address:127.0.0.1");
    await opened.ask("/");
    expect(lastSeen().headers.authorization).toBe("Bearer sk-by-address");
    for (const host of ["API.test", "api.test."]) expect((await (await tunnel(host)).ask("/")).text).toBe("ok");
  });

  test("works for an IPv6 address, however it is spelled", async () => {
    const { pcx, ca } = shared;
    const upstream = await startUpstream(answer, { tls: certificate, host: "::1" });
    const reach = { url: `https://[::1]:${upstream.port}`, private: ["::1/128"], tls: { ca: certificate.ca } };
    await pcx.owner.connections.create({ name: "ipv6", ...reach, auth: keyed("sk-of-ipv6") } as never);
    const open = (host) => tunnelTo(pcx.gateway, `${host}:${upstream.port}`, { token: tokenOf("ci"), tls: { ca } });
    for (const address of ["[::1]", "[0:0::1]"]) {
      const opened = await until(() => open(address).catch(() => undefined));
      expect((await opened.ask("/")).text).toBe("ok");
    }
    expect(upstream.seen.map(({ headers }) => headers.authorization)).toEqual(Array(2).fill("Bearer sk-of-ipv6"));
  });

  test("carries a WebSocket", async () => {
    const server = new WebSocketServer({ server: shared.secure.server });
    server.on("connection", (socket, request) => socket.send(`${request.headers.authorization === `Bearer ${KEY}`}`));
    const { socket } = await tunnel("api.test");
    const client = new WebSocket(`wss://api.test:${shared.secure.port}/live`, { createConnection: () => socket });
    expect(String((await once(client, "message"))[0])).toBe("true");
    client.terminate();
    server.close();
  });

  test("takes a handshake that was sent with its CONNECT", async () => {
    const { pcx, secure, ca } = shared;
    const raw = connect(Number(new URL(pcx.gateway).port), "127.0.0.1");
    let head = `CONNECT api.test:${secure.port} HTTP/1.1\r\nProxy-Authorization: ${basic("pcx", tokenOf("ci"))}\r\n\r\n`;
    const eager = new Duplex({
      read() {},
      write(chunk, _, done) {
        raw.write(Buffer.concat([Buffer.from(head), chunk]), done);
        head = "";
      },
    });
    raw.on("data", (chunk) => eager.push(chunk.subarray(chunk[0] === 0x48 ? chunk.indexOf("\r\n\r\n") + 4 : 0)));
    const socket = tls.connect({ socket: eager, servername: "api.test", ca });
    socket.write(`GET / HTTP/1.1\r\nHost: api.test:${secure.port}\r\n\r\n`);
    expect(String((await once(socket, "data"))[0])).toMatch(/^HTTP\/1.1 200 /);
    raw.destroy();
  });

  test("drops the client's own credential from every usual place", async () => {
    const opened = await tunnel("keys.test");
    const own = ["authorization", "x-api-key", "api-key", "private-token", "x-auth-token", "x-goog-api-key"];
    const headers = { ...Object.fromEntries(own.map((name) => [name, "mine"])), "x-other": "kept" };
    await opened.ask("/query/x?KEY=mine&a=1&access_token=mine", { headers });
    expect(lastSeen()).toMatchObject({ url: "/query/x?a=1&key=sk-in-query", headers: { "x-other": "kept" } });
    expect(JSON.stringify(lastSeen())).not.toContain("mine");

    await opened.ask("/bucket/a?X-Amz-Credential=mine&X-Amz-Signature=mine&versionId=3");
    expect(lastSeen()).toMatchObject({ url: "/bucket/a?versionId=3" });
    expect(lastSeen().headers.authorization).toContain("Credential=AKIDREAL/");
  });

  test("is the CONNECT's caller's, whatever token a request in it shows", async () => {
    const opened = await tunnel("paths.test", "narrow");
    const token = basic("blue", tokenOf("ci"));
    await opened.ask("/twin", { headers: { authorization: token, "proxy-authorization": token } });
    expect(lastSeen().headers.authorization).toBe("Bearer sk-of-red");
    expect(lastSeen().headers).not.toHaveProperty("proxy-authorization");
  });
});

describe("a request that names another origin than its tunnel's", () => {
  test("in its Host or its URL is refused, and reaches nothing", async () => {
    const { secure, pcx } = shared;
    const opened = await tunnel("api.test", "eager");
    const before = secure.seen.length;
    for (const host of [`paths.test:${secure.port}`, "api.test", `api.test:${secure.port}@other.test`])
      expect((await opened.ask("/v1", { headers: { host } })).status, host).toBe(421);
    for (const url of [`https://paths.test:${secure.port}/v1`, `http://api.test:${secure.port}/`]) {
      const refused = await opened.ask(url);
      expect(await recordOf(pcx, refused)).toMatchObject({ status: 421, verdict: "denied", host: "api.test" });
    }
    expect(secure.seen.length).toBe(before);
    expect((await opened.ask(`https://api.test:${secure.port}/`)).text).toBe("ok");
  });

  test("in its TLS handshake loses its tunnel", async () => {
    const opened = await tunnel("api.test", "ci", { tls: { servername: "paths.test", rejectUnauthorized: false } });
    expect((opened.socket as TLSSocket).getPeerCertificate().subjectaltname).toBe("DNS:api.test");
    opened.socket.resume();
    await opened.closed;
    const record = await recordOf(shared.pcx, opened.reply);
    expect(record).toMatchObject({ verdict: "denied", detail: expect.stringContaining("another host") });
  });

  test("in a second CONNECT is refused", async () => {
    const { socket } = await tunnel("api.test", "eager");
    const nested = { token: tokenOf("eager"), over: socket };
    const record = await refusalOf(tunnelTo(shared.pcx.gateway, `other.test:${shared.secure.port}`, nested));
    expect(record).toMatchObject({ status: 400, detail: expect.stringContaining("inside an intercepted tunnel") });
  });
});

test("a failed handshake leaves a record that says what to do, and no socket", async () => {
  const { pcx } = shared;
  const failures = () => metricAt(pcx.metrics, 'pcx_gateway_intercepted_tunnels_total{outcome="failed"}');
  const before = await failures();
  const distrusting = await refusalOf(tunnel("api.test", "ci", { tls: { ca: certificate.ca } }));
  expect(distrusting).toMatchObject({ verdict: "invalid", detail: expect.stringContaining("`pcx env`") });

  const plain = await tunnel("api.test", "ci", { tls: undefined });
  await expect(plain.ask("/")).rejects.toThrow();
  expect((await recordOf(pcx, plain.reply)).detail).toContain("must speak TLS");
  expect(await failures()).toBe(before + 2);
  await until(async () => (await metricAt(pcx.metrics, "pcx_gateway_open_intercepted_tunnels")) === 0);
});

describe("what is decrypted", () => {
  const issuerSeenBy = async (caller: string, host: string) => {
    const { socket } = await tunnel(host, caller, { tls: { ca: [shared.ca, certificate.ca] } });
    return (socket as TLSSocket).getPeerX509Certificate()?.issuer;
  };

  test("is never a host that the caller's hosts allow, unless the caller asks, nor one with no connection", async () => {
    const [upstreams, ours] = [certificate.ca, shared.ca].map((pem) => new X509Certificate(pem).subject);
    expect(await issuerSeenBy("browser", "api.test")).toBe(upstreams);
    expect(await issuerSeenBy("eager", "api.test")).toBe(ours);
    expect(await issuerSeenBy("eager", "other.test")).toBe(upstreams);
    expect(await issuerSeenBy("eager", "pinned.test")).toBe(upstreams);
  });

  test.for([
    ["ci", "other.test"],
    ["ci", "pinned.test"],
    ["narrow", "api.test"],
    ["stranger", "api.test"],
  ])("is not %s's tunnel to %s, which is refused as any host is", async ([caller, host]) => {
    expect(await refusalOf(tunnel(host, caller))).toMatchObject({ status: 403, rule: "hosts" });
  });

  test("is what pcx explain says", async () => {
    const { pcx, secure } = shared;
    const explain = (caller, host, path = "/") =>
      pcx.owner.explain({ caller, url: `https://${host}:${secure.port}${path}` });
    const says = (intercepted: boolean, text: string) => ({ intercepted, proxy: expect.stringContaining(text) });
    expect(await explain("ci", "paths.test", "/v1/admin/x")).toMatchObject({
      ...says(true, "on connection admin"),
      verdict: "allowed",
      connection: "admin",
    });
    expect(await explain("ci", "paths.test", "/twin")).toMatchObject(says(true, "proxy's user"));
    expect(await explain("ci", "paths.test")).toMatchObject({ ...says(true, "no connection"), verdict: "denied" });
    expect(await explain("eager", "paths.test")).toMatchObject({ ...says(true, "no key"), verdict: "allowed" });
    expect(await explain("browser", "api.test")).toMatchObject(says(false, "intercept: true"));
    expect(await explain("ci", "pinned.test")).toMatchObject(says(false, "intercept: false"));
    const { stdout } = await pcx.cli(["explain", "--caller", "ci", `https://api.test:${secure.port}/`]);
    expect(stdout).toMatch(/proxy +intercepted, on connection api/);
  });
});

describe("among connections on one origin", () => {
  const keyFor = async (opened, path: string) => {
    const { status } = await opened.ask(path);
    return status === 200 ? [lastSeen().url, lastSeen().headers.authorization] : status;
  };

  test("the longest base path that the caller has wins, by whole steps", async () => {
    const [all, narrow] = await Promise.all([tunnel("paths.test"), tunnel("paths.test", "narrow")]);
    expect(await keyFor(all, "/v1")).toEqual(["/v1", "Bearer sk-of-v1"]);
    expect(await keyFor(all, "/v1/admin/users")).toEqual(["/v1/admin/users", "Bearer sk-of-admin"]);
    expect(await keyFor(all, "/v1/administer")).toEqual(["/v1/administer", "Bearer sk-of-v1"]);
    expect(await keyFor(narrow, "/v1/admin/users")).toEqual(["/v1/admin/users", "Bearer sk-of-v1"]);
  });

  test("no path takes a key out of its base path", async () => {
    const opened = await tunnel("paths.test");
    for (const path of [
      "/v1/../x",
      "/v1/%2e%2e/x",
      "/v1/admin/..;/x",
      "/v10",
      "/v1%2fx",
      "/V1/x",
      "//v1/x",
      "/x/../v1",
    ])
      expect(await keyFor(opened, path), path).toBe(403);
  });

  test("a path below none passes with no key only if the caller's hosts allow it", async () => {
    const refused = await (await tunnel("paths.test")).ask("/public");
    expect(refused).toMatchObject({ status: 403, body: { detail: expect.stringContaining("below the url of no") } });
    await (await tunnel("paths.test", "eager")).ask("/public", { headers: { authorization: "Bearer mine" } });
    expect(lastSeen()).toMatchObject({ url: "/public", headers: { authorization: "Bearer mine" } });
  });

  test("denyHosts refuses a path below none, and leaves the connection open", async () => {
    const opened = await tunnel("paths.test", "fenced");
    expect(await keyFor(opened, "/public")).toBe(403);
    expect(await keyFor(opened, "/v1/x")).toEqual(["/v1/x", "Bearer sk-of-v1"]);
  });

  test("the proxy's user settles a tie, and nothing else", async () => {
    const tied = await (await tunnel("paths.test")).ask("/twin/x");
    expect(tied).toMatchObject({ status: 403, body: { detail: expect.stringMatching(/blue, red .* proxy's user/) } });
    const blue = await tunnel("paths.test", "ci", { user: "blue" });
    expect(await keyFor(blue, "/twin/x")).toEqual(["/twin/x", "Bearer sk-of-blue"]);
    expect(await keyFor(blue, "/v1/x")).toEqual(["/v1/x", "Bearer sk-of-v1"]);
    expect(await keyFor(await tunnel("paths.test", "ci", { user: "v1" }), "/twin")).toBe(403);
    expect(await keyFor(await tunnel("paths.test", "narrow", { user: "blue" }), "/twin")).toEqual([
      "/twin",
      "Bearer sk-of-red",
    ]);
  });
});

test("a request to an http connection gets its key, proxied plainly or in a tunnel, by the same rule", async () => {
  const { pcx, plain, secure } = shared;
  const authority = `api.test:${plain.port}`;
  const headers = { authorization: "Bearer mine" };
  for (const caller of ["ci", "eager", "browser"]) await askByProxy(pcx, `http://${authority}/`, caller, { headers });
  const opened = await tunnelTo(pcx.gateway, authority, { token: tokenOf("ci") });
  for (const path of ["/first", "/second"]) await opened.ask(path, { headers });
  const keys = plain.seen.map(({ headers }) => headers.authorization?.slice("Bearer ".length));
  expect(keys).toEqual([KEY, KEY, "mine", KEY, KEY]);

  // As axios sends it.
  expect((await askByProxy(pcx, `https://api.test:${secure.port}/direct`)).text).toBe("ok");
  expect(lastSeen()).toMatchObject({ url: "/direct", headers: { authorization: `Bearer ${KEY}` } });
  expect((await askByProxy(pcx, `http://api.test:${secure.port}/`)).status).toBe(403);
});

describe("a change while a tunnel is open", () => {
  async function setUp(name: string, expiresIn?: string) {
    const { owner, gateway } = shared.pcx;
    await owner.connections.create({ name, ...shared.at("other.test"), auth: keyed(`sk-of-${name}`) } as never);
    await owner.callers.create({ name, connections: [name] });
    const { id, token } = await owner.tokens.create({ caller: name, expiresIn });
    const open = () => tunnelTo(gateway, `other.test:${shared.secure.port}`, { token, tls: { ca: shared.ca } });
    await until(() => open().then(Boolean, () => false));
    return { owner, id, open };
  }

  test.for(["token", "caller", "connection"])(
    "cuts it within a second, idle or not, if its %s is revoked",
    { retry: 1 },
    async (what, { task }) => {
      const name = `${what}-${task.result?.retryCount}`;
      const { owner, id, open } = await setUp(name);
      const [idle, busy, bystander] = await Promise.all([open(), open(), tunnel("api.test")]);
      await idle.ask("/");
      (await busy.open("/hold")).on("error", () => {}).resume();
      await (what === "token" ? owner.tokens.revoke(id) : owner[`${what}s`].disable(name));
      await expect.poll(() => idle.socket.destroyed && busy.socket.destroyed, { timeout: 1000 }).toBe(true);
      await expect(open()).rejects.toThrow(what === "token" ? "407" : "403");
      expect((await bystander.ask("/")).text).toBe("ok");
    },
  );

  test("holds for its next request", async () => {
    const { owner, open } = await setUp("changing");
    const opened = await open();
    await owner.secrets.set("changing", "sk-the-second");
    await until(
      async () => (await opened.ask("/")).text && lastSeen().headers.authorization === "Bearer sk-the-second",
    );
    await owner.callers.update("changing", { connections: [] });
    // The tunnel closes after one refusal, or before it if the listener finds it idle.
    const refused = until(async () => (await opened.ask("/")).status === 403).catch(() => {});
    await Promise.race([refused, opened.closed]);
    await opened.closed;
    await expect(open()).rejects.toThrow("403");
  });

  test("a tunnel whose token is about to expire closes after each reply", async () => {
    const { open } = await setUp("expiring", "14s");
    const opened = await open();
    expect(await opened.ask("/")).toMatchObject({ text: "ok", headers: { connection: "close" } });
    await opened.closed;
  });
});

test("a gateway on TLS intercepts too, makes the CA on first need, and lets a request finish as it stops", async () => {
  const folder = scratchFolder();
  for (const part of ["cert", "key"] as const) writeFileSync(join(folder, part), certificate[part]);
  const upstream = await startUpstream(() => {}, { tls: certificate });
  const api = { ...upstream.connection, tls: { ca: certificate.ca }, auth: BEARER };
  const config = { tls: { gateway: { cert: "cert", key: "key" } }, connections: { api } };
  const pcx = await startPcx(config, { folder });
  const open = (inner: tls.ConnectionOptions) => {
    const over = tls.connect({ host: "127.0.0.1", port: Number(new URL(pcx.gateway).port), ca: certificate.ca });
    return tunnelTo(pcx.gateway, `127.0.0.1:${upstream.port}`, { token: tokenOf("ci"), over, tls: inner });
  };

  const idle = await open({ rejectUnauthorized: false });
  expect((await pcx.owner.audit()).items.at(-1)).toMatchObject({ author: "pcx", reason: "make the CA" });
  const busy = await open({ ca: (await pcx.owner.ca.get()).certificate });
  const asked = busy.ask("/slow");
  const [request, response] = await once(upstream.server, "request");
  expect(request.headers.authorization).toBe(`Bearer ${KEY}`);

  const stopped = pcx.stop();
  idle.socket.resume();
  await idle.closed;
  response.end("finished");
  expect(await asked).toMatchObject({ text: "finished", headers: { connection: "close" } });
  expect((await stopped).code).toBe(0);
});
