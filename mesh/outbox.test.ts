import { spawnSync } from "node:child_process";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { KiB, MiB } from "../proto/units.ts";
import { commit, readLog, startEmbeddedMesh, startOutbox, startReplica, startScript } from "../testkit/mesh.ts";
import { scratchFolder } from "../testkit/scratch.ts";

/** Text that takes about this much room, however it is compressed. */
const noise = (bytes) => randomBytes(bytes).toString("base64");
const numbered = (count, extra = {}) => Array.from({ length: count }, (_, n) => ({ n, ...extra }));

test("records reach their own logs in order, with no flush asked for", async () => {
  const mesh = await startEmbeddedMesh();
  const outbox = await startOutbox({ mesh });
  const traffic = numbered(20_000, { path: "/é".repeat(40) });
  for (const record of traffic) outbox.add("traffic", record);
  await Promise.all(numbered(100).map((record) => outbox.addDurably("refusals", record)));

  await expect.poll(() => outbox.stats()).toEqual({ batches: 0, bytes: 0, dropped: 0 });
  expect(await readLog(mesh, "traffic")).toEqual({ records: traffic, dropped: 0 });
  expect(await readLog(mesh, "refusals")).toEqual({ records: numbered(100), dropped: 0 });
});

test("a patient record forces no write, and is on disk when its promise resolves", async () => {
  const outbox = await startOutbox({ mesh: await unreachableMesh() });
  const first = outbox.addDurably("refusals", { n: 0 }, { patient: true });
  await new Promise(process.nextTick);
  await Promise.all([first, outbox.addDurably("refusals", { n: 1 }, { patient: true })]);
  expect(outbox.stats()).toMatchObject({ batches: 1, dropped: 0 });
});

test("a folder serves one outbox at a time", async () => {
  const options = { mesh: await startEmbeddedMesh(), folder: scratchFolder() };
  const first = await startOutbox(options);
  await expect(startOutbox(options)).rejects.toMatchObject({ code: "conflict" });
  await first.close();
  await startOutbox(options);
});

async function unreachableMesh() {
  const mesh = await startEmbeddedMesh();
  await mesh.close();
  return mesh;
}

/** Opens the outbox again on a mesh that works, and waits until it has shipped everything. */
async function ship(folder, mesh) {
  const outbox = await startOutbox({ mesh, folder });
  await outbox.flush();
  await expect.poll(() => outbox.stats().batches).toBe(0);
  return { traffic: await readLog(mesh, "traffic"), refusals: await readLog(mesh, "refusals") };
}

test("at its bound it gives up allowed traffic before any refusal, and counts every gap", async () => {
  const folder = scratchFolder();
  const outbox = await startOutbox({ mesh: await unreachableMesh(), folder, maxBytes: 256 * KiB });
  const pad = noise(4 * KiB);
  for (const record of numbered(50, { pad })) await outbox.addDurably("traffic", record);
  expect(outbox.stats().dropped).toBe(0);
  for (const record of numbered(50, { pad })) await outbox.addDurably("refusals", record);
  for (const record of numbered(50, { pad })) await outbox.addDurably("traffic", { ...record, late: true });
  const { bytes, dropped } = outbox.stats();
  expect(bytes).toBeLessThanOrEqual(256 * KiB);
  await outbox.close();

  const { traffic, refusals } = await ship(folder, await startEmbeddedMesh());
  expect(refusals).toEqual({ records: numbered(50, { pad }), dropped: 0 });
  expect([traffic.dropped, traffic.records.length]).toEqual([dropped, 100 - dropped]);
});

test("killed again and again, it loses no record that it called durable, and ships none twice", async () => {
  const [store, folder] = [scratchFolder(), scratchFolder()];
  const writer = `
    import { pino } from "pino";
    import { openEmbeddedMesh } from "./dist/mesh/embedded/open.js";
    import { openOutbox } from "./dist/mesh/outbox.js";
    const [store, folder, life] = process.argv.slice(1);
    const mesh = await openEmbeddedMesh({ folder: store, name: "writer" });
    const outbox = await openOutbox({ folder, mesh, log: pino() });
    for (let n = 0; ; n++) {
      await outbox.addDurably("refusals", { id: life + "-" + n });
      process.send(life + "-" + n);
    }`;
  const durable = [];
  for (const life of [1, 2, 3, 4]) {
    const child = startScript(writer, store, folder, `${life}`);
    child.on("message", (id) => {
      durable.push(id);
      if (id === `${life}-${life * 13}`) child.kill("SIGKILL");
    });
    expect(await once(child, "exit")).toEqual([null, "SIGKILL"]);
  }

  const { refusals } = await ship(folder, await startEmbeddedMesh({ folder: store }));
  const ids = refusals.records.map(({ id }) => id);
  expect(ids).toEqual(expect.arrayContaining(durable));
  expect([new Set(ids).size, refusals.dropped]).toEqual([ids.length, 0]);
});

/** A file system of 32 MB, and the means to fill it to the last byte. */
function smallDisk(context) {
  const folder = scratchFolder();
  const { status } = spawnSync("mount", ["-t", "tmpfs", "-o", "size=32m", "tmpfs", folder]);
  context.skip(status !== 0, "needs root, to mount a small tmpfs");
  onTestFinished(() => void spawnSync("umount", ["--lazy", folder]));
  const filler = join(folder, "filler");
  return {
    folder,
    fill: () => expect(() => writeFileSync(filler, Buffer.alloc(32 * MiB))).toThrow(/ENOSPC/),
    free: () => rmSync(filler),
  };
}

test("on a full disk it keeps refusals, counts the traffic it drops, and recovers with the space", async (context) => {
  const disk = smallDisk(context);
  const folder = join(disk.folder, "outbox");
  const outbox = await startOutbox({ mesh: await unreachableMesh(), folder });
  disk.fill();
  const pad = noise(100 * KiB);
  for (const record of numbered(80)) {
    outbox.add("traffic", { ...record, pad });
    await outbox.addDurably("refusals", record);
  }
  expect(outbox.stats().dropped).toBeGreaterThan(0);

  disk.free();
  let sent = 80;
  const isKept = async () => {
    const { dropped } = outbox.stats();
    await outbox.addDurably("traffic", { n: sent++, pad });
    return outbox.stats().dropped === dropped;
  };
  await expect.poll(isKept).toBe(true);
  await outbox.close();

  const { traffic, refusals } = await ship(folder, await startEmbeddedMesh());
  expect(refusals).toEqual({ records: numbered(80), dropped: 0 });
  expect([traffic.records.length + traffic.dropped, traffic.records.at(-1).n]).toEqual([sent, sent - 1]);
});

test("on a full disk a store refuses changes clearly, and a replica still follows and saves", async (context) => {
  const disk = smallDisk(context);
  const [full, roomy] = [await startEmbeddedMesh({ folder: join(disk.folder, "store") }), await startEmbeddedMesh()];
  const folder = join(disk.folder, "replica");
  const replica = await startReplica({ mesh: roomy, folder });
  const change = { key: { value: "x".repeat(200 * KiB) } };
  disk.fill();

  await expect(commit(full, change)).rejects.toThrow(/if its disk is full, free some space/);
  await expect(startEmbeddedMesh({ folder: join(disk.folder, "new") })).rejects.toThrow(/the disk is full/);
  await commit(roomy, change);
  await replica.catchUp();
  await replica.close();
  expect((await startReplica({ mesh: await unreachableMesh(), folder })).get("key")).toEqual(change.key);

  disk.free();
  expect(await commit(full, change)).toMatchObject({ sequence: 1 });
});
