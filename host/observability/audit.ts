import type { ConfigLog } from "../../mesh/mesh.ts";
import type { AuditPage, AuditQuery } from "../../proto/api/admin.ts";
import { differenceOf } from "../core/store/difference.ts";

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
