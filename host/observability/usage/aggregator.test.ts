import { expect, onTestFinished, test } from "vitest";
import type { Mesh } from "../../../mesh/mesh.ts";
import { UsageQuery } from "../../../proto/models/usage.ts";
import { check } from "../../../proto/validation.ts";
import { batchOf, recordingLog, startEmbeddedMesh } from "../../../testkit/mesh.ts";
import { UsageAggregator } from "./aggregator.ts";
import { sumUsage } from "./day-sums.ts";

const tokens = { inputTokens: 1, cachedTokens: 2, cacheWriteTokens: 3, outputTokens: 4 };
const call = {
  workspace: "default",
  caller: "ci",
  connection: "ai",
  model: "vendor/small",
  outcome: "succeeded",
  ...tokens,
};

function append(mesh: Mesh, meter: string, sequence: number, calls: object[]) {
  const records = calls.map((each, at) => ({
    ...call,
    cost: 0.1,
    estimated: false,
    meter,
    serial: sequence * 1e6 + at,
    ...each,
  }));
  return mesh.logs.append("usage", { source: meter, sequence, dropped: 0, ...batchOf(records) });
}

function aggregatorOf(mesh: Mesh) {
  const aggregator = new UsageAggregator(mesh, recordingLog().log);
  onTestFinished(() => aggregator.close());
  return aggregator;
}

test("a record counts once, with two hosts at work, and when a restored log is read again", async () => {
  const [mesh, restored] = await Promise.all([startEmbeddedMesh(), startEmbeddedMesh()]);
  const at = new Date().toISOString();
  const hosts = [aggregatorOf(mesh), aggregatorOf(mesh)];
  for (let batch = 1; batch <= 5; batch++) {
    for (const store of [mesh, restored])
      for (const meter of ["a", "b"]) await append(store, meter, batch, [{ at }, { at, caller: "app" }]);
    await Promise.all(hosts.map((host) => host.catchUp()));
  }
  expect(await sumUsage(mesh.state, { by: "" }, undefined)).toMatchObject([{ calls: 20, outputTokens: 80, cost: 2 }]);

  for (const { key, value } of await mesh.state.list("usage", { limit: 100 }))
    await restored.state.put("usage", key, value);
  await append(restored, "a", 6, [{ at }]);
  await aggregatorOf(restored).catchUp();
  expect(await sumUsage(restored.state, { by: "" }, undefined)).toMatchObject([{ calls: 21 }]);
});

test("sums are by caller, workflow, model and day, within a workspace and a span of days", async () => {
  const mesh = await startEmbeddedMesh();
  await append(mesh, "a", 1, [
    { at: "2020-01-01T23:59:59.999Z", workflow: "digest" },
    {
      at: "2020-01-02T00:00:00.000Z",
      workflow: "digest",
      model: "large",
      cost: null,
      outcome: "abandoned",
      estimated: true,
    },
    { at: "2020-01-02T10:00:00.000Z", caller: "app" },
    { at: "2020-01-02T10:00:00.000Z", workspace: "shop" },
  ]);
  await aggregatorOf(mesh).catchUp();
  const sums = (query, scope = "default") => sumUsage(mesh.state, { since: "2020-01-01", ...query }, scope);
  expect(await sums({ by: "day" })).toMatchObject([
    { day: "2020-01-01", calls: 1 },
    { calls: 2, failed: 1, estimated: 1 },
  ]);
  expect(await sums({ by: "Model", workflow: "digest" })).toMatchObject([
    { model: "large", cost: null },
    { model: "vendor/small", cost: 0.1 },
  ]);
  expect(await sums({ by: "workflow, caller" })).toMatchObject([
    { caller: "app" },
    { workflow: "digest", cost: 0.1, unpriced: 1 },
  ]);
  expect(await sums({ until: "2020-01-01" })).toHaveLength(1);
  expect(await sums({ since: "2020-01-02" })).toHaveLength(2);
  expect(await sums({ since: "7d" })).toEqual([]);
  expect(await sums({}, "shop")).toMatchObject([{ workspace: "shop", calls: 1 }]);
  expect(check(UsageQuery, { by: "colour", since: "yesterday" }).errors).toHaveLength(2);
});
