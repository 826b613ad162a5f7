import { once } from "node:events";
import { writeFileSync } from "node:fs";
import http from "node:http";
import { connect, createServer } from "node:net";
import { join } from "node:path";
import tls from "node:tls";
import { load } from "js-yaml";
import { expect, test } from "vitest";
import { makeCertificate } from "../testkit/certificates.ts";
import { startDns } from "../testkit/dns.ts";
import { AS_CI, askByProxy, openTunnel, recordOf, until } from "../testkit/gateway.ts";
import { ask } from "../testkit/http.ts";
import { answerOn, connectHttp2 } from "../testkit/http2.ts";
import { atEnd } from "../testkit/lifetime.ts";
import { blockIn, blocksIn, commandsIn, follow, readPage } from "../testkit/manual.ts";
import { needs } from "../testkit/needs.ts";
import { clientOf, launch, startPcx, TOKEN } from "../testkit/pcx.ts";
import { scratchFolder } from "../testkit/scratch.ts";
import { tunnelTo } from "../testkit/tunnels.ts";
import { startUpstream } from "../testkit/upstream.ts";

const GUIDE = "docs/guides/load-balancer.md";
/** All are loopback's. */
const [BALANCER, CLIENT, OTHER_CLIENT, DENIED] = ["127.0.0.5", "127.0.0.7", "127.0.0.8", "127.0.0.9"];
const FORGED = { "x-forwarded-for": "198.51.100.9" };

const redirecting = () => startUpstream((_, response) => response.writeHead(302, { location: "/next" }).end());
const portOf = (url) => Number(new URL(url).port);

async function freePort() {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address();
  await once(server.close(), "close");
  return port;
}

/** Each section is as the guide would have it. Its `bind` gets a free port, and its one server is `to`. */
async function startHaproxy(folder, sections) {
  const ports = [];
  let config = "defaults\n  timeout connect 5s\n  timeout client 30s\n  timeout server 30s\n";
  for (const { text, to } of sections) {
    ports.push(await freePort());
    config += text
      .replace(/^listen .*/m, `listen s${ports.length}`)
      .replace(/bind \S+/, `bind 127.0.0.1:${ports.at(-1)}`)
      .replace(/( server \S+) \S+/g, `$1 ${new URL(to).host} source ${BALANCER}`);
  }
  writeFileSync(join(folder, "haproxy.cfg"), `global\n  maxconn 200\n${config}`);
  const env = { PATH: `${process.env.PATH}:/usr/sbin` };
  const haproxy = launch("haproxy", ["-db", "-f", "haproxy.cfg"], { cwd: folder, env });
  await expect.poll(() => socketTo(ports.at(-1)).then(() => "listening", haproxy.stderr)).toBe("listening");
  return ports;
}

async function socketTo(port, { from = CLIENT, ...secure } = {}) {
  const socket = connect({ host: "127.0.0.1", port, localAddress: from });
  atEnd(() => socket.destroy());
  await once(socket, "connect");
  return secure.ca ? tls.connect({ socket, host: "127.0.0.1", ...secure }).on("error", () => {}) : socket;
}

function askOver(socket, path, { headers = AS_CI, ...asking } = {}) {
  const agent = Object.assign(new http.Agent(), { createConnection: () => socket });
  return ask("http://pcx.test", path, { ...asking, headers, agent });
}

