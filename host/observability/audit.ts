import type { Change, ConfigEntry, ConfigLog } from "../../mesh/mesh.ts";
import type { AuditPage, AuditQuery, Difference } from "../../proto/api/admin.ts";

function shown(entry: ConfigEntry | null): Record<string, unknown> | null {
  if (!entry) return null;
  // A token that a person chose could be guessed from its hash.
  const { hash: _, ...rest } = entry.value as Record<string, unknown>;
  return rest;
}

export function differenceOf({ key, before, after }: Change): Difference {
  const [kind, ...name] = key.split("/") as [string, ...string[]];
  const { workspace } = ((after ?? before) as ConfigEntry).value as { workspace?: string };
  const action = before ? (after ? "update" : "delete") : "create";
  return { action, kind, name: name.at(-1) ?? "", workspace, before: shown(before), after: shown(after) };
}

/** With a workspace, only the changes made in it. */
export async function readAudit(
  config: ConfigLog,
  query: AuditQuery,
  workspace: string | undefined,
): Promise<AuditPage> {
  const { limit = 100 } = query;
  const head = await config.head();
  const after = query.after ?? Math.max(0, head - limit);
  const commits = await config.read(after, limit);
  const items = commits
    .map(({ sequence, at, author, reason, changes }) => ({
      sequence,
      at: new Date(at).toISOString(),
      author,
      reason,
      changes: changes.map(differenceOf).filter((change) => workspace === undefined || change.workspace === workspace),
    }))
    .filter(({ changes }) => changes.length > 0);
  const last = commits.at(-1)?.sequence ?? head;
  return { items, next: last < head ? last : undefined, cursor: last };
}
