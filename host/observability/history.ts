import type { Commit, ConfigLog } from "../../mesh/mesh.ts";
import type { Difference } from "../../proto/api/admin.ts";
import type { CommitPage, CommitQuery, CommitSummary, HistoryPage, HistoryQuery } from "../../proto/api/history.ts";
import type { Documents } from "../../proto/config/documents.ts";
import { PcxError } from "../../proto/failure.ts";
import { differenceOf } from "../core/store/difference.ts";

const DEFAULT_LIMIT = 50;
const CHANGES_NAMED = 3;
/** A search that finds little hands back `next`, so that it cannot hold up the host. */
const MAX_SEARCH_MS = 200;

/** Whether the reader may see a change made in this workspace, or in none. */
export type CanSee = (workspace: string | undefined) => boolean;

function holds(text: string, wanted = ""): boolean {
  return text.toLowerCase().includes(wanted.trim().toLowerCase());
}

function changesOf({ changes }: Commit, canSee: CanSee): Difference[] {
  return changes.map(differenceOf).filter(({ workspace }) => canSee(workspace));
}

function headOf({ sequence, at, author, reason }: Commit): Omit<CommitSummary, "changes" | "total"> {
  return { sequence, at: new Date(at).toISOString(), author, reason };
}

/** The caller or connection whose history a change belongs to. */
function subjectOf({ kind, name, before, after }: Difference, documents: Documents): [kind: string, name: unknown] {
  if (kind !== "token" && kind !== "revoked-token") return [kind.replace(/^disabled-/, ""), name];
  return ["caller", (after ?? before)?.caller ?? documents.get("token", name)?.caller];
}

function isAbout(change: Difference, { caller, connection }: HistoryQuery, documents: Documents): boolean {
  if (caller === undefined && connection === undefined) return true;
  const [kind, name] = subjectOf(change, documents);
  return (
    name !== undefined && ((kind === "caller" && name === caller) || (kind === "connection" && name === connection))
  );
}

function summaryOf(
  commit: Commit,
  query: HistoryQuery,
  canSee: CanSee,
  documents: Documents,
): CommitSummary | undefined {
  const { author, search } = query;
  if (!holds(commit.author, author)) return undefined;
  const all = changesOf(commit, canSee);
  const about = all.filter((change) => isAbout(change, query, documents));
  const found = holds(commit.reason, search) ? about : about.filter(({ name }) => holds(name, search));
  const changes = found.slice(0, CHANGES_NAMED).map(({ before: _before, after: _after, ...named }) => named);
  return changes.length > 0 ? { ...headOf(commit), total: all.length, changes } : undefined;
}

export async function readHistory(
  config: ConfigLog,
  documents: Documents,
  query: HistoryQuery,
  canSee: CanSee,
): Promise<HistoryPage> {
  const { limit = DEFAULT_LIMIT, before = Infinity } = query;
  const deadline = performance.now() + MAX_SEARCH_MS;
  const items: CommitSummary[] = [];
  let last = Math.min(await config.head(), before - 1);
  // The log is read forwards only, so it is walked back in ranges that just fill the page.
  do {
    const start = Math.max(0, last - (limit - items.length));
    const range: CommitSummary[] = [];
    for (let after = start; after < last; ) {
      const commits = await config.read(after, last - after);
      range.push(...commits.flatMap((commit) => summaryOf(commit, query, canSee, documents) ?? []));
      after = commits.at(-1)?.sequence ?? last;
    }
    items.push(...range.reverse());
    last = start;
  } while (last > 0 && items.length < limit && performance.now() < deadline);
  return { items, next: last > 0 ? last + 1 : undefined };
}

export async function readCommit(
  config: ConfigLog,
  name: string,
  query: CommitQuery,
  canSee: CanSee,
): Promise<CommitPage> {
  const { after = 0, limit = DEFAULT_LIMIT, search } = query;
  const [commit] = /^[1-9]\d{0,14}$/.test(name) ? await config.read(Number(name) - 1, 1) : [];
  const all = commit ? changesOf(commit, canSee) : [];
  if (!commit || all.length === 0) throw new PcxError("not_found", `there is no commit ${name} in this workspace`);
  const found = all.filter((change) => holds(change.name, search));
  const end = after + limit;
  const next = end < found.length ? end : undefined;
  return { ...headOf(commit), total: all.length, changes: found.slice(after, end), next };
}
