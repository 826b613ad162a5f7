import { cpSync, readlinkSync, writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { expect, onTestFinished, test } from "vitest";
import { Keyring } from "../../access/keyring.ts";
import { sealRelayToken } from "../../access/relay-token.ts";
import { Documents } from "../../proto/config/documents.ts";
import { RELAY } from "../../proto/module/relay.ts";
import { makeCertificate } from "../../testkit/certificates.ts";
import { startDns } from "../../testkit/dns.ts";
import { startFleet } from "../../testkit/fleet.ts";
import { ask } from "../../testkit/http.ts";
import { testServer, textOf } from "../../testkit/mcp.ts";
import { needs } from "../../testkit/needs.ts";
import { readRecords, startPcx, TOKEN } from "../../testkit/pcx.ts";
import { scratchFolder } from "../../testkit/scratch.ts";
import { LOOPBACK, startUpstream } from "../../testkit/upstream.ts";

const GREET = fileURLToPath(new URL("../../examples/modules/greet", import.meta.url));
/** Whoever runs the tests, pcx is then user 1000 with no capability. */
const AS_PLAIN_USER = ["unshare", "--user", "--map-user=1000", "--map-group=1000"];

/** One server under two names, of which the module is granted one, and two connections, of which it is given one. */
async function setUp() {
  const folder = scratchFolder();
  const tls = makeCertificate(["named.test", "other.test"]);
  writeFileSync(join(folder, "ca.pem"), tls.ca);
  const [plain, secure, dns] = await Promise.all([
    startUpstream((request, response) => (request.url === "/held" ? response.write("…") : response.end("ok"))),
    startUpstream(undefined, { tls }),
    startDns({ "named.test": ["127.0.0.1"], "other.test": ["127.0.0.1"] }),
  ]);
  const server = {
    ...testServer,
    env: { NODE_EXTRA_CA_CERTS: join(folder, "ca.pem"), API: { connection: "api" } },
    grants: {
      network: [`named.test:${plain.port}`, `named.test:${secure.port}`],
      files: [{ name: "ca", path: folder }],
    },
    private: LOOPBACK,
    connections: [{ name: "api", allow: ["GET /open"] }],
  };
  const api = { ...plain.connection, auth: { type: "bearer", token: "sk-of-the-api" } };
  const config = {
    dns: { servers: [dns.address] },
    connections: { api, other: api },
    callers: { ci: { token: TOKEN, connections: ["*"] } },
    modules: { server },
  };
  return { folder, plain, secure, server, config };
}

async function expectOneWayOut(owner, gateway, { folder, plain, secure }) {
  const get = (url, headers) => textOf(owner, "server.fetch", { url, headers });
  const dial = (to) => textOf(owner, "server.dial", to);

  expect(await get(`http://named.test:${plain.port}/page`)).toBe("200 ok");
  expect(await get(`https://named.test:${secure.port}/`)).toBe("200 ok");
  expect(await get("$API/open", { authorization: "Bearer anything" })).toBe("200 ok");
  expect(plain.seen.map(({ headers }) => headers.authorization)).toEqual([undefined, "Bearer sk-of-the-api"]);
  expect(JSON.stringify(plain.seen)).not.toMatch(/proxy-authorization/i);

  for (const url of [`http://named.test:${plain.port}/`, `https://named.test:${secure.port}/`])
    expect(await textOf(owner, "server.get", { url })).toBe("200 ok");

  const sockets = plain.sockets.length + secure.sockets.length;
  expect(await get(`http://other.test:${plain.port}/`)).toMatch(/^403 .*not among the network hosts of module server/);
  await expect(get(`https://other.test:${secure.port}/`)).rejects.toThrow("403");
  await expect(textOf(owner, "server.get", { url: `https://other.test:${secure.port}/` })).rejects.toThrow("403");
  for (const url of [`http://other.test:${plain.port}/`, `https://other.test:${secure.port}/`])
    await expect(textOf(owner, "server.visit", { url })).rejects.toThrow("grants.network");
  await expect(textOf(owner, "server.visit", { url: "" })).rejects.toThrow(/the tool failed$/);
  expect(await get("$API/closed")).toMatch(/^403 .*allow list of module server/);
  expect(await get("$PCX_GATEWAY/c/other/", { authorization: `Bearer ${TOKEN}` })).toMatch(/^403 .*has no connection/);

  const path = join(folder, "socket");
  const local = createServer().listen(path);
  onTestFinished(() => void local.close());
  expect(await dial(RELAY)).toBe("connected");
  for (const to of [{ port: plain.port }, { port: Number(new URL(gateway).port) }, { path }])
    expect(await dial({ host: "127.0.0.1", ...to })).toMatch(/^E(ACCES|CONNREFUSED|PERM)$/);
  expect(plain.sockets.length + secure.sockets.length).toBe(sockets);
  expect(plain.seen).toHaveLength(3);

  await expect
    .poll(() => readRecords(owner, { module: "server" }))
    .toEqual(
      expect.arrayContaining([
        expect.objectContaining({ caller: "module:server", host: "named.test", path: "/page", verdict: "allowed" }),
        expect.objectContaining({ caller: "module:server", host: "other.test", verdict: "denied" }),
      ]),
    );
}

test.each([
  ["the tests' user", {}],
  ["a plain user, with workers", { via: AS_PLAIN_USER, args: ["--workers", "2"] }],
])(
  "as %s, a module reaches its named host, and neither another nor that one around the gateway",
  async (_, options) => {
    needs("network namespaces");
    if (options.via) needs("user namespaces");
    const stage = await setUp();
    const pcx = await startPcx(stage.config, options);
    await expectOneWayOut(pcx.owner, pcx.gateway, stage);

    const modules = async () => (await pcx.owner.status()).processes.flatMap(({ node }) => node?.modules ?? []);
    await expect.poll(modules).toMatchObject([{ pid: expect.any(Number) }]);
    const [{ pid }] = await modules();
    expect(readlinkSync(`/proc/${pid}/ns/net`)).not.toBe(readlinkSync("/proc/self/ns/net"));
  },
);

test("on a mesh it is the same, and a pass is good only for its module, its node and its minute", async () => {
  needs("network namespaces");
  const [stage, fleet] = await Promise.all([setUp(), startFleet({ kind: "secured" })]);
  const identity = makeCertificate(["gateway.test"]);
  const keys = scratchFolder();
  for (const part of ["cert", "key"]) writeFileSync(join(keys, part), identity[part]);
  const tls = { gateway: { cert: join(keys, "cert"), key: join(keys, "key") } };
  const { dns } = stage.config;
  const modules = { server: { ...stage.server, labels: ["out"] }, closed: testServer };
  const config = { ...stage.config, modules, nodes: { "node-1": { labels: ["out"] } } };
  const [host, secured] = await Promise.all([
    fleet.host({ config }),
    fleet.gateway({ config: { dns, tls } }),
    fleet.node("node-1"),
  ]);
  await expectOneWayOut(host.owner, secured.gateway, stage);

  // The node finds another gateway when the one that it knew has gone.
  const [{ gateway }] = await Promise.all([fleet.gateway({ config: { dns } }), secured.stop()]);
  const url = `http://named.test:${stage.plain.port}/`;
  await expect.poll(() => textOf(host.owner, "server.fetch", { url })).toBe("200 ok");

  const good = { workspace: "default", name: "server", node: "node-1", expiresAt: Date.now() + 60_000 };
  const seal = (change) => sealRelayToken({ ...good, ...change }, new Keyring(fleet.keyFile), new Documents(new Map()));
  const show = async (pass) => (await ask(gateway, url, { headers: { "proxy-authorization": `Pass ${pass}` } })).status;
  expect(await show(seal({}))).toBe(200);
  expect(await show(seal({ node: "node-2" }))).toBe(403);
  expect(await show(seal({ name: "closed" }))).toBe(403);
  expect(await show(seal({ expiresAt: Date.now() }))).toBe(407);
  for (const forged of [seal({}).slice(0, -2), "00", "none"]) expect(await show(forged)).toBe(407);
});

test("the guard holds for any kind of module, and taking a host away ends its open tunnel", async () => {
  needs("network namespaces", "curl");
  const { plain, server, config } = await setUp();
  const named = `named.test:${plain.port}`;
  const own = scratchFolder();
  cpSync(GREET, own, { recursive: true });
  writeFileSync(
    join(own, "module.ts"),
    `import { Effect, Module } from "pcx-mesh/module";
    const module = new Module({ id: "own", version: "1", proto: "greet/v1/greet.proto", description: "Fetches." });
    module.tool("/example.greet.v1.Greeter/Greet", { effect: Effect.READ }, async (_, { name }) => ({
      text: await (await fetch(name)).text(),
    }));
    module.run();`,
  );
  const reach = { grants: { network: [named] }, private: LOOPBACK };
  const modules = {
    server,
    own: { path: own, ...reach },
    process: {
      ...reach,
      grants: { ...reach.grants, processes: ["curl"], files: [{ name: "work", path: scratchFolder() }] },
    },
    guarded: { ...testServer, grants: reach.grants },
    closed: testServer,
  };
  const pcx = await startPcx({ ...config, modules });
  const { owner } = pcx;
  const url = `http://${named}/`;

  expect(await owner.tools.call("own.greet", { name: url })).toEqual({ text: "ok" });
  expect(await owner.modules.get("own")).toMatchObject({ tools: [{ effect: "external" }] });
  expect(await owner.tools.call("process.run", { dir: "work", program: "curl", args: ["-s", url] })).toMatchObject({
    stdout: "ok",
  });
  expect(await textOf(owner, "guarded.fetch", { url })).toMatch(/^403 .*resolves to 127.0.0.1, which is not reached/);
  expect(await textOf(owner, "closed.dial", { host: "127.0.0.1", port: plain.port })).toBe("EPERM");

  const raw = (bytes) => textOf(owner, "server.raw", { bytes });
  expect(await raw(`GET ${url} HTTP/1.1\r\nHost: ${named}\r\n\r\n`)).toMatch(/^HTTP\/1.1 200/);
  for (const start of ["\r\n", "\x16\x03\x01", `GET ${url} HTTP/1.1\rX-Echo: \r\n`])
    expect(await raw(start)).toMatch(/^HTTP\/1.1 400 .*is an HTTP\/1.1 proxy/s);

  const tunnel = raw(`CONNECT ${named} HTTP/1.1\r\nHost: ${named}\r\n\r\nGET /held HTTP/1.1\r\nHost: ${named}\r\n\r\n`);
  await expect.poll(() => plain.seen.at(-1)?.url).toBe("/held");
  const held = plain.sockets.at(-1);
  const withHosts = (network) => ({ ...config, modules: { ...modules, server: { ...server, grants: { network } } } });
  pcx.edit(withHosts([named, "more.test"]));
  await expect.poll(async () => (await owner.modules.get("server")).given.network).toContain("more.test");
  expect(held.destroyed).toBe(false);
  pcx.edit(withHosts(["more.test"]));
  await Promise.allSettled([tunnel]);
  await expect.poll(() => held.destroyed).toBe(true);
  await expect.poll(() => pcx.records({ denied: true, module: "server" })).toMatchObject([{ rule: "network grant" }]);
});

test("a module uses its connection's real address, and holds no key", async () => {
  needs("network namespaces");
  const tls = makeCertificate(["named.test"]);
  const [upstream, dns] = await Promise.all([
    startUpstream(undefined, { tls }),
    startDns({ "named.test": ["127.0.0.1"] }),
  ]);
  const url = `https://named.test:${upstream.port}/`;
  const api = { url, private: LOOPBACK, tls: { ca: tls.ca }, auth: { type: "bearer", token: "sk-of-the-api" } };
  const granted = {
    ...testServer,
    connections: ["api"],
    grants: { network: [`named.test:${upstream.port}`] },
    private: LOOPBACK,
  };
  const modules = {
    server: { ...testServer, connections: ["api"] },
    opaque: granted,
    eager: { ...granted, intercept: true },
  };
  const config = { dns: { servers: [dns.address] }, connections: { api }, modules };
  const pcx = await startPcx(config);

  for (const tool of ["server.fetch", "server.get", "eager.fetch"])
    expect(await textOf(pcx.owner, tool, { url, headers: { authorization: "Bearer none" } })).toBe("200 ok");
  expect(upstream.seen.map(({ headers }) => headers.authorization)).toEqual(Array(3).fill("Bearer sk-of-the-api"));
  // It meets the upstream's own certificate, which it was not told to trust.
  await expect(textOf(pcx.owner, "opaque.get", { url })).rejects.toThrow("certificate");
  // Python and curl read the file for each request, by when other modules have started.
  const path = await textOf(pcx.owner, "server.env", { name: "SSL_CERT_FILE" });
  expect(await textOf(pcx.owner, "server.read", { path })).toContain((await pcx.owner.ca.get()).certificate);
  await expect
    .poll(() => pcx.records({ module: "server" }))
    .toContainEqual(expect.objectContaining({ caller: "module:server", connection: "api", intercepted: true }));
});

test("where no network namespace can be made, a module with the grant does not start, and one without does", async () => {
  needs("user namespaces");
  // The limit is that of the user namespace made here, not the machine's.
  const forbid = 'echo 0 > /proc/sys/user/max_net_namespaces; exec "$@"';
  const via = ["unshare", "--user", "--map-root-user", "sh", "-ec", forbid, "sh", ...AS_PLAIN_USER];
  const modules = { open: { ...testServer, grants: { network: ["named.test"] } }, closed: testServer };
  const { owner } = await startPcx({ modules }, { via });
  await expect(textOf(owner, "open.cancelled")).rejects.toMatchObject({
    code: "unavailable",
    message: expect.stringContaining("cannot enforce a network grant"),
  });
  expect(await textOf(owner, "closed.cancelled")).toBe("0");
});
