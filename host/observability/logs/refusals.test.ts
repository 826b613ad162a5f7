import { expect, onTestFinished, test } from "vitest";
import { batchOf, recordingLog, startEmbeddedMesh } from "../../../testkit/mesh.ts";
import { scratchFolder } from "../../../testkit/scratch.ts";
import { LogIndex } from "./log-index.ts";
import { endOfRefusals, MAX_READ_REFUSALS, refusalsOf } from "./refusals.ts";

const IDENTITY = { caller: { workspace: "default", name: "coder" }, tokenId: "tok_run" };
const REFUSAL = { workspace: "default", caller: "coder", tokenId: "tok_run", verdict: "denied", detail: "no" };

test.for([
  [MAX_READ_REFUSALS - 1, MAX_READ_REFUSALS - 1, false],
  [MAX_READ_REFUSALS + 1, MAX_READ_REFUSALS, true],
])("of a run's %i refusals, %i are counted", async ([refused, count, more]) => {
  const mesh = await startEmbeddedMesh();
  const index = new LogIndex(mesh, scratchFolder(), recordingLog().log);
  onTestFinished(() => index.close());
  const cursor = await endOfRefusals(index, "default");
  for (let sequence = 0; sequence * 1000 < refused; sequence++) {
    const records = Array(Math.min(1000, refused - sequence * 1000)).fill({ ...REFUSAL, at: new Date().toISOString() });
    await mesh.logs.append("refusals", { ...batchOf(records), source: "g", sequence, dropped: 0 });
  }
  expect(await refusalsOf(index, IDENTITY, cursor)).toMatchObject({ items: [{ count }], more });
});
