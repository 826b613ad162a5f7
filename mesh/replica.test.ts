import { expect, onTestFinished, test } from "vitest";
import { commit, recordingLog, startEmbeddedMesh } from "../testkit/mesh.ts";
import { scratchFolder } from "../testkit/scratch.ts";
import { openReplica } from "./replica.ts";

async function start(options) {
  const replica = await openReplica({ log: recordingLog().log, ...options, folder: options.folder ?? scratchFolder() });
  onTestFinished(() => replica.close());
  return replica;
}

test("it follows changes and removals, and after a restart serves them with no mesh", async () => {
  const mesh = await startEmbeddedMesh();
  const folder = scratchFolder();
  const replica = await start({ mesh, folder });
  const seen = [];
  replica.onChange((keys) => seen.push(keys.map((key) => [key, replica.get(key)?.value])));

  await mesh.state.put("secrets", "s1", Buffer.from("sealed"));
  await commit(mesh, { "c/b": { value: 1, secrets: ["s1"] }, "c/a": { value: 2 }, d: { value: 3 } });
  await expect.poll(() => replica.sequence).toBe(1);
  await commit(mesh, { d: null });
  await replica.catchUp();
  expect(seen.at(-1)).toEqual([["d", undefined]]);
  await replica.close();
  await mesh.close();

  const again = await start({ mesh, folder });
  expect([...again.entries("c/")].map(([key]) => key)).toEqual(["c/a", "c/b"]);
  expect(again.get("d")).toBeUndefined();
  expect(`${again.secret("s1")}`).toBe("sealed");
  expect(again.currentAt).toBe(replica.currentAt);
  await expect(again.catchUp()).rejects.toMatchObject({ code: "unavailable" });
});
