import { once } from "node:events";
import { buffer, text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import autocannon from "autocannon";
import { expect, test } from "vitest";
import { WebSocketServer } from "ws";
import { digestToken } from "../access/tokens.ts";
import { KiB } from "../proto/units.ts";
import {
  AS_CI,
  as,
  BEARER,
  KEY,
  openTunnel,
  openWebSocket,
  rawHead,
  recordOf,
  startHoldingUpstream,
  tokenOf,
  until,
  withTokens,
} from "../testkit/gateway.ts";
import { ask, open, sendRaw } from "../testkit/http.ts";
import { type Pcx, startPcx } from "../testkit/pcx.ts";
import { LOOPBACK, startUpstream } from "../testkit/upstream.ts";

const EVERYTHING = { connections: ["*"], hosts: ["127.0.0.1:*"], private: LOOPBACK };

async function openStream(
  pcx: Pcx,
  upstream: Awaited<ReturnType<typeof startHoldingUpstream>>,
  path: string,
  by = "ci",
) {
  const opening = open(pcx.gateway, path, as(by));
  const source = await upstream.nextHeld();
  source.write("begun");
  const reply = await opening;
  return { source, reply, outcome: text(reply).catch(() => "cut") };
}

test("revoking or disabling cuts what is open within a second, and nothing else", { retry: 1 }, async () => {
  const upstream = await startHoldingUpstream();
  new WebSocketServer({ server: upstream.server });
  const pcx = await startPcx({
    connections: { api: upstream.connection, doomed: upstream.connection },
    callers: withTokens({ ci: EVERYTHING, leaked: EVERYTHING, rogue: EVERYTHING }),
  });
  const bystander = await openStream(pcx, upstream, "/c/api/hold");
  const incidents: [caller: string, connection: string, act: () => Promise<unknown>, rule: string, then: number][] = [
    ["leaked", "api", () => pcx.owner.tokens.revoke(digestToken(tokenOf("leaked")).id), "token revoked", 401],
    ["rogue", "api", () => pcx.owner.callers.disable("rogue"), "caller disabled", 403],
    ["ci", "doomed", () => pcx.owner.connections.disable("doomed"), "connection disabled", 403],
  ];

  for (const [caller, connection, act, rule, status] of incidents) {
    const stream = await openStream(pcx, upstream, `/c/${connection}/hold`, caller);
    const socket = openWebSocket(pcx, `/c/${connection}/`, as(caller));
    await once(socket, "open");
    const tunnel = await openTunnel(pcx, `127.0.0.1:${upstream.port}`, caller);
    const socketClosed = new Promise((resolve) => socket.on("close", resolve));
    const ended = [stream.outcome, once(stream.source, "close"), socketClosed, caller === "ci" || tunnel.closed];

    await act();
    expect(await Promise.race([Promise.all(ended), sleep(1000, ["still open"])]), rule).toContain("cut");
    expect(await recordOf(pcx, stream.reply)).toMatchObject({ verdict: "denied", rule });
    const next = await pcx.ask(`/c/${connection}/next`, as(caller));
    expect(next.status).toBe(status);
    if (status === 403) expect.soft(await recordOf(pcx, next)).toMatchObject({ rule, connection, path: "/next" });
  }

  bystander.source.end(" and whole");
  expect(await bystander.outcome).toBe("begun and whole");
  await pcx.owner.callers.enable("rogue");
  await pcx.owner.connections.enable("doomed");
  await expect.poll(async () => (await pcx.ask("/c/doomed/", as("rogue"))).status).toBe(200);
});

test("edits under autocannon's load take effect, and drop no request", async () => {
  const upstream = await startUpstream((_, response) => response.end("ok"));
  const edition = (number: number) => ({
    connections: {
      api: { ...upstream.connection, auth: { ...BEARER, token: KEY + number }, limits: { concurrency: 50 + number } },
    },
    callers: withTokens({ ci: { connections: ["api", `other-${number}`] } }),
  });
  const pcx = await startPcx(edition(0));
  const options = { url: `${pcx.gateway}/c/api/`, headers: AS_CI, connections: 10, duration: 50, sampleInt: 50 };
  let load: autocannon.Instance | undefined;
  const result = new Promise((resolve) => (load = autocannon(options, (_, totals) => resolve(totals))));

  for (const number of [0, 1, 2]) {
    pcx.edit(edition(number));
    await expect.poll(() => upstream.seen.at(-1)?.headers.authorization).toBe(`Bearer ${KEY}${number}`);
  }
  load?.stop();
  expect(await result).toMatchObject({ errors: 0, timeouts: 0, non2xx: 0 });
});

test("SIGTERM lets open requests finish, waits for no idle socket, and keeps their records", async () => {
  const upstream = await startHoldingUpstream();
  const config = { connections: { api: upstream.connection }, callers: withTokens({ ci: EVERYTHING }) };
  const pcx = await startPcx({ ...config, drain: "10min" });
  const unused = sendRaw(pcx.gateway, "");
  const keptAlive = sendRaw(pcx.gateway, rawHead("GET /c/api/"));
  const stream = await openStream(pcx, upstream, "/c/api/hold");
  const unanswered = pcx.ask("/c/api/hold", { headers: { connection: "keep-alive" } });
  const held = await upstream.nextHeld();

  // Replies that the gateway has finished, until they fill the socket of a caller who is not reading yet.
  const slowReader = sendRaw(pcx.gateway, rawHead("GET /c/api/hold").repeat(300));
  slowReader.socket.pause();
  for (let count = 0; count < 300; count++) (await upstream.nextHeld()).end(`${"x".repeat(40 * KiB)}!`);

  const stopping = pcx.stop();
  await keptAlive.closed;
  await expect.poll(() => unused.socket.destroyed).toBe(true);
  slowReader.socket.resume();
  expect((await slowReader.closed).split("x!").length - 1).toBe(300);
  held.end("late");
  stream.source.end(" and whole");
  expect(await unanswered).toMatchObject({ text: "late", headers: { connection: "close" } });
  expect(await stream.outcome).toBe("begun and whole");
  expect((await stopping).code).toBe(0);

  const hasty = await startPcx({ ...config, drain: "100ms" }, { folder: pcx.folder });
  expect(await recordOf(hasty, stream.reply)).toMatchObject({ status: 200, replyBytes: 15 });
  const endless = await openStream(hasty, upstream, "/c/api/hold");
  const tunnel = await openTunnel(hasty, `127.0.0.1:${upstream.port}`);
  const neverAnswered = open(hasty.gateway, "/c/api/hold", { headers: AS_CI });
  await upstream.nextHeld();
  expect((await hasty.stop()).code).toBe(0);
  await tunnel.closed;
  expect(await endless.outcome).toBe("cut");
  expect(String(await buffer(await neverAnswered))).toContain('"code":"unavailable"');
});

test("each request leaves one record and is counted; sampling thins only uneventful records", async () => {
  const upstream = await startHoldingUpstream();
  const config = { connections: { api: { ...upstream.connection, allow: ["POST /**", "GET /hold"] } } };
  const pcx = await startPcx({ ...config, maxOpenRequests: 1 });

  const answer = await pcx.ask("/c/api/a%20b?q=private&lone", { method: "POST", body: "12345" });
  expect(await recordOf(pcx, answer)).toEqual({
    requestId: answer.headers["pcx-request-id"],
    at: expect.stringMatching(/^\d{4}-.*Z$/),
    gateway: pcx.name,
    workspace: "default",
    caller: "ci",
    tokenId: digestToken(tokenOf("ci")).id,
    client: "127.0.0.1",
    connection: "api",
    method: "POST",
    host: "127.0.0.1",
    port: upstream.port,
    path: "/a%20b?q=&",
    address: "127.0.0.1",
    verdict: "allowed",
    rule: "POST /**",
    status: 200,
    requestBytes: 5,
    replyBytes: 2,
    headersMs: expect.any(Number),
    totalMs: expect.any(Number),
  });
  await pcx.ask("/c/made-up/");
  await pcx.ask("/c/api/", as("nobody"));

  const stream = await openStream(pcx, upstream, "/c/api/hold");
  const excess = await pcx.ask("/c/api/", { method: "POST" });
  expect(excess).toMatchObject({ status: 503, headers: { "retry-after": "1" }, body: { code: "overloaded" } });
  expect((await ask(pcx.gateway, "/healthz")).status).toBe(200);
  const metrics = (await ask(pcx.metrics, "/metrics")).text;
  const requests = 'pcx_gateway_requests_total{workspace="default",connection=';
  for (const line of [
    `${requests}"api",verdict="allowed",status="2xx",code=""} 1`,
    `${requests}"",verdict="denied",status="4xx",code="denied"} 1`,
    `${requests}"api",verdict="limited",status="5xx",code="overloaded"} 1`,
    'pcx_gateway_unidentified_requests_total{code="unauthenticated"} 1',
    'pcx_gateway_body_bytes_total{direction="request"} 5',
    "pcx_gateway_open_requests 1",
    "pcx_gateway_reply_headers_seconds_count 1",
  ]) {
    expect.soft(metrics.split("\n")).toContain(line);
  }
  stream.source.end();
  await recordOf(pcx, stream.reply);
  expect((await pcx.records()).map(({ status }) => status).sort()).toEqual([200, 200, 403, 503]);

  pcx.edit({ ...config, log: { sample: 0.5 } });
  const post = (path: string) => pcx.ask(`/c/api${path}`, { method: "POST" });
  await until(async () => (await post("/")) && (await pcx.records()).some(({ sample }) => sample === 0.5));
  for (let round = 0; round < 60; round++) await Promise.all([post("/sampled"), post("/../refused")]);
  await recordOf(pcx, await pcx.ask("/c/"));
  const paths = (await pcx.records()).map(({ path }) => path);
  expect(paths.filter((path) => path === "/../refused")).toHaveLength(60);
  expect(paths.filter((path) => path === "/sampled").length).toSatisfy((kept: number) => kept > 5 && kept < 55);
});
