import type * as api from "./api.ts";
import type { WorkflowSource } from "./format.ts";

/** What the host lets the workflow module do for one call, with the rights of that call's sender. */
export interface WorkflowPort {
  check(source: WorkflowSource): Promise<api.Checked>;
  add(source: WorkflowSource): Promise<api.Added>;
  list(): Promise<api.Workflow[]>;
  get(name: string, version: number | undefined): Promise<api.WorkflowDetail>;
  remove(name: string): Promise<void>;
  setPaused(name: string, paused: boolean): Promise<api.Workflow>;
  start(name: string, run: api.NewRun): Promise<api.RunSummary>;
  listRuns(query: api.RunsQuery): Promise<api.RunsPage>;
  getRun(id: string, query: api.RunQuery): Promise<api.Run>;
  cancel(id: string): Promise<void>;
  signal(id: string, signal: api.Signal): Promise<void>;
  resume(id: string, resumption: api.Resumption): Promise<void>;
}
