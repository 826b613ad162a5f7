import type { UseQueryResult } from "@tanstack/react-query";
import type { RunOutline } from "../../client/index.ts";
import { api } from "../data/api.ts";
import { useFollow, WAIT } from "../data/follow.ts";

const LEAST_PAUSE_MS = 200;
/** The host reads a run's whole journal for each outline, so a large run is asked for less often. */
const PAUSE_MS_FOR_EACH_STEP = 0.1;

/** A run's graph and statuses, live. */
export function useRun(id: string): UseQueryResult<RunOutline> {
  return useFollow<RunOutline>(
    ["run", id],
    (known, signal) => api.runs.outline(id, { after: known?.revision, wait: known && WAIT, signal }),
    ({ steps }) => steps.reduce((ms, { items }) => ms + (items?.begun ?? 1) * PAUSE_MS_FOR_EACH_STEP, LEAST_PAUSE_MS),
  );
}
