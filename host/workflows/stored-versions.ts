/** Workflows' versions in the blob store. One that no workflow lists is deleted once no run can have it. */

import { decodeJson, encodeJson } from "../../mesh/format.ts";
import type { Mesh } from "../../mesh/mesh.ts";
import { hasCode } from "../../proto/failure.ts";
import { HOUR } from "../../proto/units.ts";
import { deleteNotedBlob } from "../core/store/noted-blobs.ts";
import type { Store } from "../core/store/store.ts";
import { everyUnder, History } from "./runs/history.ts";
import { VERSION_NOTES } from "./versions/library.ts";

/** Longer than the time between sweeps, in which a version can be listed, begin a run and be dropped again unseen. */
const MARGIN_MS = 2 * HOUR;

interface Note {
  readonly unlistedAt?: number | undefined;
}

/** Any older run keeps a version, not only its own: a parent that is resumed starts its children as they were. */
export async function sweepVersions(mesh: Mesh, { replica, documents }: Store, now = Date.now()): Promise<void> {
  await replica.catchUp();
  // A store with notes and no commit is being restored.
  if (replica.sequence === 0) return;
  const versions = documents.list("workflow").flatMap(({ latest, active, earlier }) => [latest, active, ...earlier]);
  const listed = new Set(versions.map((version) => version && VERSION_NOTES + version.hash));
  const unneededBefore = Math.min(now, await new History(mesh.state).earliestStart()) - MARGIN_MS;

  for await (const note of everyUnder(mesh.state, { prefix: VERSION_NOTES })) {
    const noted = decodeJson<Note>(note.value).unlistedAt;
    const unlistedAt = listed.has(note.key) ? undefined : (noted ?? now);
    try {
      if (unlistedAt !== noted)
        await mesh.state.put("runs", note.key, encodeJson({ unlistedAt } satisfies Note), note.revision);
      else if (unlistedAt !== undefined && unlistedAt < unneededBefore) await deleteNotedBlob(mesh, "runs", note);
    } catch (error) {
      // It was added again, or another host is sweeping.
      if (!hasCode(error, "conflict")) throw error;
    }
  }
}
