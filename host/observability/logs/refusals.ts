import type { Identity } from "../../../access/directory.ts";
import { ExecRefusal, type ExecRefusals, MAX_LISTED_REFUSALS } from "../../../proto/exec/api.ts";
import type { LogIndex } from "./log-index.ts";
import { searchLogs } from "./search.ts";

export const MAX_READ_REFUSALS = 10_000;
const MAX_PAGES = 10;

export async function endOfRefusals(index: LogIndex, workspace: string): Promise<string> {
  return (await searchLogs(index, { denied: true, limit: 1 }, workspace)).live as string;
}

/** What one token was refused. Its holder was told each of these at the time, so it learns nothing new. */
export async function refusalsOf(
  index: LogIndex,
  { caller, tokenId }: Identity,
  cursor: string,
): Promise<ExecRefusals> {
  const query = { denied: true, caller: caller.name, order: "oldest", limit: MAX_READ_REFUSALS / MAX_PAGES } as const;
  const byDetail = new Map<string, ExecRefusal>();
  let more = true;
  for (let pages = 0; more && pages < MAX_PAGES; pages++) {
    const page = await searchLogs(index, { ...query, cursor }, caller.workspace);
    ({ cursor, more } = page);
    for (const record of page.items) {
      const { detail = "", verdict, sender, path } = record;
      // What an agent or a workflow was refused, further down a call, is not about this caller's rights.
      if (record.tokenId !== tokenId || verdict !== "denied" || sender !== undefined) continue;
      const count = (byDetail.get(detail)?.count ?? 0) + 1;
      byDetail.set(detail, ExecRefusal.parse({ ...record, detail, count, path: path?.split("?")[0] }));
    }
  }
  const items = [...byDetail.values()];
  return { items: items.slice(0, MAX_LISTED_REFUSALS), more: more || items.length > MAX_LISTED_REFUSALS };
}