test("behind HAProxy, workers on TLS and the admin port take both versions of the PROXY protocol", async () => {
  needs("haproxy");
  const [folder, upstream, { ca, cert, key }] = [scratchFolder(), await redirecting(), makeCertificate(["127.0.0.1"])];
  writeFileSync(join(folder, "tls.pem"), cert);
  writeFileSync(join(folder, "tls.key"), key);
  const settings = { ...load(blockIn(GUIDE, "Pass TCP through", "yaml")), trustedProxies: [BALANCER] };
  const callers = { ci: { token: TOKEN, connections: ["api"], tools: ["http.request"] } };
  const pcx = await startPcx(
    { ...settings, connections: { api: upstream.connection }, callers },
    { folder, args: ["--workers", "2"] },
  );
  const text = blockIn(GUIDE, "Pass TCP through", "haproxy");
  const [v2, v1, admin] = await startHaproxy(folder, [
    { text, to: pcx.gateway },
    { text: text.replaceAll("send-proxy-v2", "send-proxy"), to: pcx.gateway },
    { text: text.replace(" check-ssl", ""), to: pcx.admin },
  ]);

  const workers = new Set();
  for (const port of [v2, v2, v2, v1, v1, v1]) {
    const answer = await askOver(await socketTo(port, { ca }), "/c/api/a", { headers: { ...AS_CI, ...FORGED } });
    expect(answer.headers.location).toBe("https://pcx.test/c/api/next");
    const { client, gateway } = await recordOf(pcx, answer);
    expect(client).toBe(CLIENT);
    workers.add(gateway);
  }
  expect(workers.size).toBe(2);

  const overHttp2 = await socketTo(v2, { ca, ALPNProtocols: ["h2"] });
  const session = connectHttp2(pcx.gateway, { createConnection: () => overHttp2 });
  expect(await recordOf(pcx, await answerOn(session.request({ ":path": "/c/api/a", ...AS_CI })))).toMatchObject({
    client: CLIENT,
  });
  const tunnel = await tunnelTo(pcx.gateway, `127.0.0.1:${upstream.port}`, {
    token: TOKEN,
    over: await socketTo(v2, { ca }),
  });
  expect(await recordOf(pcx, await tunnel.ask("/in", { headers: FORGED }))).toMatchObject({
    client: CLIENT,
    intercepted: true,
  });

  const call = { method: "POST", body: '{"connection":"api","path":"/by-tool"}', headers: { ...AS_CI, ...FORGED } };
  const called = await askOver(await socketTo(admin), "/api/v1/tools/http.request", call);
  expect(await until(async () => (await pcx.records({ calls: true }))[0]), called.text).toMatchObject({
    client: CLIENT,
  });
  expect(await recordOf(pcx, await askOver(await socketTo(portOf(pcx.gateway), { ca }), "/c/api/a"))).toMatchObject({
    status: 302,
  });

  const withNoHeader = async (path) => askOver(await socketTo(portOf(pcx.admin), { from: BALANCER }), path);
  expect(await withNoHeader("/healthz")).toMatchObject({ status: 200 });
  expect(await withNoHeader("/api/v1/whoami")).toMatchObject({ status: 400, text: expect.stringContaining("PROXY") });
});

