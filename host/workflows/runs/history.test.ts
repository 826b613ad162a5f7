import { expect, test } from "vitest";
import { startEmbeddedMesh } from "../../../testkit/mesh.ts";
import { History } from "./history.ts";
import { Journal } from "./journal.ts";
import { newRunId } from "./state.ts";

test("a host that thaws cannot list a run as open once another has ended it", async () => {
  const { state: store } = await startEmbeddedMesh();
  const startedAt = Date.now();
  const id = newRunId("0123abcd", startedAt);
  const head = { id, workspace: "default", workflow: "w", version: { number: 1 }, startedAt };
  const [frozen, heir] = [0, 1].map(() => ({ history: new History(store), journal: new Journal(store, id) }));
  const become = async ({ journal }, status) => {
    journal.record({ at: startedAt, run: { status } });
    await journal.flush();
  };
  const listedAfterSaveBy = async ({ history, journal }) => {
    await history.save(journal);
    return (await history.list("default", {}, () => true)).items.map(({ status }) => status);
  };

  frozen.journal.record({ at: startedAt, head, inputs: { value: {} }, trigger: { value: {} } });
  await become(frozen, "running");
  expect(await listedAfterSaveBy(frozen)).toEqual(["running"]);
  await become(frozen, "waiting");

  await heir.journal.catchUp();
  await become(heir, "succeeded");
  expect(await listedAfterSaveBy(heir)).toEqual(["succeeded"]);
  expect(await listedAfterSaveBy(frozen)).toEqual(["succeeded"]);
});
