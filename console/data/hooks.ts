import {
  onlineManager,
  QueryClient,
  type QueryKey,
  type UseMutationResult,
  type UseQueryResult,
  useMutation,
  useQuery,
} from "@tanstack/react-query";
import { useCallback, useRef } from "react";
import { useSearchParams } from "react-router";
import { hasCode, PcxError } from "../../proto/failure.ts";
import { SECOND } from "../../proto/units.ts";

export const queryClient = new QueryClient({
  defaultOptions: {
    // A refusal is shown at once. Only a read that a lost connection cut short is sent again.
    queries: { retry: () => !onlineManager.isOnline(), retryDelay: 0 },
    // A change is never queued while offline, and its input, which may be a secret, is not cached.
    mutations: { networkMode: "always", gcTime: 0 },
  },
});

export interface ReadOptions {
  /** How often it is read again while the tab is in view. Default: 10 s. */
  readonly everyMs?: number | false;
  readonly enabled?: boolean;
}

/** Reads from the API and keeps it fresh. `key` holds all that `read` depends on. */
export function useRead<T>(key: QueryKey, read: () => Promise<T>, options: ReadOptions = {}): UseQueryResult<T> {
  const { everyMs = 10 * SECOND, enabled } = options;
  return useQuery({ queryKey: key, queryFn: read, refetchInterval: everyMs, enabled });
}

function explainLostReply(error: unknown): never {
  if (!hasCode(error, "unavailable") || onlineManager.isOnline()) throw error;
  const detail = "No reply came from pcx, so this may or may not have been done. Check before you try again.";
  throw new PcxError("outcome_unknown", detail, { cause: error });
}

/** Makes a change, and then refetches all that the page shows. `mutate` does nothing while a change is in flight. */
export function useAction<Input = void, Reply = unknown>(
  act: (input: Input) => Promise<Reply>,
): UseMutationResult<Reply, Error, Input> {
  // `isPending` turns true only at the next render, which a second key press can beat.
  const inFlight = useRef(false);
  const mutation = useMutation({
    mutationFn: (input: Input) => act(input).catch(explainLostReply),
    onSettled() {
      inFlight.current = false;
      void queryClient.invalidateQueries();
    },
  });
  const { mutate } = mutation;
  const mutateOnce = useCallback<typeof mutate>(
    (...args) => {
      if (inFlight.current) return;
      inFlight.current = true;
      mutate(...args);
    },
    [mutate],
  );
  return { ...mutation, mutate: mutateOnce };
}

/** Shorter than a load balancer's usual idle timeout. */
export const LONG_POLL_WAIT = "25s";
const PAUSE_AFTER_ERROR_MS = 3 * SECOND;

/** Long-polls: the server holds each read until it has something newer than `known`. Leaving the page aborts it. */
export function useLongPoll<T>(
  key: QueryKey,
  read: (known: T | undefined, signal: AbortSignal) => Promise<T>,
  pauseMs: (known: T) => number,
): UseQueryResult<T> {
  return useQuery({
    queryKey: key,
    queryFn: ({ signal }) => read(queryClient.getQueryData<T>(key), signal),
    refetchInterval: ({ state: { data, error } }) => (data && !error ? pauseMs(data) : PAUSE_AFTER_ERROR_MS),
  });
}

export type Params = Readonly<Record<string, string | undefined>>;

export function searchOf(params: Params): URLSearchParams {
  return new URLSearchParams(Object.entries(params).filter(([, value]) => value) as [string, string][]);
}

/** The URL's query, where every filter lives. A change merges into it, and goes back to the first page. */
export function useFilters(): [Params, (change: Params) => void] {
  const [search, setSearch] = useSearchParams();
  const change = (changed: Params): void => {
    const merged: Params = {
      ...Object.fromEntries(new URLSearchParams(location.search)),
      cursor: undefined,
      ...changed,
    };
    setSearch(searchOf(merged), { preventScrollReset: changed.cursor === undefined });
  };
  return [Object.fromEntries(search), change];
}
