import { expect, test } from "vitest";
import { Documents } from "../../proto/documents.ts";
import { DAY } from "../../proto/units.ts";
import { startEmbeddedMesh } from "../../testkit/mesh.ts";
import { keepBlob, sweepBlobs } from "./stored-blobs.ts";

test("what an install stored is deleted once it is old and no version needs it, and no other blob is", async () => {
  const mesh = await startEmbeddedMesh();
  const [custom, trial, blob, unused] = await Promise.all([..."abcd"].map((text) => keepBlob(mesh, Buffer.from(text))));
  const foreign = await mesh.blobs.put(Buffer.from("a workflow"));
  const version = { value: { trial, source: { custom, dependencies: [{ blob }] } } };
  const entries = (prefix) => (prefix === "module-version/" ? [["module-version/default/a/1", version]] : []);
  const store = { replica: { sequence: 1, catchUp: async () => {} }, documents: new Documents({ entries }) };

  await sweepBlobs(mesh, store);
  expect(await mesh.blobs.list()).toContain(unused);
  await sweepBlobs(mesh, store, Date.now() + DAY);
  expect(await mesh.blobs.list()).toEqual([custom, trial, blob, foreign].sort());
});
