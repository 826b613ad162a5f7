import { pino } from "pino";
import { Registry } from "prom-client";
import { expect, onTestFinished, test, vi } from "vitest";
import { rejectedIn } from "./otlp.ts";
import { BATCH_SPANS, MAX_QUEUED_SPANS, Tracer } from "./tracer.ts";

const PARENT = { traceId: "a".repeat(32), spanId: "b".repeat(16), flags: "01" };
const FACTS = { name: "work", kind: "client", at: "2027-01-01T00:00:00.001Z", totalMs: 1.25, attributes: {} };

function setUp(sample, exporter) {
  const registry = new Registry();
  const tracer = new Tracer("gateway-1", registry, pino({ level: "silent" }));
  Object.assign(tracer, { settings: { connection: "otel", workspace: "default", sample }, exporter });
  const outcomes = async () =>
    Object.fromEntries(
      (await registry.getMetricsAsJSON())[0].values.map(({ labels, value }) => [labels.outcome, value]),
    );
  return { tracer, outcomes };
}

test("a caller's decision to sample is followed, and pcx begins traces only at its entries", () => {
  const { tracer: always } = setUp(1);
  const { tracer: never } = setUp(0);
  expect(never.begin(PARENT, true)).toMatchObject({ traceId: PARENT.traceId, parentId: PARENT.spanId });
  expect(always.begin({ ...PARENT, flags: "02" }, true)).toBeUndefined();
  expect(always.begin(undefined, true)).toMatchObject({ traceId: expect.stringMatching(/^[\da-f]{32}$/), flags: "01" });
  expect(always.begin(undefined, false)).toBeUndefined();
  expect(never.begin(undefined, true)).toBeUndefined();

  const { tracer: some } = setUp(0.25);
  const begun = Array.from({ length: 4000 }, () => some.begin(undefined, true)).filter(Boolean);
  expect(begun.length / 4000).toBeCloseTo(0.25, 1);
  always.settings = undefined;
  expect(always.begin(PARENT, true)).toBeUndefined();
});

test("while the collector is away, spans wait up to a bound, tries grow rarer, and every span is counted", async () => {
  vi.useFakeTimers();
  onTestFinished(() => vi.useRealTimers());
  const exporter = vi.fn().mockRejectedValue(new Error("away"));
  const { tracer, outcomes } = setUp(1, exporter);
  for (let at = 0; at < MAX_QUEUED_SPANS + 7; at++) tracer.end({ ...PARENT }, () => FACTS);
  await vi.advanceTimersByTimeAsync(29_000);
  expect(exporter).toHaveBeenCalledTimes(4);
  expect(await outcomes()).toEqual({ exported: 0, rejected: 0, dropped: 7 });

  exporter.mockClear().mockResolvedValue({ rejected: 0 }).mockResolvedValueOnce({ rejected: 3, why: "too old" });
  await vi.advanceTimersByTimeAsync(2000);
  expect(exporter).toHaveBeenCalledTimes(MAX_QUEUED_SPANS / BATCH_SPANS);
  expect(await outcomes()).toEqual({ exported: MAX_QUEUED_SPANS - 3, rejected: 3, dropped: 7 });
});

test("a batch is an ExportTraceServiceRequest in JSON", async () => {
  const exporter = vi.fn().mockResolvedValue({ rejected: 0 });
  const { tracer } = setUp(1, exporter);
  const span = tracer.begin({ ...PARENT, state: "a=1" }, true);
  const attributes = { port: 443, dry: true, none: undefined, cut: `${"x".repeat(255)}😀` };
  tracer.end(span, () => ({ ...FACTS, error: "denied", attributes }));
  await tracer.flush();

  const [{ resource, scopeSpans }] = JSON.parse(exporter.mock.calls[0][0].body).resourceSpans;
  expect(resource.attributes).toContainEqual({ key: "service.instance.id", value: { stringValue: "gateway-1" } });
  expect(scopeSpans[0].spans).toEqual([
    {
      traceId: PARENT.traceId,
      spanId: span.spanId,
      parentSpanId: PARENT.spanId,
      name: "work",
      kind: 3,
      startTimeUnixNano: "1798761600001000000",
      endTimeUnixNano: "1798761600002250000",
      attributes: [
        { key: "port", value: { intValue: "443" } },
        { key: "dry", value: { boolValue: true } },
        { key: "cut", value: { stringValue: `${"x".repeat(255)}\ufffd` } },
        { key: "error.type", value: { stringValue: "denied" } },
      ],
      status: { code: 2 },
    },
  ]);
  expect(['{"partialSuccess":{"rejectedSpans":"2"}}', '{"partialSuccess":{}}', ""].map(rejectedIn)).toEqual([2, 0, 0]);
});
