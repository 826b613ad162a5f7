import { type QueryKey, type UseQueryResult, useQuery } from "@tanstack/react-query";
import { SECOND } from "../../proto/units.ts";
import { cache } from "./hooks.ts";

/** Less than a load balancer lets a request stay silent. */
export const WAIT = "25s";
const PAUSE_AFTER_ERROR_MS = 3 * SECOND;

/** For a read that the server holds until there is more than is `known`. Leaving the page ends it. */
export function useFollow<T>(
  key: QueryKey,
  read: (known: T | undefined, signal: AbortSignal) => Promise<T>,
  pauseMs: (known: T) => number,
): UseQueryResult<T> {
  return useQuery({
    queryKey: key,
    queryFn: ({ signal }) => read(cache.getQueryData<T>(key), signal),
    refetchInterval: ({ state: { data, error } }) => (data && !error ? pauseMs(data) : PAUSE_AFTER_ERROR_MS),
  });
}
