import { randomBytes } from "node:crypto";
import { expect, test } from "vitest";
import { KiB, MiB } from "../proto/units.ts";
import { testLimits, text } from "../testkit/limits.ts";
import { startEmbeddedMesh } from "../testkit/mesh.ts";
import { Intake } from "./outbox/intake.ts";

/** With its line break. */
function logRecordOf(bytes: number): void {
  const intake = new Intake();
  intake.add({ a: text(bytes - 9) });
  if (intake.lost > 0) throw new Error("counted as lost");
}

testLimits([["a log record's bytes", 448 * KiB, logRecordOf, "counted as lost"]]);

test("a blob of over 256 MB is refused, and a smaller one is stored", async () => {
  const { blobs } = await startEmbeddedMesh();
  await expect(blobs.put(Buffer.alloc(256 * MiB + 1))).rejects.toMatchObject({ code: "too_large" });
  expect([await blobs.put(Buffer.alloc(MiB))]).toEqual(await blobs.list());
});

test("while the disk is slow, 16 MB of a log wait, and later records are counted as lost", () => {
  const intake = new Intake();
  const record = { noise: randomBytes(300 * KiB).toString("base64") };
  for (let added = 0; added < 100 && intake.lost === 0; added++) intake.add(record);
  const bytes = intake.take().reduce((sum, { blocks }) => sum + blocks.length, 0);
  expect(Math.floor(bytes / MiB)).toBe(16);
  intake.add(record);
  expect(intake.lost).toBe(1);
});