test("behind a HAProxy that ends TLS, the record, links and pacing use the real client, and denyRanges closes every way out", async () => {
  needs("haproxy", "curl");
  const [folder, upstream, { ca, cert, key }] = [scratchFolder(), await redirecting(), makeCertificate(["127.0.0.1"])];
  const denied = await startUpstream(undefined, { host: DENIED });
  const dns = await startDns({ "denied.test": [DENIED], "open.test": ["127.0.0.1"] });
  writeFileSync(join(folder, "pcx.pem"), cert + key);
  writeFileSync(join(folder, "ca.pem"), ca);
  const everywhere = { private: ["127.0.0.0/8"] };
  const pcx = await startPcx(
    {
      trustedProxies: [BALANCER],
      proxyProtocol: "optional",
      denyRanges: [...load(blockIn(GUIDE, "Close ranges that lead back inside", "yaml")).denyRanges, DENIED],
      dns: { servers: [dns.address] },
      connections: {
        github: { url: upstream.url, intercept: false, ...everywhere },
        denied: { url: denied.url, intercept: false, ...everywhere },
      },
      callers: { ci: { token: TOKEN, connections: ["*"], hosts: ["*:*"], tools: ["http.request"], ...everywhere } },
    },
    { folder },
  );
  const text = blockIn(GUIDE, "End TLS at the balancer", "haproxy");
  const [byHeaders, admin, byTcp] = await startHaproxy(folder, [
    { text, to: pcx.gateway },
    { text, to: pcx.admin },
    { text: "listen x\n  mode tcp\n  bind :0 ssl crt pcx.pem\n  server pcx - send-proxy-v2-ssl\n", to: pcx.gateway },
  ]);

  for (const port of [byHeaders, byTcp]) {
    const answer = await askOver(await socketTo(port, { ca }), "/c/github/a", { headers: { ...AS_CI, ...FORGED } });
    expect(answer.headers.location).toBe("https://pcx.test/c/github/next");
    expect(await recordOf(pcx, answer)).toMatchObject({ client: CLIENT });
    expect(upstream.seen.at(-1).headers).not.toHaveProperty("x-forwarded-for");
  }
  const direct = await pcx.ask("/c/github/a", { headers: { ...FORGED, "x-forwarded-proto": "https" } });
  expect(direct.headers.location).toBe(`${pcx.gateway}/c/github/next`);
  expect(await recordOf(pcx, direct)).toMatchObject({ client: "127.0.0.1" });

  await pcx.owner.callers.create({ name: "ada", kind: "person" });
  const { token } = await pcx.owner.tokens.create({ caller: "ada" });
  const link = await askOver(await socketTo(admin, { ca }), "/api/v1/session/links", {
    method: "POST",
    headers: { authorization: `Bearer ${token}` },
  });
  expect(link.body.url).toMatch(/^https:\/\/pcx.test\//);

  const env = { GATEWAY: `https://127.0.0.1:${byHeaders}`, TOKEN, CURL_CA_BUNDLE: join(folder, "ca.pem") };
  const [request, look] = commandsIn(GUIDE, "Check it");
  expect(await follow([request], { env })).toMatchObject([{ code: 0 }]);
  await until(async () => (await pcx.records()).some(({ path }) => path === "/user"));
  expect(
    await follow([look, ...commandsIn(GUIDE, "Close ranges that lead back inside")], { cwd: folder }),
  ).toMatchObject([
    { code: 0, stdout: expect.stringContaining('"client":"127.0.0.1"') },
    { code: 1, stdout: expect.stringContaining("of denyRanges") },
  ]);
  expect(blocksIn(readPage(GUIDE), "sh")).toHaveLength(2);

  // One client's guesses are held back, while another's from the same balancer are answered again and again.
  const fromBalancer = () => socketTo(portOf(pcx.gateway), { from: BALANCER });
  const guess = async (client) =>
    askOver(await fromBalancer(), "/c/github/", { headers: { authorization: "x", "x-forwarded-for": client } });
  const flood = (await fromBalancer()).resume();
  flood.write(`GET / HTTP/1.1\r\nHost: pcx\r\nAuthorization: x\r\nX-Forwarded-For: ${CLIENT}\r\n\r\n`.repeat(20_000));
  await until(async () => {
    let isAnswered = false;
    const held = guess(CLIENT).then(() => (isAnswered = true));
    for (let count = 0; count < 5; count++) await guess(OTHER_CLIENT);
    const wasOvertaken = !isAnswered;
    await held;
    return wasOvertaken;
  });
  flood.destroy();

  const byTool = (url) => clientOf(pcx, TOKEN).tools.call("http.request", { url });
  expect(await recordOf(pcx, await pcx.ask("/c/denied/"))).toMatchObject({ status: 403, rule: "address: deny-range" });
  for (const host of ["denied.test", "127.9", "0x7f000009", "[::ffff:127.0.0.9]"]) {
    expect(await askByProxy(pcx, `http://${host}:${denied.port}/`)).toMatchObject({ status: 403 });
    expect(await openTunnel(pcx, `${host}:${denied.port}`)).toMatchObject({ status: 403 });
    await expect(byTool(`http://${host}:${denied.port}/`)).rejects.toThrow("of denyRanges");
  }
  expect(denied.sockets).toEqual([]);
  expect(await askByProxy(pcx, `http://open.test:${upstream.port}/`)).toMatchObject({ status: 302 });
  expect(await openTunnel(pcx, `open.test:${upstream.port}`)).toMatchObject({ status: 200 });
});
