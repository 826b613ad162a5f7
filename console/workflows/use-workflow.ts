import type { UseQueryResult } from "@tanstack/react-query";
import type { WorkflowDetail } from "../../client/index.ts";
import { api } from "../data/api.ts";
import { useRead } from "../data/hooks.ts";

/** With no version, the latest. */
export function useWorkflow(name: string, version?: number): UseQueryResult<WorkflowDetail> {
  return useRead(["workflow", name, version], () => api.workflows.get(name, { version }));
}
