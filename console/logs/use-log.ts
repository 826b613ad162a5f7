import type { UseQueryResult } from "@tanstack/react-query";
import type { LogPage, LogQuery } from "../../proto/api/admin.ts";
import { SECOND } from "../../proto/units.ts";
import { api } from "../data/api.ts";
import { queryClient, useRead } from "../data/hooks.ts";

const PAGE_ROWS = 100;
const MAX_ROWS = 200;
/** The server limits the time of each search. After this many searches, the reader chooses whether to go on. */
const MAX_SEARCHES = 40;

export const WHY_UNLOGGED =
  "A request that got 401 or 407 for a missing or unknown token is only counted, and never logged. " +
  "Any other may be in another workspace, older than the log, or an allowed one that log.sample left out.";

export async function searchLog(query: LogQuery): Promise<LogPage> {
  const limit = query.limit ?? PAGE_ROWS;
  let page = await api.logs({ ...query, limit });
  for (let count = 1; page.more && page.items.length < limit && count < MAX_SEARCHES; count++) {
    const older = await api.logs({ ...query, cursor: page.cursor, limit: limit - page.items.length });
    page = { ...older, items: [...page.items, ...older.items], dropped: page.dropped + older.dropped, live: page.live };
  }
  return page;
}

/** Fetches only new records. If they do not fit, the newest page replaces all that is shown. */
async function follow(query: LogQuery, shown: LogPage): Promise<LogPage> {
  const fresh = await api.logs({ ...query, order: "oldest", cursor: shown.live, limit: PAGE_ROWS });
  const items = [...fresh.items.toReversed(), ...shown.items];
  if (items.length > (query.limit ?? MAX_ROWS) || fresh.items.length === PAGE_ROWS) return searchLog(query);
  return { ...shown, items, dropped: shown.dropped + fresh.dropped, live: fresh.cursor };
}

/** A page of the log, newest first. The first page grows as records arrive, while `isLive`. */
export function useLog(query: LogQuery, isLive: boolean): UseQueryResult<LogPage> {
  const key = ["log", query];
  async function read(): Promise<LogPage> {
    const shown = queryClient.getQueryData<LogPage>(key);
    return shown?.live ? follow(query, shown) : (shown ?? searchLog(query));
  }
  const isPaused = !isLive && queryClient.getQueryData(key) !== undefined;
  return useRead(key, read, { everyMs: query.cursor === undefined && SECOND, enabled: !isPaused });
}
