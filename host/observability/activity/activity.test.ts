import { expect, onTestFinished, test, vi } from "vitest";
import { ActivityMeter } from "../../../gateway/telemetry/activity.ts";
import { ACTIVITY_RANGES } from "../../../proto/telemetry/activity.ts";
import { HOUR, MINUTE } from "../../../proto/units.ts";
import { as, tokenOf, withTokens } from "../../../testkit/gateway.ts";
import { recordingLog, startEmbeddedMesh } from "../../../testkit/mesh.ts";
import { clientOf, startPcx } from "../../../testkit/pcx.ts";
import { startProvider } from "../../../testkit/providers.ts";
import { startUpstream } from "../../../testkit/upstream.ts";
import { ActivityRecorder } from "./activity.ts";

test("charts count every request, logged or not, for those who may see it, and outlast a restart", async () => {
  const { connection } = await startUpstream((request, response) =>
    response.writeHead(Number(request.url?.slice(1))).end(),
  );
  const provider = await startProvider("openai");
  const ai = { ...provider.connection, prices: { small: { input: 1000, output: 1000 } } };
  const shop = { connections: { api: connection }, callers: withTokens({ boss: { kind: "person", role: "admin" } }) };
  const config = { log: { sample: 0 }, connections: { api: connection, ai }, workspaces: { shop } };
  const pcx = await startPcx(config);
  for (const path of ["/c/api/200", "/c/api/404", "/c/api/503", "/c/other/"]) await pcx.ask(path);
  await pcx.ask("/v1/chat/completions", { method: "POST", body: JSON.stringify({ model: "ai/small", messages: [] }) });
  await pcx.ask("/c/api/200", as("boss"));

  await expect.poll(async () => (await pcx.owner.activity()).total.requests).toBe(6);
  await expect.poll(() => pcx.owner.usage()).toHaveLength(1);
  const [{ cost }] = (await pcx.owner.usage()) as [{ cost: number }];
  expect(cost).toBeGreaterThan(0);
  const { total } = await pcx.owner.activity();
  expect(total).toMatchObject({ errors: 1, refusals: 1, limited: 0, cost, p50Ms: expect.any(Number) });
  expect((await clientOf(pcx, tokenOf("boss")).activity()).total).toMatchObject({ requests: 1, errors: 0, cost: 0 });

  await pcx.stop();
  const { owner } = await startPcx(config, { folder: pcx.folder });
  for (const range of ACTIVITY_RANGES) expect((await owner.activity({ range })).total).toEqual(total);
});

test("hosts agree however late they start, percentiles are within a tenth, and old buckets go", async () => {
  vi.useFakeTimers({ toFake: ["Date"] });
  onTestFinished(() => void vi.useRealTimers());
  const mesh = await startEmbeddedMesh();
  function startBook() {
    const recorder = new ActivityRecorder(mesh, recordingLog().log);
    onTestFinished(() => recorder.close());
    return recorder;
  }
  async function report(requests: number) {
    const meter = new ActivityMeter(mesh.broadcast);
    for (let ms = 1; ms <= requests; ms++)
      meter.count({ workspace: "shop", verdict: "allowed", status: 200, headersMs: ms } as never);
    meter.close();
    await new Promise(setImmediate);
  }
  const counts = (recorder: ActivityRecorder) =>
    Promise.all(ACTIVITY_RANGES.map(async (range) => (await recorder.read(range, "shop")).total.requests));

  const early = startBook();
  await report(100_000);
  const { total } = await early.read("5m");
  for (const [found, exact] of [
    [total.p50Ms, 50_000],
    [total.p95Ms, 95_000],
    [total.p99Ms, 99_000],
  ] as [number, number][])
    expect(Math.abs(found / exact - 1)).toBeLessThan(0.1);
  await early.save();
  await report(20);
  const late = startBook();
  await late.read("5m");
  await report(3);
  expect(await counts(late)).toEqual([100_003, 100_003, 100_003]);
  await early.save();
  await late.save();
  for (const recorder of [early, late]) expect(await counts(recorder)).toEqual([100_023, 100_023, 100_023]);

  vi.setSystemTime(Date.now() + 10 * MINUTE);
  await report(1);
  expect(await counts(late)).toEqual([1, 100_024, 100_024]);
  const { buckets } = await late.read("1h");
  expect([buckets.length, buckets.at(-11)?.requests, buckets.at(-1)?.requests]).toEqual([60, 100_023, 1]);
  expect(buckets[0]).toMatchObject({ requests: 0, p50Ms: null });
  vi.setSystemTime(Date.now() + 24 * HOUR);
  await report(1);
  await late.save();
  expect(await counts(late)).toEqual([1, 1, 1]);
  expect((await mesh.state.get("usage", "activity/shop"))?.value.length).toBeLessThan(400);
});

test("sums that could not be saved are saved the next time, with no new traffic", async () => {
  const mesh = await startEmbeddedMesh();
  const recorder = new ActivityRecorder(mesh, recordingLog().log);
  onTestFinished(() => recorder.close());
  const meter = new ActivityMeter(mesh.broadcast);
  meter.count({ workspace: "shop", verdict: "allowed", status: 200, headersMs: 1 } as never);
  meter.close();
  await expect.poll(async () => (await recorder.read("5m", "shop")).total.requests).toBe(1);
  vi.spyOn(mesh.state, "put").mockRejectedValueOnce(new Error("no quorum"));
  await expect(recorder.save()).rejects.toThrow("no quorum");
  await recorder.save();
  expect(await mesh.state.get("usage", "activity/shop")).toBeDefined();
});
