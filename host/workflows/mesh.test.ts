import fc from "fast-check";
import { expect, test } from "vitest";
import { startFleet } from "../../testkit/fleet.ts";
import { startUpstream } from "../../testkit/upstream.ts";
import { add, install, request, runToEnd, whenRunIs } from "../../testkit/workflows.ts";

const SEED = fc.readConfigureGlobal().seed;
const PATIENCE = { timeout: 60_000, interval: 100 };

function seeded(seed) {
  let state = seed;
  return () => {
    state = (state * 48_271) % 2_147_483_647;
    return state / 2_147_483_647;
  };
}

test(`with 200 runs in flight and hosts killed at random (PCX_TEST_SEED=${SEED}), all end and no call is sent twice`, {
  timeout: 120_000,
}, async () => {
  const random = seeded(SEED);
  const upstream = await startUpstream((_, response) => setTimeout(() => response.end(), random() * 20));
  const fleet = await startFleet();
  const first = await fleet.host({ config: { connections: { api: upstream.connection } } });
  const [second, frozen] = await Promise.all([fleet.host(), fleet.host(), fleet.gateway()]);
  const post = (id, more?) => request("POST", `/\${{ run.id }}/${id}`, more);
  await install(first.owner, { name: "child", steps: { only: post("only") } });
  await install(first.owner, {
    name: "w",
    steps: {
      hold: { signal: "go", if: "inputs.held" },
      gate: { sleep: "${{ inputs.at }}", if: "steps.hold.status != ''" },
      a: post("a", { needs: "gate" }),
      read: { needs: "a", tool: "memory.list" },
      each: post("${{ item }}", { needs: "read", forEach: [1, 2] }),
      nap: { needs: "a", sleep: "200ms" },
      call: { needs: ["each", "nap"], workflow: "child" },
    },
    inputs: { at: { type: "string" }, held: { type: "boolean" } },
  });
  const hosts = [first, second, frozen];
  const opening = Date.now() + 2500;
  const start = (_, at) =>
    hosts[at % 3].owner.runs.start("w", {
      inputs: { held: at >= 150, at: new Date(opening + random() * 1500).toISOString() },
    });
  const ids = (await Promise.all(Array.from({ length: 200 }, start))).map(({ id }) => id);

  const afterCalls = (most) => {
    const until = upstream.seen.length + random() * most;
    return expect.poll(() => upstream.seen.length, { ...PATIENCE, interval: 1 }).toBeGreaterThan(until);
  };
  await afterCalls(60);
  first.child.kill("SIGKILL");
  await afterCalls(60);
  // One that is only frozen comes back believing that its runs are still its own.
  frozen.child.kill("SIGSTOP");
  await Promise.all([first.exited, second.stop("SIGKILL")]);
  const third = await fleet.host({ folder: first.folder });
  await afterCalls(5);
  await third.stop("SIGKILL");
  const { owner } = await fleet.host({ folder: first.folder });
  // These waited through it all, on hosts that are now gone.
  const held = ids.slice(150);
  const release = (id) => owner.runs.signal(id, { signal: "go", idempotencyKey: "once" });
  await expect.poll(() => Promise.all(held.map(release)), PATIENCE).toHaveLength(50);
  const open = async () => (await owner.runs.list({ limit: 1000 })).items.filter(({ endedAt }) => !endedAt).length;
  await expect.poll(open, PATIENCE).toBe(0);
  frozen.child.kill("SIGCONT");
  expect((await runToEnd(frozen.owner, "child")).status).toBe("succeeded");

  const runs = await Promise.all(ids.map((id) => owner.runs.get(id)));
  const urls = upstream.seen.map(({ url }) => url);
  expect(urls.length).toBe(new Set(urls).size);
  expect(new Set(runs.map(({ status }) => status))).toEqual(new Set(["succeeded", "outcome_unknown"]));
  expect(runs.slice(150).map(({ status }) => status)).toEqual(Array(50).fill("succeeded"));
  for (const { id, status, steps } of runs) {
    expect(["succeeded", "skipped"]).toContain(steps.read.status);
    if (status === "succeeded")
      expect(urls).toEqual(expect.arrayContaining([`/${id}/a`, `/${id}/1`, `/${id}/2`, `/${steps.call.run}/only`]));
  }
});

test("two hosts share one schedule and one cap, outlast NATS, and hand over without losing a call", {
  timeout: 120_000,
}, async () => {
  const held = [];
  const upstream = await startUpstream(({ url }, response) => (url === "/held" ? held.push(response) : response.end()));
  const fleet = await startFleet();
  const one = await fleet.host({ config: { connections: { api: upstream.connection } } });
  const [other] = await Promise.all([fleet.host(), fleet.gateway()]);
  const { owner } = other;

  const ticking = (step) => ({ name: "tick", on: { cron: "* * * * * *" }, steps: { step } });
  const newest = async () => (await owner.runs.list({ workflow: "tick" })).items;
  for (const edit of [1, 2, 3]) {
    await install(one.owner, ticking({ value: edit }));
    await expect.poll(async () => (await newest())[0]?.version).toBe(edit);
  }
  await add(one.owner, ticking(request("GET", "/unapproved")));
  const { length } = await newest();
  await expect.poll(async () => (await newest()).length).toBeGreaterThan(length);
  await owner.workflows.pause("tick");
  const ticks = await Promise.all((await newest()).map(({ id }) => owner.runs.get(id)));
  expect(new Set(ticks.map(({ trigger }) => trigger.time)).size).toBe(ticks.length);
  expect(ticks[0].version).toBe(3);

  await install(owner, { name: "capped", concurrency: 1, steps: { ask: { decision: "Go?" } } });
  const begun = await whenRunIs(owner, (await one.owner.runs.start("capped")).id, "waiting");
  const queued = await owner.runs.start("capped");

  await install(owner, { name: "post", steps: { send: request("POST", "/${{ run.id }}") } });
  await fleet.nats.stop();
  await fleet.nats.start();
  await expect.poll(() => Promise.all([one, other].map((host) => host.owner.runs.list())), PATIENCE).toHaveLength(2);
  const ten = await Promise.all(Array.from({ length: 10 }, (_, at) => runToEnd([one, other][at % 2].owner, "post")));
  expect(ten.map(({ status }) => status)).toEqual(Array(10).fill("succeeded"));
  expect(upstream.seen.map(({ url }) => url).sort()).toEqual(ten.map(({ id }) => `/${id}`).sort());

  await install(owner, {
    name: "slow",
    steps: { a: request("POST", "/held"), b: request("POST", "/b", { needs: "a" }) },
  });
  const slow = await one.owner.runs.start("slow");
  await expect.poll(() => held.length).toBe(1);
  const stopping = one.stop();
  await expect.poll(() => one.owner.whoami().catch(({ code }) => code)).toBe("unavailable");
  held[0].end();
  expect([(await stopping).code, (await owner.runs.wait(slow.id)).status]).toEqual([0, "succeeded"]);

  expect((await owner.runs.get(queued.id)).status).toBe("pending");
  await owner.approvals.approve(begun.steps.ask.approval);
  await whenRunIs(owner, queued.id, "waiting");
});
