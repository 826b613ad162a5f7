import type { NamesQuery } from "../proto/api/paging.ts";
import type * as api from "../proto/workflow/api.ts";
import type { WorkflowSource } from "../proto/workflow/format.ts";
import type { Transport } from "./transport.ts";

const OPEN: readonly api.Status[] = ["pending", "running", "waiting"];

export interface WorkflowsClient {
  check(source: WorkflowSource): Promise<api.Checked>;
  add(source: WorkflowSource): Promise<api.Added>;
  list(query?: NamesQuery): Promise<api.Workflow[]>;
  get(name: string, query?: api.WorkflowQuery): Promise<api.WorkflowDetail>;
  delete(name: string): Promise<void>;
  pause(name: string): Promise<api.Workflow>;
  unpause(name: string): Promise<api.Workflow>;
  /** With no secret, pcx makes one. */
  setWebhookSecret(name: string, secret?: string): Promise<api.Webhook>;
}

export interface RunsClient {
  start(workflow: string, run?: api.NewRun): Promise<api.StartedRun>;
  list(query?: api.RunsQuery): Promise<api.RunsPage>;
  get(id: string, query?: api.RunQuery): Promise<api.Run>;
  /** Resolves once the run has ended, however long that takes. */
  wait(id: string): Promise<api.Run>;
  /** Its graph with each status, and none of its values. */
  outline(id: string, query?: api.ChangesQuery & { signal?: AbortSignal }): Promise<api.RunOutline>;
  values(id: string): Promise<api.RunValues>;
  changes(id: string, query?: api.ChangesQuery): Promise<api.Changes>;
  cancel(id: string): Promise<void>;
  signal(id: string, signal: api.Signal): Promise<void>;
  resume(id: string, resumption?: api.Resumption): Promise<void>;
}

export function workflowsClient({ send, list }: Transport): WorkflowsClient {
  const one = (name: string): string => `/workflows/${encodeURIComponent(name)}`;
  return {
    check: (body) => send("POST", "/workflow-checks", { body }),
    add: (body) => send("POST", "/workflows", { body }),
    list: (query) => list("/workflows", query),
    get: (name, query) => send("GET", one(name), { query }),
    delete: (name) => send("DELETE", one(name)),
    pause: (name) => send("POST", `${one(name)}/pause`),
    unpause: (name) => send("POST", `${one(name)}/unpause`),
    setWebhookSecret: (name, secret) => send("PUT", `${one(name)}/webhook`, { body: { secret } }),
  };
}

export function runsClient({ send }: Transport): RunsClient {
  const one = (id: string): string => `/runs/${encodeURIComponent(id)}`;
  const get: RunsClient["get"] = (id, query) => send("GET", one(id), { query });
  return {
    start: (workflow, body) => send("POST", `/workflows/${encodeURIComponent(workflow)}/runs`, { body }),
    list: (query) => send("GET", "/runs", { query }),
    get,
    async wait(id) {
      for (;;) {
        const run = await get(id, { wait: "50s" });
        if (!OPEN.includes(run.status)) return run;
      }
    },
    outline: (id, { signal, ...query } = {}) => send("GET", `${one(id)}/outline`, { query, signal }),
    values: (id) => send("GET", `${one(id)}/values`),
    changes: (id, query) => send("GET", `${one(id)}/changes`, { query }),
    cancel: (id) => send("POST", `${one(id)}/cancel`),
    signal: (id, body) => send("POST", `${one(id)}/signals`, { body }),
    resume: (id, body) => send("POST", `${one(id)}/resume`, { body }),
  };
}
