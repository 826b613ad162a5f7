import { mkdirSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { startEmbeddedMesh, startOutbox } from "../testkit/mesh.ts";
import { startPcx } from "../testkit/pcx.ts";
import { scratchFolder } from "../testkit/scratch.ts";
import { findOrphanedOutboxes } from "./orphaned-outboxes.ts";

test("an outbox is left when its folder is not in use", () => {
  const folder = scratchFolder();
  const [own, first, second] = ["", "worker-1", "worker-2"].map((name) => join(folder, name)) as [
    string,
    string,
    string,
  ];
  for (const each of [own, first, second]) mkdirSync(join(each, "outbox"), { recursive: true });
  expect(findOrphanedOutboxes(folder, [first])).toEqual([join(own, "outbox"), join(second, "outbox")]);
  expect(findOrphanedOutboxes(folder, [own])).toEqual([join(first, "outbox"), join(second, "outbox")]);
});

test("pcx up with one worker has shipped what a second left by the time that it is ready", async () => {
  const folder = scratchFolder();
  const mesh = await startEmbeddedMesh();
  await mesh.close();
  const outbox = await startOutbox({ mesh, folder: join(folder, ".pcx/up/worker-2/outbox") });
  const record = { at: new Date().toISOString(), workspace: "default", requestId: "left" };
  await outbox.addDurably("refusals", record);
  await outbox.close();
  expect(await (await startPcx({}, { folder })).records()).toEqual([record]);
});
