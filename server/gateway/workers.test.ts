import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import type { Client } from "../../client/index.ts";
import { metricAt, startFleet, statusAt } from "../../testkit/fleet.ts";
import { testLimits } from "../../testkit/limits.ts";
import { gatewayPidOf, readRecords, startPcx, TOKEN } from "../../testkit/pcx.ts";
import { startUpstream } from "../../testkit/upstream.ts";
import { requireWorkerCount } from "./workers.ts";

const REQUESTS = "pcx_gateway_requests_total";

async function statusesOf(count: number, gateway: string, path: string) {
  const statuses = [];
  while (statuses.length < count) statuses.push(await statusAt(gateway, path));
  return [...new Set(statuses)];
}

async function workersOf(owner: Client) {
  return (await owner.status()).processes.filter(({ tiers, name }) => `${tiers}` === "gateway" && /-\d$/.test(name));
}

test("by default the gateway has a process of its own, which serves while the host stands still, and is replaced", async () => {
  const upstream = await startUpstream();
  const pcx = await startPcx({ connections: { api: upstream.connection } });
  const { pid } = pcx.child;
  const shown = async () => (await pcx.owner.status()).processes;
  expect(await shown()).toMatchObject([{ name: pcx.name, pid, tiers: ["host", "gateway", "node"], ready: true }]);

  pcx.child.kill("SIGSTOP");
  expect(await statusesOf(3, pcx.gateway, "/c/api/").finally(() => pcx.child.kill("SIGCONT"))).toEqual([200]);
  await expect.poll(async () => (await pcx.records()).map(({ gateway }) => gateway)).toEqual(Array(3).fill(pcx.name));

  for (let round = 0; round < 10; round++) {
    await pcx.owner.connections.disable("api");
    expect(await statusAt(pcx.gateway, "/c/api/")).toBe(403);
    await pcx.owner.connections.enable("api");
    expect(await statusAt(pcx.gateway, "/c/api/")).toBe(200);
  }

  const stuck = gatewayPidOf(pcx);
  process.kill(stuck, "SIGSTOP");
  try {
    await expect.poll(() => statusAt(pcx.admin, "/readyz")).toBe(503);
  } finally {
    process.kill(stuck, "SIGKILL");
  }
  await expect.poll(() => statusAt(pcx.admin, "/readyz")).toBe(200);
  expect(await statusAt(pcx.gateway, "/c/api/")).toBe(200);
  expect(await pcx.owner.connections.test("api")).toMatchObject({ ok: true });

  // As a terminal does on Ctrl-C.
  process.kill(gatewayPidOf(pcx), "SIGINT");
  expect(await statusAt(pcx.gateway, "/c/api/")).toBe(200);
  expect(await pcx.stop("SIGINT")).toMatchObject({ code: 0 });
});

test("the workers of pcx up share a port and one page of metrics, and one that dies is replaced", async () => {
  const connections = { api: (await startUpstream()).connection };
  const pcx = await startPcx({ connections }, { args: ["--workers", "2"] });
  expect(await statusesOf(10, pcx.gateway, "/c/api/")).toEqual([200]);
  expect(await metricAt(pcx.metrics, REQUESTS)).toBe(10);
  expect(await metricAt(pcx.metrics, "pcx_replica_sequence")).toBe(1);
  await expect.poll(() => pcx.records()).toHaveLength(10);
  const names = (await workersOf(pcx.owner)).map(({ name }) => name);
  expect([...new Set((await pcx.records()).map(({ gateway }) => gateway))].sort()).toEqual(names);

  // A new address waits for a restart, also for the worker that is started next.
  pcx.edit({ connections: { ...connections, added: connections.api }, listen: "127.0.0.2:0" });
  await expect.poll(pcx.stderr).toContain("the new listen takes effect at the next start");
  const [doomed] = await workersOf(pcx.owner);
  // Of two callers, one is being handed to it as it dies, and must not be left hanging.
  process.kill(doomed?.pid as number, "SIGSTOP");
  const caught = [1, 2].map(() => statusAt(pcx.gateway, "/healthz").catch(() => "reset"));
  await Promise.race(caught).finally(() => process.kill(doomed?.pid as number, "SIGKILL"));
  expect((await Promise.all(caught)).sort()).toEqual([200, "reset"]);
  await expect.poll(pcx.stderr).toContain("worker 1 ended (SIGKILL)");
  expect(await statusesOf(10, pcx.gateway, "/c/added/")).toEqual([200]);
  await expect.poll(async () => (await workersOf(pcx.owner))[0]?.pid).not.toBe(doomed?.pid);
  expect(await workersOf(pcx.owner)).toMatchObject(Array(2).fill({ urls: [pcx.gateway], ready: true }));
  expect(await metricAt(pcx.metrics, REQUESTS)).toBe(20);

  expect(await pcx.stop()).toMatchObject({ code: 0 });
});

test("a mesh gateway's workers sum their metrics, and what they leave is shipped by fewer", async () => {
  const [fleet, upstream] = await Promise.all([startFleet(), startUpstream()]);
  const config = { connections: { api: upstream.connection }, callers: { ci: { token: TOKEN, connections: ["api"] } } };
  const { owner } = await fleet.host({ config });
  const three = await fleet.gateway({ args: ["--workers", "3", "--metrics", "127.0.0.1:0"] });
  const { folder } = three;
  expect(await statusesOf(9, three.gateway, "/c/api/")).toEqual([200]);
  expect(await metricAt(three.metrics, REQUESTS)).toBe(9);
  expect(await workersOf(owner)).toHaveLength(3);
  const rival = await fleet.launch("gateway", { folder }).exited;
  expect(rival).toMatchObject({ code: 1, stderr: expect.stringContaining("is in use by another pcx") });

  await fleet.nats.stop("SIGKILL");
  expect(await statusesOf(9, three.gateway, "/c/other/")).toEqual([403]);
  await three.stop("SIGKILL");
  await fleet.gateway({ folder, args: ["--workers", "2"] });
  await fleet.nats.start();
  await expect.poll(() => readRecords(owner, { denied: true })).toHaveLength(9);
  expect(new Set((await readRecords(owner, { denied: true })).map(({ gateway }) => gateway)).size).toBe(3);
});

test("the deny file ends open requests on every worker", async () => {
  const upstream = await startUpstream(() => {});
  const pcx = await startPcx({ connections: { api: upstream.connection } }, { args: ["--workers", "2"] });
  const waiting = Array.from({ length: 4 }, () => statusAt(pcx.gateway, "/c/api/"));
  await expect.poll(() => upstream.seen).toHaveLength(4);
  writeFileSync(join(pcx.folder, ".pcx/deny.txt"), "caller ci\n");
  expect(await Promise.all(waiting)).toEqual([403, 403, 403, 403]);
});

testLimits([["workers", 128, requireWorkerCount, "at most 128"]]);
