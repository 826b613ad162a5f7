import { randomBytes } from "node:crypto";
import { readdirSync, statSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { DAY, KiB, MiB } from "../proto/units.ts";
import { startEmbeddedMesh } from "../testkit/mesh.ts";
import { joinNats, startNats } from "../testkit/nats.ts";
import { scratchFolder } from "../testkit/scratch.ts";

/** Writes twice the retention size, a fiftieth of it at a time. Gives the most on disk, and what can still be read. */
async function overfill({ logs }, maxBytes, sizes, diskBytes) {
  await logs.retain("traffic", { maxAgeMs: DAY, maxBytes });
  const contents = sizes.map((size) => randomBytes(size));
  let [most, kept] = [0, 0];
  for (let sequence = 1, written = 0; written < 2 * maxBytes; sequence++) {
    const appends = [];
    for (const until = written + maxBytes / 50; written < until; ) {
      const blocks = contents[(sequence + appends.length) % contents.length];
      const source = `gateway-${appends.length}`;
      appends.push(logs.append("traffic", { source, sequence, at: Date.now(), count: 1, dropped: 0, blocks }));
      written += blocks.length;
    }
    await Promise.all(appends);
    most = Math.max(most, diskBytes());
  }
  for (let page = [{ position: 0 }]; page.length > 0; ) {
    page = await logs.read("traffic", { order: "oldest", after: page.at(-1).position, limit: 1000 });
    for (const { blocks } of page) kept += blocks.length;
  }
  return { most, kept };
}

test.for([
  ["just over a page", 4 * MiB, [4200], 1 / 3],
  ["of mixed small sizes", 4 * MiB, [300, 1500, 2100, 9000], 1 / 3],
  ["large", 24 * MiB, [20 * KiB, 90 * KiB, 200 * KiB], 3 / 4],
])("an embedded log's file stays within its retention size, with batches %s", async ([, maxBytes, sizes, share]) => {
  const folder = scratchFolder();
  const fileBytes = () => statSync(join(folder, "logs/data.mdb")).size;
  const { most, kept } = await overfill(await startEmbeddedMesh({ folder }), maxBytes, sizes, fileBytes);
  expect(most).toBeLessThanOrEqual(maxBytes);
  expect(kept).toBeGreaterThan(share * maxBytes);
});

test("a log's files on NATS stay within its retention size", async () => {
  const folder = scratchFolder();
  const mesh = await joinNats(await startNats({ flags: ["--jetstream", "--store_dir", folder] }), "host");
  const streamBytes = () =>
    readdirSync(folder, { recursive: true })
      .filter((path) => /PCX_LOGS_TRAFFIC.*\.blk$/.test(path))
      .reduce((sum, path) => sum + (statSync(join(folder, path), { throwIfNoEntry: false })?.size ?? 0), 0);
  const { most, kept } = await overfill(mesh, 20 * MiB, [450 * KiB], streamBytes);
  expect(most).toBeLessThanOrEqual(20 * MiB);
  expect(Math.min(most, kept)).toBeGreaterThan(11 * MiB);
});
