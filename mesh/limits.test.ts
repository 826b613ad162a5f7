import { randomBytes } from "node:crypto";
import { expect, test } from "vitest";
import { KiB, MiB } from "../proto/units.ts";
import { testLimits, text } from "../testkit/limits.ts";
import { startEmbeddedMesh } from "../testkit/mesh.ts";
import { decodeFramed } from "./format.ts";
import { RpcServer } from "./nats/rpc-server.ts";
import { Intake } from "./outbox/intake.ts";

/** With its line break. */
function logRecordOf(bytes: number): void {
  const intake = new Intake();
  intake.add({ a: text(bytes - 9) });
  if (intake.lost > 0) throw new Error("counted as lost");
}

/** Requests from one node that have announced these sizes, and sent nothing yet. */
function askAtOnce(sizes: number[]): void {
  const refusals = [];
  const connection = { publish: (_, message) => refusals.push(...[decodeFramed(message)[0].failure ?? []].flat()) };
  const server = new RpcServer(connection, { role: "host", name: "h", instance: "1" });
  const node = { role: "node", name: "n", instance: "1" };
  for (const [at, size] of sizes.entries()) server.take({ id: `${at}`, size, timeoutMs: 60_000 }, Buffer.of(), node);
  const [refusal] = refusals;
  for (const exchange of server.exchanges()) exchange.end();
  if (refusal) throw new Error(refusal.code);
}

testLimits([
  ["a log record's bytes", 448 * KiB, logRecordOf, "counted as lost"],
  ["one sender's open requests over NATS", 10_000, (n) => askAtOnce(Array(n).fill(1)), "overloaded"],
  ["their bytes", 512 * MiB, (n) => askAtOnce([...Array(15).fill(32 * MiB), n - 480 * MiB]), "overloaded"],
]);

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
