import { expect, test } from "vitest";
import { hashOf } from "../../mesh/rules.ts";
import { Documents } from "../../proto/config/documents.ts";
import { DAY, HOUR } from "../../proto/units.ts";
import { startEmbeddedMesh } from "../../testkit/mesh.ts";
import { History } from "./runs/history.ts";
import { newRunId } from "./runs/state.ts";
import { sweepVersions } from "./stored-versions.ts";
import { keepVersion } from "./versions/library.ts";

const START = Date.now() - 100 * DAY;

async function storeWith(...texts: string[]) {
  const mesh = await startEmbeddedMesh();
  const keep = (text) => keepVersion(mesh, Buffer.from(text));
  for (const text of texts) await keep(text);
  const history = new History(mesh.state);
  return {
    mesh,
    keep,
    history,
    /** Sweeps while a workflow lists these, and gives the texts that are left. */
    async sweep(sinceMs: number, listed: string[] = []) {
      const [latest, active, ...earlier] = listed.map((text) => ({ hash: hashOf(Buffer.from(text)) }));
      const entries = () => (latest ? [["workflow/default/w", { value: { latest, active, earlier } }]] : []);
      await sweepVersions(
        mesh,
        { replica: { sequence: 1, catchUp() {} }, documents: new Documents({ entries }) },
        START + sinceMs,
      );
      const left = await Promise.all((await mesh.blobs.list()).map((hash) => mesh.blobs.get(hash)));
      return left.map((bytes) => Buffer.from(bytes).toString()).sort();
    },
    run(sinceMs: number) {
      const endedAt = new Date(START + sinceMs).toISOString();
      const summary = { id: newRunId("0123abcd", START + sinceMs), workspace: "shop", workflow: "other", endedAt };
      return history.save({ state: { head: {}, summary: () => summary }, revision: 1 });
    },
  };
}

test("a version that no workflow lists is deleted after two hours, and no other blob is", async () => {
  const { mesh, sweep } = await storeWith("a", "b", "c", "dropped");
  await mesh.blobs.put(Buffer.from("module"));
  await sweep(0, ["a", "b", "c"]);
  expect(await sweep(HOUR, ["a", "b", "c"])).toContain("dropped");
  expect(await sweep(3 * HOUR, ["a", "b", "c"])).toEqual(["a", "b", "c", "module"]);
});

test("it stays while a run from its time is stored, and a later run does not keep it", async () => {
  const { history, sweep, run } = await storeWith("old");
  await Promise.all([run(-HOUR), run(DAY)]);
  await sweep(0);
  expect(await sweep(50 * DAY)).toEqual(["old"]);
  await history.removeEnded(START, () => true);
  expect(await sweep(50 * DAY)).toEqual([]);
});

test("its time starts anew once it has been listed again", async () => {
  const { sweep } = await storeWith("back");
  await sweep(0);
  await sweep(HOUR, ["back"]);
  expect(await sweep(DAY)).toEqual(["back"]);
});

test("one that is added again just as it is deleted is not lost", async () => {
  const { mesh, keep, sweep } = await storeWith("raced");
  await sweep(0);
  const { delete: remove } = mesh.blobs;
  mesh.blobs.delete = (hash) => keep("raced").then(() => remove(hash));
  expect(await sweep(DAY)).toEqual(["raced"]);
});
