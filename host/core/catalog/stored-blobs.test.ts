import { gunzipSync, gzipSync } from "node:zlib";
import { expect, test } from "vitest";
import { packFolder } from "../../../files/module-package.ts";
import { hashOf } from "../../../mesh/rules.ts";
import { Documents } from "../../../proto/config/documents.ts";
import { DAY } from "../../../proto/units.ts";
import { startEmbeddedMesh } from "../../../testkit/mesh.ts";
import { folderWith } from "../../../testkit/module-calls.ts";
import { storePackages } from "./declare.ts";
import { keepBlob, preferStored, sweepBlobs } from "./stored-blobs.ts";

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

test("the package of a module in the file is deleted once another has replaced it", async () => {
  const mesh = await startEmbeddedMesh();
  const [old, current] = await Promise.all(["1", "2"].map((text) => packFolder(folderWith({ "module.js": text }))));
  for (const packed of [old, current])
    await storePackages({ modules: { a: { package: Buffer.from(packed).toString("base64") } } }, mesh);
  const entries = (prefix) =>
    prefix === "module/" ? [["module/default/a", { value: { package: hashOf(current) } }]] : [];
  const store = { replica: { sequence: 1, catchUp: async () => {} }, documents: new Documents({ entries }) };

  await sweepBlobs(mesh, store, Date.now() + DAY);
  expect(await mesh.blobs.list()).toEqual([hashOf(current)]);
});

test("a stored package stands in for the same files in other gzip, but not for other files, nor once it is lost", async () => {
  const mesh = await startEmbeddedMesh();
  const [same, changed] = await Promise.all(["1", "2"].map((text) => packFolder(folderWith({ "module.js": text }))));
  const stored = await keepBlob(mesh, gzipSync(gunzipSync(same), { level: 0 }));
  const hashFor = async (packed, hashes) => hashOf(await preferStored(mesh, packed, hashes));

  expect(stored).not.toBe(hashOf(same));
  expect(await hashFor(same, [await keepBlob(mesh, changed), stored])).toBe(stored);
  expect(await hashFor(changed, [stored])).toBe(hashOf(changed));
  expect(await hashFor(same, [hashOf("lost")])).toBe(hashOf(same));
});
