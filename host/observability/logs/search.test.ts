import { setTimeout as sleep } from "node:timers/promises";
import { brotliCompressSync } from "node:zlib";
import fc from "fast-check";
import { expect, onTestFinished, test, vi } from "vitest";
import { MiB } from "../../../proto/units.ts";
import { batchOf, recordingLog, startEmbeddedMesh } from "../../../testkit/mesh.ts";
import { scratchFolder } from "../../../testkit/scratch.ts";
import { LogIndex } from "./log-index.ts";
import { searchLogs } from "./search.ts";

const START = Date.parse("2027-01-01T00:00Z");
const BATCHES = 1400;
const timeOf = (n) => new Date(START + n * 1000).toISOString();

/** One record to a batch, which is the most batches that a search can meet. A gap comes before every 50th. */
async function fill(mesh, prefix = "r") {
  const records = Array.from({ length: BATCHES }, (_, n) => ({
    requestId: `${prefix}${n}`,
    at: timeOf(n),
    workspace: n % 600 === 7 ? "quiet" : "default",
    caller: `c${Math.floor(n / 300)}`,
    status: n % 700 === 255 ? 502 : 200,
  }));
  const batches = records.map((record, n) => ({
    ...batchOf([record]),
    at: START + n * 1000,
    dropped: +(n % 50 === 0),
  }));
  await Promise.all(batches.map((batch, n) => mesh.logs.append("traffic", { ...batch, source: "g", sequence: n })));
  return records;
}

function openIndex(mesh, folder = scratchFolder()) {
  const index = new LogIndex(mesh, folder, recordingLog().log);
  onTestFinished(() => index.close());
  return index;
}

async function findAll(index, query, workspace) {
  const found = { items: [], dropped: 0 };
  for (let page = { more: true }; page.more; ) {
    page = await searchLogs(index, { ...query, cursor: page.cursor }, workspace);
    found.items.push(...page.items);
    found.dropped += page.dropped;
  }
  return found;
}

function countBatchesRead(mesh) {
  const read = vi.spyOn(mesh.logs, "read");
  return () => read.mock.settledResults.flatMap(({ value }) => value).length;
}

test("in either order and at any page size, an indexed search finds each match and counts each gap once", async () => {
  const mesh = await startEmbeddedMesh();
  const records = await fill(mesh);
  const index = openIndex(mesh);
  await index.catchUp();
  const queries = fc.record(
    {
      order: fc.constantFrom("newest", "oldest"),
      limit: fc.integer({ min: 20, max: 400 }),
      caller: fc.constantFrom("c0", "c2", "c4", "nobody"),
      status: fc.constantFrom("502", "5xx", "2xx"),
      since: fc.nat(BATCHES).map(timeOf),
      workspace: fc.constantFrom("quiet", "default"),
    },
    { requiredKeys: ["order", "limit"] },
  );
  const agrees = fc.asyncProperty(queries, async ({ workspace, ...query }) => {
    const recent = records.filter(({ at }) => at >= (query.since ?? ""));
    const items = recent
      .filter((record) => record.caller === (query.caller ?? record.caller))
      .filter((record) => record.workspace === (workspace ?? record.workspace))
      .filter(({ status }) => `${status}`[0] === (query.status ?? `${status}`)[0]);
    expect(await findAll(index, query, workspace)).toEqual({
      items: query.order === "oldest" ? items : items.reverse(),
      dropped: recent.filter(({ requestId }) => requestId.slice(1) % 50 === 0).length,
    });
  });
  await fc.assert(agrees, { numRuns: 60 });
});

test("one request is found by reading a span and the unindexed end, also after a restart", async () => {
  const [mesh, folder] = [await startEmbeddedMesh(), scratchFolder()];
  const records = await fill(mesh);
  const first = openIndex(mesh, folder);
  await first.catchUp();
  await first.close();

  const index = openIndex(mesh, folder);
  const batchesRead = countBatchesRead(mesh);
  expect((await findAll(index, { requestId: "r300" })).items).toEqual([records[300]]);
  expect(batchesRead()).toBeLessThan(2 * 256);
});

test("an index of another store is not believed", async () => {
  const [earlier, restored, folder] = [await startEmbeddedMesh(), await startEmbeddedMesh(), scratchFolder()];
  await fill(earlier);
  const first = openIndex(earlier, folder);
  await first.catchUp();
  await first.close();

  const records = await fill(restored, "other");
  const index = openIndex(restored, folder);
  expect((await findAll(index, { requestId: "other300" })).items).toEqual([records[300]]);
  await index.catchUp();
  expect((await findAll(index, { requestId: "other300" })).items).toEqual([records[300]]);
});

test("a batch that is damaged, or would unpack to too much, hides no other", async () => {
  const mesh = await startEmbeddedMesh();
  const record = { at: timeOf(0), workspace: "default" };
  const good = batchOf([record]);
  const bomb = brotliCompressSync(`${JSON.stringify(record)}\n`.repeat(20_000));
  const claiming = (textBytes) => Buffer.concat([Buffer.from(Uint32Array.of(0, textBytes, bomb.length).buffer), bomb]);
  const all = [good.blocks, Buffer.from("nonsense, and more"), claiming(1000), claiming(MiB), good.blocks];
  for (const [sequence, blocks] of all.entries())
    await mesh.logs.append("traffic", { ...good, blocks, source: "g", sequence, dropped: 0 });
  const index = openIndex(mesh);
  await index.catchUp();
  expect((await findAll(index, {})).items).toEqual([record, record]);
});

test("a store that is slow to answer still gives a page more than its first batch", async () => {
  const mesh = await startEmbeddedMesh();
  await fill(mesh);
  const { read } = mesh.logs;
  vi.spyOn(mesh.logs, "read").mockImplementation((...asked) => sleep(60).then(() => read.apply(mesh.logs, asked)));
  expect((await searchLogs(openIndex(mesh), { order: "oldest", limit: 5 }, undefined)).items).toHaveLength(5);
});
