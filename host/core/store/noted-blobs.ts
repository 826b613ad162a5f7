import type { Bucket, Mesh, Versioned } from "../../../mesh/mesh.ts";
import { hasCode } from "../../../proto/failure.ts";

/**
 * Deletes a blob and the note that it is swept by, whose key ends in its hash. Whoever stores a blob writes its note
 * first. So one who comes after the note is gone stores the blob again, and one who came before has changed the note.
 */
export async function deleteNotedBlob({ state, blobs }: Mesh, bucket: Bucket, note: Versioned): Promise<void> {
  const hash = note.key.split("/").at(-1) as string;
  const bytes = await blobs.get(hash);
  await blobs.delete(hash);
  try {
    await state.delete(bucket, note.key, note.revision);
  } catch (error) {
    // With no note left, it was another host that swept it.
    const isSwept = hasCode(error, "conflict") && !(await state.get(bucket, note.key));
    if (bytes && !isSwept) await blobs.put(bytes);
    if (!hasCode(error, "conflict")) throw error;
  }
}
