import { expect, test } from "vitest";
import { startFleet, statusAt } from "../../testkit/fleet.ts";
import { startHoldingUpstream } from "../../testkit/gateway.ts";
import { startPcx, TOKEN } from "../../testkit/pcx.ts";

const callers = { ci: { token: TOKEN, connections: ["*"] } };
const connectionsTo = ({ connection }) => ({
  single: { ...connection, limits: { concurrency: 1, queue: "0s" } },
  rare: { ...connection, limits: { rate: "5/min", queue: "0s" } },
});

/** Asks all at once, eight times over, and requires that only one is let through each time. */
async function expectOneAtOnce(upstream, origins) {
  for (let round = 0; round < 8; round++) {
    const statuses = [];
    const asked = origins.map((origin) => statusAt(origin, "/c/single/hold").then((status) => statuses.push(status)));
    const held = await upstream.nextHeld();
    await expect.poll(() => statuses).toEqual(origins.slice(1).map(() => 429));
    held.end();
    await Promise.all(asked);
    // The reply can reach this test before its release reaches the coordinator.
    await new Promise((resolve) => setTimeout(resolve, 50));
  }
}

async function countPassed(origins, path) {
  const statuses = await Promise.all(origins.map((origin) => statusAt(origin, path)));
  return statuses.filter((status) => status === 200).length;
}

test("small limits are exact among the workers of pcx up", async () => {
  const upstream = await startHoldingUpstream();
  const pcx = await startPcx({ connections: connectionsTo(upstream) }, { args: ["--workers", "2"] });
  const origins = Array(6).fill(pcx.gateway);
  await expectOneAtOnce(upstream, origins);
  expect(await countPassed(origins, "/c/rare/")).toBe(1);
  expect((await pcx.ask("/c/rare/")).body.detail).toContain("at its limit of 5/min;");
});

test("small limits are exact on a mesh, also when the coordinator freezes or dies with a request open", async () => {
  const [fleet, upstream] = await Promise.all([startFleet({ kind: "secured" }), startHoldingUpstream()]);
  await fleet.host({ config: { callers, connections: connectionsTo(upstream) } });
  const [first, second] = [await fleet.gateway(), await fleet.gateway()];
  const origins = [first.gateway, second.gateway];
  await expectOneAtOnce(upstream, origins);
  expect(await countPassed(origins, "/c/rare/")).toBe(1);

  const frozenRequest = statusAt(first.gateway, "/c/single/hold");
  const held = await upstream.nextHeld();
  first.child.kill("SIGSTOP");
  for (const until = Date.now() + 3000; Date.now() < until; ) {
    expect(await countPassed([second.gateway], "/c/single/")).toBe(0);
    await new Promise((resolve) => setTimeout(resolve, 100));
  }
  first.child.kill("SIGCONT");
  held.end();
  expect(await frozenRequest).toBe(200);
  await expect.poll(() => statusAt(second.gateway, "/c/single/")).toBe(200);

  statusAt(second.gateway, "/c/single/hold").catch(() => {});
  await upstream.nextHeld();
  await second.stop("SIGKILL");
  await expect.poll(() => statusAt(first.gateway, "/c/single/"), { timeout: 10_000 }).toBe(200);
});
