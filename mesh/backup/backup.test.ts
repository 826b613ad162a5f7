import { readFileSync, writeFileSync } from "node:fs";
import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import fc from "fast-check";
import { expect, test } from "vitest";
import { batchOf, commit, readLog, startEmbeddedMesh, startReplica } from "../../testkit/mesh.ts";
import { joinNats, startNats } from "../../testkit/nats.ts";
import { scratchFolder } from "../../testkit/scratch.ts";
import { BUCKETS, type Mesh } from "../mesh.ts";
import { type Backup, checkBackup, restoreBackup } from "./restore.ts";
import { takeBackup } from "./take.ts";

const bytes = (text: string) => Buffer.from(text);
const batch = (sequence: number) => {
  return { source: "gw", sequence, dropped: 0, ...batchOf([{ n: sequence }]) };
};

async function filledStore() {
  const mesh = await startEmbeddedMesh();
  await mesh.blobs.put(bytes("a package"));
  await mesh.state.put("secrets", "s1", bytes("sealed"));
  for (const bucket of BUCKETS) if (bucket !== "secrets") await mesh.state.put(bucket, "a/é", bytes(bucket));
  await commit(mesh, { token: { value: "leaked" } });
  await commit(mesh, { connection: { value: 1, secrets: ["s1"] } });
  await commit(mesh, { token: null });
  for (const sequence of [1, 2]) await mesh.logs.append("refusals", batch(sequence));
  return mesh;
}

async function saved(stream: AsyncIterable<Buffer>) {
  const path = join(scratchFolder(), "backup");
  await writeFile(path, stream);
  return path;
}

const backupOf = async (mesh: Mesh) => saved(await takeBackup(mesh, await startReplica({ mesh }), true));

async function contentsOf(mesh: Mesh) {
  const state = await Promise.all(BUCKETS.map((bucket) => mesh.state.list(bucket, { limit: 100 })));
  return {
    commits: await mesh.config.read(0, 100),
    state: state.map((values) => values.map(({ key, value }) => [key, Buffer.from(value).toString()])),
    blobs: await mesh.blobs.list(),
    log: await readLog(mesh, "refusals"),
  };
}

function interrupted(backup: Backup, afterItems: number): Backup {
  async function* items() {
    let count = 0;
    for await (const item of backup.items()) {
      if (count++ === afterItems) throw new Error("interrupted");
      yield item;
    }
  }
  return { ...backup, items };
}

test("a backup holds the configuration and secrets of one commit, whatever changes while it is read", async () => {
  const source = await filledStore();
  const before = await contentsOf(source);
  const replica = await startReplica({ mesh: source });
  const stream = await takeBackup(source, replica, true);
  await source.state.put("secrets", "s2", bytes("sealed anew"));
  await commit(source, { connection: { value: 2, secrets: ["s2"] } });
  await source.state.delete("secrets", "s1");
  await replica.catchUp();

  const target = await startEmbeddedMesh();
  await restoreBackup(target, await checkBackup(await saved(stream)));
  expect(await contentsOf(target)).toEqual(before);
});

test.for(["embedded", "NATS"])("a restore into %s resumes from any point, and shows no past state", async (kind) => {
  const source = await filledStore();
  const backup = await checkBackup(await backupOf(source));
  const other = await checkBackup(await backupOf(await startEmbeddedMesh()));
  const target = kind === "NATS" ? await joinNats(await startNats(), "host") : await startEmbeddedMesh();
  const replica = await startReplica({ mesh: target });
  const { commits, secrets, values, blobs, records } = backup.summary;

  for (let items = 0; items <= commits + secrets + values + blobs + records; items++) {
    await expect(restoreBackup(target, interrupted(backup, items))).rejects.toThrow("interrupted");
    await replica.catchUp().catch(() => {});
    expect([...replica.entries("")]).toEqual([]);
    await expect(restoreBackup(target, other)).rejects.toThrow("not empty");
  }
  await restoreBackup(target, backup);
  expect(await contentsOf(target)).toEqual(await contentsOf(source));
  await replica.catchUp();
  expect([...replica.entries("")]).toEqual([["connection", { value: 1, secrets: ["s1"] }]]);
  await expect(restoreBackup(target, backup)).rejects.toThrow("not empty");
});

test("logs are restored although their gateway has already shipped later batches to the new store", async () => {
  const target = await startEmbeddedMesh();
  await target.logs.append("refusals", batch(3));
  await restoreBackup(target, await checkBackup(await backupOf(await filledStore())));
  expect((await readLog(target, "refusals")).records).toEqual([{ n: 3 }, { n: 1 }, { n: 2 }]);
});

test("a file that is cut, changed or added to anywhere is refused", async () => {
  const path = await backupOf(await filledStore());
  const whole = readFileSync(path);
  await checkBackup(path);
  const place = fc.nat(whole.length - 1);
  const harmed = fc.oneof(
    place.map((at) => whole.subarray(0, at)),
    fc
      .tuple(place, fc.nat(7))
      .map(([at, bit]) => whole.map((byte, index) => (index === at ? byte ^ (1 << bit) : byte))),
    fc.uint8Array({ minLength: 1 }).map((more) => Buffer.concat([whole, more])),
  );
  await fc.assert(
    fc.asyncProperty(harmed, async (contents) => {
      writeFileSync(path, contents);
      await expect(checkBackup(path)).rejects.toMatchObject({ code: "invalid" });
    }),
    { numRuns: 300 },
  );
});

test.for(["embedded", "NATS"])("a page of %s state ends at its size", async (kind) => {
  const { state } = kind === "NATS" ? await joinNats(await startNats(), "host") : await startEmbeddedMesh();
  await Promise.all(Array.from({ length: 40 }, (_, index) => state.put("memory", `${index}`, Buffer.alloc(1000))));
  expect(await state.list("memory", { limit: 100, maxBytes: 100_000 })).toHaveLength(40);
  expect((await state.list("memory", { limit: 100, maxBytes: 2500 })).length).toSatisfy((n) => n >= 3 && n <= 16);
});
