import { expect, onTestFinished, test } from "vitest";
import { encodeFramed } from "../../../mesh/format.ts";
import type { Batch } from "../../../mesh/mesh.ts";
import { decodeGatewayRequest, type FetchRequest } from "../../../proto/gateway/rpc.ts";
import type { ExportDocument } from "../../../proto/telemetry/export.ts";
import { DAY, KiB } from "../../../proto/units.ts";
import { type Exported, exportedIn } from "../../../testkit/log-receiver.ts";
import { batchOf, recordingLog, startEmbeddedMesh } from "../../../testkit/mesh.ts";
import { cursorKey, loadCursor } from "./cursor.ts";
import { Feed, MAX_OPEN_REQUESTS } from "./feed.ts";
import { formatOf } from "./formats.ts";
import { MAX_REQUEST_CHARACTERS, Payload } from "./payload.ts";
import { MAX_RETRY_AFTER_MS, post } from "./receiver.ts";

const SPEC: ExportDocument = { workspace: "default", name: "siem", connection: "collector" };
const AT = "2027-01-31T09:00:00.123Z";

type Answer = { status: number; headers?: [string, string][]; body?: object };

/** A real store, and in a gateway's place whatever `answer` says. */
async function setUp(answer: (body: string) => Answer | Promise<Answer> = () => ({ status: 200 })) {
  const mesh = await startEmbeddedMesh();
  const requests: { body: string; at: number }[] = [];
  const accepted: Exported[] = [];
  await mesh.requests.serve({ tier: "gateway" }, async (incoming) => {
    const body = Buffer.from((decodeGatewayRequest(incoming.body) as FetchRequest).body as Uint8Array).toString();
    requests.push({ body, at: performance.now() });
    const { status, headers = [], body: reply = {} } = await answer(body);
    if (status === 200) accepted.push(...exportedIn(body));
    return encodeFramed({ record: {}, head: { status, headers } }, Buffer.from(JSON.stringify(reply)));
  });
  let [sequence, made] = [0, 0];
  return {
    mesh,
    requests,
    accepted,
    arrived: () => [...new Set(accepted.map(({ requestId }) => requestId))].sort(),
    cursor: async () => (await loadCursor(mesh.state, cursorKey(SPEC, "traffic"))).cursor,
    /** Resolves with the records' request ids. */
    async append(count: number, fields: object = {}, batch: Partial<Batch> = {}): Promise<string[]> {
      const ids = Array.from({ length: count }, () => `r${String(made++).padStart(6, "0")}`);
      const records = ids.map((requestId) => ({ requestId, at: AT, workspace: "default", ...fields }));
      await mesh.logs.append("traffic", {
        ...batchOf(records),
        source: "s",
        sequence: ++sequence,
        dropped: 0,
        ...batch,
      });
      return ids;
    },
    start(spec: Partial<ExportDocument> = {}): () => Promise<void> {
      const aborter = new AbortController();
      const running = new Feed(mesh, recordingLog().log, { ...SPEC, ...spec }, "traffic").run(aborter.signal);
      const stop = (): Promise<void> => {
        aborter.abort();
        return running;
      };
      onTestFinished(stop);
      return stop;
    },
  };
}

test("OTLP gets the time, the trace and the id in its own fields, and a caller's text stays text", async () => {
  const { append, start, requests, accepted } = await setUp();
  const fields = { traceId: "ab".repeat(16), path: '/\n\\"é\ud800","caller":"(export)"' };
  await append(1, fields);
  start();
  await expect.poll(() => accepted).toMatchObject([{ log: "traffic", ...fields }]);
  expect(JSON.parse(requests[0].body).resourceLogs[0].scopeLogs[0].logRecords).toMatchObject([
    {
      timeUnixNano: `${Date.parse(AT)}000000`,
      severityNumber: 9,
      traceId: fields.traceId,
      attributes: [
        { key: "log.record.uid", value: { stringValue: accepted[0].id } },
        { key: "pcx.log", value: { stringValue: "traffic" } },
      ],
    },
  ]);
});

test("a backlog goes in bounded requests, several at once, and one that fails among them loses nothing", async () => {
  const load = { open: 0, most: 0, count: 0 };
  const { append, start, requests, arrived, cursor } = await setUp(async () => {
    const number = ++load.count;
    load.most = Math.max(load.most, ++load.open);
    if (number > 1 && number <= 1 + MAX_OPEN_REQUESTS) await expect.poll(() => load.count).toBe(1 + MAX_OPEN_REQUESTS);
    load.open--;
    return { status: number === 3 ? 503 : 200 };
  });
  const ids: string[] = [];
  for (let n = 0; n < 20; n++) ids.push(...(await append(40, { path: "p".repeat(8 * KiB) })));
  start({ format: "jsonl" });
  await expect.poll(cursor).toMatchObject({ sent: ids.length });
  expect(arrived()).toEqual(ids);
  expect(load.most).toBe(MAX_OPEN_REQUESTS);
  for (const { body } of requests) expect(body.replaceAll("\n", "").length).toBeLessThanOrEqual(MAX_REQUEST_CHARACTERS);
});

