import { randomBytes } from "node:crypto";
import type { Mesh } from "../../../mesh/mesh.ts";
import type { Replica } from "../../../mesh/replica.ts";
import { everyValue } from "../../../mesh/state-pages.ts";
import { HOUR } from "../../../proto/units.ts";
import { concurrently } from "./concurrently.ts";

/** A secret is stored before the commit that names it, and this is far longer than a commit takes. */
const ORPHAN_AFTER_MS = HOUR;

export function newSecretId(): string {
  return `sec_${Date.now().toString(36)}_${randomBytes(8).toString("hex")}`;
}

export function sealedAt(secretId: string): number {
  return Number.parseInt(secretId.split("_")[1] as string, 36);
}

export function storeSecrets(mesh: Mesh, sealed: ReadonlyMap<string, Uint8Array>): Promise<void> {
  return concurrently([...sealed], ([id, bytes]) => mesh.state.put("secrets", id, bytes));
}

export function deleteSecrets(mesh: Mesh, ids: readonly string[]): Promise<void> {
  return concurrently(ids, (id) => mesh.state.delete("secrets", id));
}

/** Deletes the secrets that a host stored, or meant to delete, just before it died. */
export async function sweepSecrets(mesh: Mesh, replica: Replica): Promise<void> {
  const old: string[] = [];
  for await (const { key } of everyValue(mesh.state, "secrets", { limit: 1000 }))
    if (Date.now() - sealedAt(key) > ORPHAN_AFTER_MS) old.push(key);
  await replica.catchUp();
  // A store with secrets and no commit is being restored.
  if (replica.sequence === 0) return;
  const named = new Set([...replica.entries("")].flatMap(([, entry]) => entry.secrets ?? []));
  await deleteSecrets(
    mesh,
    old.filter((id) => !named.has(id)),
  );
}
