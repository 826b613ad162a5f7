/** Modules' code in the blob store. A test, a refusal or a version that is replaced leaves some that nothing needs. */

import { isDeepStrictEqual } from "node:util";
import { decodeJson, encodeJson } from "../../../mesh/format.ts";
import type { Mesh } from "../../../mesh/mesh.ts";
import { hashOf } from "../../../mesh/rules.ts";
import { everyValue } from "../../../mesh/state-pages.ts";
import { lazy } from "../../../platform/descriptors.ts";
import { HOUR } from "../../../proto/units.ts";
import { deleteNotedBlob } from "../store/noted-blobs.ts";
import type { Store } from "../store/store.ts";

const loadPackages = lazy(() => import("../../../files/module-package.ts"));

/** A blob is stored before the commit that names it, and this is far longer than an install takes. */
const UNUSED_AFTER_MS = 2 * HOUR;

export async function keepBlob({ state, blobs }: Mesh, bytes: Uint8Array): Promise<string> {
  await state.put("installed", hashOf(bytes), encodeJson(Date.now()));
  return blobs.put(bytes);
}

/**
 * The first of the stored packages that holds the same files as `packed`, or else `packed`. gzip's output differs
 * between versions of Node, so a new hash does not mean that a module has changed.
 */
export async function preferStored(
  { blobs }: Mesh,
  packed: Uint8Array,
  hashes: readonly string[],
): Promise<Uint8Array> {
  for (const hash of hashes) {
    if (hash === hashOf(packed)) break;
    const { readPackage } = await loadPackages();
    // A stored package that is lost or damaged must not keep a new one from taking its place.
    const stored = await blobs.get(hash).catch(() => undefined);
    if (stored && isDeepStrictEqual(await readPackage(stored), await readPackage(packed))) return stored;
  }
  return packed;
}

export async function sweepBlobs(mesh: Mesh, { replica, documents }: Store, now = Date.now()): Promise<void> {
  await replica.catchUp();
  // A store with blobs and no commit is being restored.
  if (replica.sequence === 0) return;
  const needed = new Set([
    ...documents.list("module").flatMap((module) => [module.package, module.openapi?.blob]),
    ...documents.list("waiting-workflow").map(({ blob }) => blob),
    ...documents
      .list("module-version")
      .flatMap(({ source, trial }) => [source.custom, trial, ...source.dependencies.map(({ blob }) => blob)]),
  ]);
  for await (const note of everyValue(mesh.state, "installed", { limit: 1000 })) {
    const isUnused = !needed.has(note.key) && now - decodeJson<number>(note.value) >= UNUSED_AFTER_MS;
    if (isUnused) await deleteNotedBlob(mesh, "installed", note);
  }
}
