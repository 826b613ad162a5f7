/** The reads that several pages share. */

import type { UseQueryResult } from "@tanstack/react-query";
import type { ModuleInfo, RunOutline, WorkflowDetail } from "../../client/index.ts";
import { api } from "./api.ts";
import { LONG_POLL_WAIT, useLongPoll, useRead } from "./hooks.ts";

export function useModule(name: string): UseQueryResult<ModuleInfo> {
  return useRead(["module", name], () => api.modules.get(name));
}

/** Reads the latest version unless one is given. */
export function useWorkflow(name: string, version?: number): UseQueryResult<WorkflowDetail> {
  return useRead(["workflow", name, version], () => api.workflows.get(name, { version }));
}

const MIN_PAUSE_MS = 200;
/** The host reads a run's whole journal for each outline, so a large run is asked for less often. */
const PAUSE_PER_STEP_MS = 0.1;

/** A run's graph and statuses, live. */
export function useRun(id: string): UseQueryResult<RunOutline> {
  return useLongPoll<RunOutline>(
    ["run", id],
    (known, signal) => api.runs.outline(id, { after: known?.revision, wait: known && LONG_POLL_WAIT, signal }),
    ({ steps }) =>
      steps.reduce((ms, { items, rounds }) => ms + (items?.begun ?? rounds ?? 1) * PAUSE_PER_STEP_MS, MIN_PAUSE_MS),
  );
}

/** Where callers send requests, for the commands that the console offers to paste. */
export function useGatewayUrl(): string {
  const { data } = useRead(["status"], () => api.status(), { everyMs: false });
  const url = data?.processes.find(({ proxy }) => proxy)?.proxy?.url ?? "$PCX_GATEWAY";
  return url.replace(/\/\/(0\.0\.0\.0|\[::\])/, `//${location.hostname}`);
}