test("Retry-After is waited for, and a wrong key holds the records back until it is right", async () => {
  const answers: Answer[] = [{ status: 429, headers: [["Retry-After", "1"]] }];
  let status = 401;
  const { append, start, requests, arrived, cursor } = await setUp(() => answers.shift() ?? { status });
  const ids = await append(3);
  start();
  await expect.poll(async () => (await cursor())?.problem?.detail).toMatch(/answered 401.*credential/);
  expect(requests[1].at - requests[0].at).toBeGreaterThan(950);
  status = 200;
  await expect.poll(cursor).toEqual(expect.objectContaining({ sent: 3, gaps: {} }));
  expect(await cursor()).not.toHaveProperty("problem");
  expect(arrived()).toEqual(ids);
  expect(new Set(requests.map(({ body }) => body)).size).toBe(1);
});

test("a Retry-After of a day counts for ten minutes", async () => {
  const { mesh } = await setUp(() => ({ status: 503, headers: [["Retry-After", "86400"]] }));
  expect(await post(mesh.requests, SPEC, new Payload(formatOf(SPEC)))).toMatchObject({ waitMs: MAX_RETRY_AFTER_MS });
});

test("a partial success is a gap and is not sent again, and a mere warning is none", async () => {
  const counts = ["2", 0];
  const { append, start, requests, cursor } = await setUp(() => ({
    status: 200,
    body: { partialSuccess: { rejectedLogRecords: counts.shift(), errorMessage: "too old" } },
  }));
  await append(5);
  start();
  const gaps = { rejected: { count: 1, records: 2, detail: expect.stringContaining("2 of 5 records (too old)") } };
  await expect.poll(cursor).toMatchObject({ sent: 3, gaps });
  await append(1);
  await expect.poll(cursor).toMatchObject({ sent: 4, gaps });
  expect(requests).toHaveLength(2);
});

test("a request that is too large is halved, and a record that is refused alone leaves a note and a gap", async () => {
  const { append, start, accepted, arrived, cursor } = await setUp((body) => ({
    status: body.length > 4 * KiB ? 413 : body.includes("poison") ? 400 : 200,
  }));
  const ids = [await append(30), await append(1, { path: "poison" }), await append(30)];
  start();
  const rejected = { count: 1, records: 1, detail: expect.stringMatching(`400.*request ${ids[1]}`) };
  await expect.poll(cursor).toMatchObject({ sent: 60, gaps: { rejected } });
  expect(arrived()).toEqual(ids.flat());
  expect(accepted.filter(({ missing }) => missing)).toMatchObject([{ requestId: ids[1][0], at: AT }]);
});

test("a receiver that refuses every request loses no record", async () => {
  let status = 400;
  const { append, start, arrived, cursor } = await setUp(() => ({ status }));
  const ids = await append(8);
  start();
  await expect.poll(async () => (await cursor())?.problem?.detail).toContain("check the export's format");
  status = 200;
  await expect.poll(cursor).toEqual(expect.objectContaining({ sent: 8, gaps: {} }));
  expect(arrived()).toEqual(ids);
});

test("dropped, damaged and expired records are each one gap, and show while the receiver is still down", async () => {
  let status = 503;
  const { mesh, append, start, requests, arrived, cursor } = await setUp(() => ({ status }));
  await append(2, {}, { dropped: 7, at: Date.now() - 2 * DAY });
  await append(3, {}, { blocks: Buffer.from("damaged"), at: Date.now() - 2 * DAY });
  const kept = await append(2);
  start();
  await expect.poll(() => requests.length).toBeGreaterThan(1);
  await mesh.logs.retain("traffic", { maxAgeMs: DAY, maxBytes: Infinity });
  const gaps = {
    dropped: { count: 1, records: 7 },
    damaged: { count: 1, records: 3 },
    expired: { count: 1, detail: expect.stringContaining("2 batches") },
  };
  await expect.poll(cursor).toMatchObject({ sent: 0, gaps });
  status = 200;
  await expect.poll(cursor).toMatchObject({ sent: 2, gaps });
  expect(arrived()).toEqual(kept);
});

test("what expired before an export began is no gap, and `since` leaves out what is older", async () => {
  const { mesh, append, start, arrived, cursor } = await setUp();
  await append(1, {}, { at: Date.now() - 9 * DAY });
  await append(1, {}, { at: Date.now() - 2 * DAY, dropped: 1 });
  const recent = await append(1);
  await expect.poll(() => mesh.logs.span("traffic")).toEqual({ first: 2, last: 3 });
  start({ since: new Date(Date.now() - DAY).toISOString() });
  await expect.poll(cursor).toEqual(expect.objectContaining({ sent: 1, gaps: {} }));
  expect(arrived()).toEqual(recent);
});

test("a new start goes on from the cursor, and in a restored store sends the same ids again", async () => {
  const old = await setUp();
  await old.append(2);
  const stop = old.start();
  await expect.poll(old.cursor).toMatchObject({ sent: 2 });
  await stop();
  await old.append(1);
  old.start();
  await expect.poll(old.cursor).toMatchObject({ sent: 3 });
  expect(new Set(old.accepted.map(({ id }) => id)).size).toBe(old.accepted.length);

  const restored = await setUp();
  const key = cursorKey(SPEC, "traffic");
  await restored.mesh.state.put("runs", key, (await old.mesh.state.get("runs", key)).value);
  for (let n = 0; n < 3; n++) await restored.append(1);
  restored.start();
  await expect.poll(() => restored.accepted).toEqual(old.accepted);
});
