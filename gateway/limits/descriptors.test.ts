import { once } from "node:events";
import { expect, test } from "vitest";
import { startDns } from "../../testkit/dns.ts";
import { askByProxy, rawHead, startHoldingUpstream, until, withTokens } from "../../testkit/gateway.ts";
import { ask, sendRaw } from "../../testkit/http.ts";
import { forThisFile } from "../../testkit/lifetime.ts";
import { many } from "../../testkit/limits.ts";
import { needs } from "../../testkit/needs.ts";
import { gatewayPidOf, startPcx } from "../../testkit/pcx.ts";
import { LOOPBACK } from "../../testkit/upstream.ts";

const HOSTS = 1200;

async function startWithDescriptors(limit: number) {
  const upstream = await startHoldingUpstream();
  upstream.server.keepAliveTimeout = 600_000;
  const dns = await startDns(Object.fromEntries(many(HOSTS, (at) => [`host-${at}.test`, ["127.0.0.1"]])));
  const pcx = await startPcx(
    {
      dns: { servers: [dns.address] },
      connections: { api: upstream.connection },
      callers: withTokens({ ci: { connections: ["api"], hosts: ["*.test:*"], private: LOOPBACK } }),
    },
    { via: ["sh", "-c", `ulimit -n ${limit} && exec "$@"`, "sh"] },
  );
  return { pcx, upstream, pid: gatewayPidOf(pcx) };
}

const small = forThisFile(() => startWithDescriptors(1024));

async function expectServing({ pcx, pid }) {
  await until(async () => (await pcx.ask("/c/api/")).status === 200);
  expect((await ask(pcx.gateway, "/readyz")).status).toBe(200);
  expect(gatewayPidOf(pcx)).toBe(pid);
}

/** In batches, so that the kernel's queue of new sockets drops none. */
async function openMany(origin: string, count: number, bytes: string) {
  const clients = [];
  while (clients.length < count) {
    const batch = many(Math.min(100, count - clients.length), () => sendRaw(origin, bytes));
    await Promise.all(batch.map(({ socket }) => once(socket, "connect")));
    clients.push(...batch);
  }
  return clients;
}

test("1,100 idle sockets with no token take nothing from callers, at 1,024 descriptors", async () => {
  const idle = await openMany(small.pcx.gateway, 1100, "");
  await idle[0].closed;
  expect((await small.pcx.ask("/c/api/")).status).toBe(200);
  expect(idle.at(-1).socket.destroyed).toBe(false);
  for (const { socket } of idle) socket.destroy();
  await expectServing(small);
});

test("one client visits more hosts in turn than there are descriptors", async () => {
  const statuses = new Set();
  for (let at = 0; at < HOSTS; at++)
    statuses.add((await askByProxy(small.pcx, `http://host-${at}.test:${small.upstream.port}/`)).status);
  expect([...statuses]).toEqual([200]);
  await expectServing(small);
});

async function expectExcessRefused(started, count: number, fit: number) {
  const { pcx, upstream } = started;
  const before = upstream.seen.length;
  const clients = [];
  const refused = () => clients.filter((client) => client.received() !== "");
  const outcomes = () => [upstream.seen.length - before, refused().length];
  // Each burst fits the sockets that are kept for refusals. One that does not has some closed unanswered.
  const burst = Math.min(500, Math.floor(fit / 8));
  while (clients.length < count) {
    clients.push(...(await openMany(pcx.gateway, Math.min(burst, count - clients.length), rawHead("GET /c/api/hold"))));
    const served = Math.min(fit, clients.length);
    await expect.poll(outcomes, { timeout: 30_000 }).toEqual([served, clients.length - served]);
  }
  for (const client of refused()) expect(client.received()).toMatch(/^HTTP\/1.1 503 .*"overloaded".*ulimit -n/s);
  expect((await ask(pcx.gateway, "/readyz")).status).toBe(200);
  for (const { socket } of clients) socket.destroy();
  await expectServing(started);
}

test("slow requests past what 1,024 descriptors can carry are refused, with the real cause", async () => {
  await expectExcessRefused(small, 600, 374);
  expect((await ask(small.pcx.metrics, "/metrics")).text).toContain("\npcx_gateway_max_sockets 832\n");
});

test("so are those of 10,300 that 20,000 descriptors cannot carry", async () => {
  needs("20,000 descriptors");
  await expectExcessRefused(await startWithDescriptors(20_000), 10_300, 8539);
});
