import { readFileSync } from "node:fs";
import { expect, onTestFinished, test } from "vitest";
import { DAY, KiB, MiB } from "../../proto/units.ts";
import { scratchFolder } from "../../testkit/scratch.ts";
import { openRemappedLogs } from "./remapped-logs.ts";

function residentBytesOf(folder) {
  const mappings = readFileSync("/proc/self/smaps", "utf8").split(/^(?=[\da-f]+-[\da-f]+ )/m);
  const ours = mappings.filter((mapping) => mapping.includes(`${folder}/data.mdb`));
  return ours.reduce((sum, mapping) => sum + Number(/^Rss: +(\d+)/m.exec(mapping)[1]) * KiB, 0);
}

test.runIf(process.platform === "linux")(
  "reading a large log leaves little of it in memory, and loses no write made meanwhile",
  async () => {
    const folder = scratchFolder();
    const logs = await openRemappedLogs(folder);
    onTestFinished(() => logs.close());
    await logs.retain("traffic", { maxAgeMs: DAY, maxBytes: 512 * MiB });
    const batch = (sequence, bytes) => ({
      source: "a",
      sequence,
      at: Date.now(),
      count: 1,
      dropped: 0,
      blocks: Buffer.alloc(bytes, "x"),
    });
    const sequences = Array.from({ length: 128 }, (_, index) => index + 1);
    await Promise.all(sequences.map((sequence) => logs.append("traffic", batch(sequence, MiB / 2))));

    for (const sequence of sequences) {
      const [[read]] = await Promise.all([
        logs.read("traffic", { order: "oldest", after: sequence - 1, limit: 1 }),
        logs.append("refusals", batch(sequence, 10)),
      ]);
      expect([read.sequence, read.blocks.length]).toEqual([sequence, MiB / 2]);
    }
    expect(await logs.read("refusals", { order: "oldest", after: 0, limit: 1000 })).toHaveLength(sequences.length);
    expect(residentBytesOf(folder)).toBeLessThan(24 * MiB);
  },
);
