import { expect, onTestFinished, test } from "vitest";
import { readLog, recordingLog, startEmbeddedMesh } from "../testkit/mesh.ts";
import { scratchFolder } from "../testkit/scratch.ts";
import { openOutbox } from "./outbox.ts";

async function start(options) {
  const outbox = await openOutbox({ log: recordingLog().log, ...options, folder: options.folder ?? scratchFolder() });
  onTestFinished(() => outbox.close());
  return outbox;
}

const numbered = (count, extra = {}) => Array.from({ length: count }, (_, n) => ({ n, ...extra }));

test("records reach their own logs in order, with no flush asked for", async () => {
  const mesh = await startEmbeddedMesh();
  const outbox = await start({ mesh });
  const traffic = numbered(20_000, { path: "/é".repeat(40) });
  for (const record of traffic) outbox.add("traffic", record);
  await Promise.all(numbered(100).map((record) => outbox.addDurably("refusals", record)));

  await expect.poll(() => outbox.stats()).toEqual({ batches: 0, bytes: 0, dropped: 0 });
  expect(await readLog(mesh, "traffic")).toEqual({ records: traffic, dropped: 0 });
  expect(await readLog(mesh, "refusals")).toEqual({ records: numbered(100), dropped: 0 });
});

test("a folder serves one outbox at a time", async () => {
  const options = { mesh: await startEmbeddedMesh(), folder: scratchFolder() };
  const first = await start(options);
  await expect(start(options)).rejects.toMatchObject({ code: "conflict" });
  await first.close();
  await start(options);
});
