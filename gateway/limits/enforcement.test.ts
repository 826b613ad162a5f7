import { once } from "node:events";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import { MiB } from "../../proto/units.ts";
import { startDns } from "../../testkit/dns.ts";
import {
  AS_CI,
  as,
  askByProxy,
  openTunnel,
  rawHead,
  recordOf,
  startHoldingUpstream,
  until,
  withTokens,
} from "../../testkit/gateway.ts";
import { open, sendRaw } from "../../testkit/http.ts";
import { startPcx } from "../../testkit/pcx.ts";
import { LOOPBACK } from "../../testkit/upstream.ts";

const ONE_AT_ONCE = { concurrency: 1, queue: "50ms" };

test("rate and concurrency hold by connection, caller and host, and hold up nobody else", async () => {
  const upstream = await startHoldingUpstream();
  const { connection, port } = upstream;
  const dns = await startDns({ "a.test": ["127.0.0.1"], "b.test": ["127.0.0.1"] });
  const pcx = await startPcx({
    dns: { servers: [dns.address] },
    connections: {
      free: connection,
      rare: { ...connection, limits: { rate: "1/min", queue: "0s" } },
      burst: { ...connection, limits: { rate: "5/s", queue: "0s" } },
      paced: { ...connection, limits: { rate: "20/s", queue: "10s" } },
      single: { ...connection, limits: ONE_AT_ONCE },
      patient: { ...connection, limits: { concurrency: 1, queue: "30s" } },
    },
    callers: withTokens({
      ci: { connections: ["*"] },
      solo: { connections: ["*"], limits: ONE_AT_ONCE },
      pair: { connections: ["*"], limits: { concurrency: 2, queue: "0s" } },
      crawler: { hosts: ["*:*"], private: LOOPBACK, perHost: ONE_AT_ONCE },
    }),
  });
  const flood = async (name: string, count: number) => {
    const started = performance.now();
    const answers = await Promise.all(Array.from({ length: count }, () => pcx.ask(`/c/${name}/`)));
    return { passed: answers.filter(({ status }) => status === 200).length, ms: performance.now() - started };
  };

  expect((await pcx.ask("/c/rare/")).status).toBe(200);
  const limited = await pcx.ask("/c/rare/", as("solo"));
  expect(limited).toMatchObject({ status: 429, body: { code: "rate_limited" } });
  expect(Number(limited.headers["retry-after"])).toBeGreaterThan(45);
  expect(await recordOf(pcx, limited)).toMatchObject({ verdict: "limited", rule: "rate of connection rare" });

  const burst = await flood("burst", 30);
  expect(burst.passed).toBeGreaterThanOrEqual(5);
  expect(burst.passed).toBeLessThanOrEqual(5 + burst.ms / 200);
  const paced = await flood("paced", 30);
  expect(paced.passed).toBe(30);
  expect(paced.ms).toBeGreaterThanOrEqual(490);

  type Send = (path: string) => Promise<{ status: number }>;
  const on =
    (name: string, caller = "ci"): Send =>
    (path) =>
      pcx.ask(`/c/${name}${path}`, as(caller));
  const toward =
    (host: string): Send =>
    (path) =>
      askByProxy(pcx, `http://${host}:${port}${path}`, "crawler");
  const places: [holder: Send, rival: Send, bystander: Send][] = [
    [on("single"), on("single", "pair"), on("free")],
    [on("free", "solo"), on("paced", "solo"), on("free")],
    [toward("a.test"), () => openTunnel(pcx, `A.test.:${port}`, "crawler"), toward("b.test")],
  ];
  for (const [holder, rival, bystander] of places) {
    const holding = holder("/hold");
    const held = await upstream.nextHeld();
    expect([(await rival("/")).status, (await bystander("/")).status]).toEqual([429, 200]);
    held.end();
    await holding;
    expect((await rival("/")).status).toBe(200);
  }

  // Those who wait for a slow connection take none of their caller's places, and one who leaves gives up its turn.
  const first = pcx.ask("/c/patient/hold", as("pair"));
  const held = await upstream.nextHeld();
  const waiting = [1, 2, 3].map(() => pcx.ask("/c/patient/", as("pair")));
  const leaver = sendRaw(pcx.gateway, rawHead("GET /c/patient/left"));
  expect((await pcx.ask("/c/free/", as("pair"))).status).toBe(200);
  leaver.socket.destroy();
  await until(async () => (await pcx.records({ status: "499" })).length > 0);
  held.end();
  const answers = await Promise.all([...waiting, first]);
  expect(answers.map(({ status }) => status)).toEqual([200, 200, 200, 200]);
  expect((await recordOf(pcx, answers[0] as (typeof answers)[0])).queuedMs).toBeGreaterThan(0);
  expect(upstream.seen.map(({ url }) => url)).not.toContain("/left");
});

test("timeout runs from the end of an upload to the reply's headers, and idle between bytes", async () => {
  const upstream = await startHoldingUpstream();
  const pcx = await startPcx({
    connections: {
      prompt: { ...upstream.connection, limits: { timeout: "300ms" } },
      lively: { ...upstream.connection, limits: { idle: "600ms" } },
    },
    callers: withTokens({
      ci: { connections: ["*"] },
      brief: { hosts: ["*:*"], private: LOOPBACK, limits: { idle: "100ms" } },
    }),
  });
  const upload = (name: string) =>
    sendRaw(pcx.gateway, `${rawHead(`PUT /c/${name}/`, "Content-Length: 2", "Connection: close")}a`);
  const stream = async (name: string) => {
    const opening = open(pcx.gateway, `/c/${name}/hold`, { headers: AS_CI });
    const source = await upstream.nextHeld();
    source.write("a");
    return { source, reply: await opening };
  };

  const [slowUpload, slowReply] = [upload("prompt"), await stream("prompt")];
  const moving = await stream("lively");
  for (const _ of "12345678") await sleep(100).then(() => moving.source.write("."));
  slowUpload.socket.write("b");
  slowReply.source.end("b");
  moving.source.end();
  expect.soft(await slowUpload.closed).toMatch(/^HTTP\/1.1 200/);
  expect([await text(slowReply.reply), await text(moving.reply)]).toEqual(["ab", "a........"]);

  const [stalledUpload, silent] = [upload("lively"), await stream("lively")];
  await expect(text(silent.reply)).rejects.toThrow("aborted");
  expect(await recordOf(pcx, silent.reply)).toMatchObject({ status: 200, code: "timeout" });
  expect(await stalledUpload.closed).toMatch(/^HTTP\/1.1 504.*limits.idle/s);

  const late = pcx.ask("/c/prompt/hold");
  await once(await upstream.nextHeld(), "close");
  expect(await late).toMatchObject({ status: 504, body: { code: "timeout" } });
  // An upstream that takes no more of an upload is as late as one that does not answer.
  const unread = sendRaw(pcx.gateway, rawHead("PUT /c/prompt/hold", `Content-Length: ${64 * MiB}`));
  unread.socket.write(Buffer.alloc(64 * MiB));
  await expect.poll(unread.received).toMatch(/^HTTP\/1.1 504.*limits.timeout/s);

  const tunnel = await openTunnel(pcx, `127.0.0.1:${upstream.port}`, "brief");
  await tunnel.closed;
  expect(await recordOf(pcx, tunnel)).toMatchObject({ status: 200, code: "timeout" });
});
