import { cpSync } from "node:fs";
import { setImmediate as nextTurn } from "node:timers/promises";
import { expect, onTestFinished, test, vi } from "vitest";
import { commit, recordingLog, startEmbeddedMesh, startReplica } from "../testkit/mesh.ts";
import { scratchFolder } from "../testkit/scratch.ts";
import { keepSnapshots } from "./replica.ts";

const values = (replica) => Object.fromEntries([...replica.entries("")].map(([key, { value }]) => [key, value]));

/** The folder of a replica that was current, and has stopped. */
async function stoppedReplica(mesh) {
  const folder = scratchFolder();
  const replica = await startReplica({ mesh, folder });
  await replica.catchUp();
  await replica.close();
  return folder;
}

test("a secret that the store at first said it lacked is fetched later, with no further commit", async () => {
  const mesh = await startEmbeddedMesh();
  const folder = scratchFolder();
  await commit(mesh, { late: { value: 1, secrets: ["late"] }, lost: { value: 2, secrets: ["lost"] } });
  const replica = await startReplica({ mesh, folder });
  await replica.catchUp();
  expect(replica.secret("late")).toBeUndefined();

  const changed = new Promise((resolve) => replica.onChange(resolve));
  await mesh.state.put("secrets", "late", Buffer.from("sealed"));
  expect(await changed).toEqual(["late"]);
  await replica.catchUp();
  await replica.close();
  await mesh.close();
  expect(`${(await startReplica({ mesh, folder })).secret("late")}`).toBe("sealed");
});

test("it follows changes and removals, and after a restart serves them with no mesh", async () => {
  const mesh = await startEmbeddedMesh();
  const folder = scratchFolder();
  const replica = await startReplica({ mesh, folder });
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

  const again = await startReplica({ mesh, folder });
  expect([...again.entries("c/")].map(([key]) => key)).toEqual(["c/a", "c/b"]);
  expect(again.get("d")).toBeUndefined();
  expect(`${again.secret("s1")}`).toBe("sealed");
  expect(again.currentAt).toBe(replica.currentAt);
  await expect(again.catchUp()).rejects.toMatchObject({ code: "unavailable" });
});

test("a long-absent replica catches up from the snapshot in one step, deletions included", async () => {
  const mesh = await startEmbeddedMesh();
  await mesh.state.put("secrets", "old", Buffer.from("sealed"));
  await commit(mesh, { kept: { value: 1 }, early: { value: 2, secrets: ["old"] }, late: { value: 3 } });
  const folder = await stoppedReplica(mesh);

  await commit(mesh, { early: null, passing: { value: 4 } });
  for (let n = 1; n <= 510; n++) await commit(mesh, { counter: { value: n } });
  onTestFinished(keepSnapshots(await startReplica({ mesh }), mesh, recordingLog().log));
  await expect.poll(async () => (await mesh.config.loadSnapshot())?.sequence).toBe(512);
  await commit(mesh, { late: null, passing: null });

  const read = vi.spyOn(mesh.config, "read");
  const replica = await startReplica({ mesh, folder });
  const steps = [];
  replica.onChange((keys) => steps.push(keys.toSorted()));
  await replica.catchUp();
  expect(values(replica)).toEqual({ kept: 1, counter: 510 });
  expect(steps).toEqual([["counter", "early", "late"]]);
  expect(replica.secret("old")).toBeUndefined();
  expect(Math.min(...read.mock.calls.map(([after]) => after))).toBe(512);
});

test("on another store it keeps what it had until that store is whole, and then holds only the new", async () => {
  const [first, second] = [await startEmbeddedMesh(), await startEmbeddedMesh()];
  await first.state.put("secrets", "s", Buffer.from("first"));
  await commit(first, { old: { value: 1 }, both: { value: 1, secrets: ["s"] } });
  const replica = await startReplica({ mesh: second, folder: await stoppedReplica(first) });
  await expect(replica.catchUp()).rejects.toThrow(/the store is empty.*pcx restore/);

  // As a restore does: the snapshot first, so that no replica takes the past for the present.
  const both = { value: 1, secrets: ["s"] };
  await second.state.put("secrets", "s", Buffer.from("second"));
  await second.config.saveSnapshot({ sequence: 2, entries: [["both", both]] });
  await commit(second, { both, revoked: { value: 2 } });
  await expect(replica.catchUp()).rejects.toThrow(/only partly restored/);
  expect([values(replica), `${replica.secret("s")}`]).toEqual([{ old: 1, both: 1 }, "first"]);

  await commit(second, { revoked: null });
  await replica.catchUp();
  expect([values(replica), `${replica.secret("s")}`]).toEqual([{ both: 1 }, "second"]);
});

test("an answer from the store's past undoes nothing, unless the store stays there", async () => {
  const [live, saved] = [scratchFolder(), scratchFolder()];
  const present = await startEmbeddedMesh({ folder: live });
  await commit(present, { token: { value: "valid" } });
  cpSync(`${live}/data.mdb`, `${saved}/data.mdb`);
  await commit(present, { token: null });
  const past = await startEmbeddedMesh({ folder: saved });
  const mesh = { ...present };
  const replica = await startReplica({ mesh });
  await replica.catchUp();

  mesh.config = past.config;
  await expect(replica.catchUp()).rejects.toThrow(/is behind this process's copy/);
  expect(values(replica)).toEqual({});
  mesh.config = present.config;
  await replica.catchUp();

  mesh.config = past.config;
  await expect(replica.catchUp()).rejects.toThrow(/is behind this process's copy/);
  const clock = vi.spyOn(performance, "now").mockReturnValue(performance.now() + 26_000);
  await replica.catchUp().finally(() => clock.mockRestore());
  expect(values(replica)).toEqual({ token: "valid" });
});

test("it follows a store that was put back to an earlier time", async () => {
  const [live, saved] = [scratchFolder(), scratchFolder()];
  const mesh = await startEmbeddedMesh({ folder: live });
  await commit(mesh, { a: { value: 1 } });
  cpSync(`${live}/data.mdb`, `${saved}/data.mdb`);
  await commit(mesh, { a: null, b: { value: 2 } });

  const folder = await stoppedReplica(mesh);
  const replica = await startReplica({ mesh: await startEmbeddedMesh({ folder: saved }), folder });
  await replica.catchUp();
  expect([replica.sequence, values(replica)]).toEqual([1, { a: 1 }]);
});

test("a large commit is taken in between turns of the event loop, and is seen whole or not at all", async () => {
  const [mesh, folder] = [await startEmbeddedMesh(), scratchFolder()];
  const replica = await startReplica({ mesh, folder });
  const keys = Array.from({ length: 10_000 }, (_, at) => `connection/${at}`);
  await replica.catchUp();
  const get = vi.spyOn(mesh.state, "get");
  await commit(mesh, Object.fromEntries(keys.map((key) => [key, { value: key, secrets: [key] }])));
  const seen = new Set();
  let turnsWhileFetching = 0;
  for (; replica.sequence === 0; await nextTurn()) {
    seen.add([...replica.entries("")].length);
    if (get.mock.calls.length > 0 && get.mock.calls.length < keys.length) turnsWhileFetching++;
  }
  expect([...seen]).toEqual([0]);
  expect(turnsWhileFetching).toBeGreaterThan(0);

  // This one comes while the first is being written to disk.
  await commit(mesh, { [keys.at(-1)]: null });
  await replica.catchUp();
  await Promise.all([replica.close(), mesh.close()]);
  const reopened = await startReplica({ mesh, folder });
  expect([reopened.sequence, [...reopened.entries("")].length]).toEqual([2, keys.length - 1]);
});
