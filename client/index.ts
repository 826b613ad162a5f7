import type * as api from "../proto/api/admin.ts";
import type { Approval, ApprovalQuery, Decision } from "../proto/api/approvals.ts";
import type { CommitPage, CommitQuery, HistoryPage, HistoryQuery } from "../proto/api/history.ts";
import type { NotifyStatus, NotifyTest } from "../proto/api/notify.ts";
import type { PageQuery } from "../proto/api/paging.ts";
import type { SignInLink } from "../proto/api/session.ts";
import type { ModuleInfo, Tool } from "../proto/api/tools.ts";
import type { IssuerInfo } from "../proto/config/issuers.ts";
import type { BegunLogin, NewLogin } from "../proto/config/login.ts";
import type { Manifest } from "../proto/config/manifest.ts";
import type { ConnectionTest, ConnectionTestOptions } from "../proto/gateway/connection-test.ts";
import type { ExplainQuery, Explanation } from "../proto/gateway/explanation.ts";
import type { BudgetQuery, BudgetUse, UsageQuery, UsageSum } from "../proto/models/usage.ts";
import type { Activity, ActivityQuery } from "../proto/telemetry/activity.ts";
import { type AgentsClient, agentsClient } from "./agents.ts";
import { type BoardsClient, boardsClient } from "./boards.ts";
import { type ExecClient, execClient } from "./exec.ts";
import { type Modules, modulesOver } from "./modules.ts";
import { type Resource, resource } from "./resource.ts";
import { type ToolsClient, toolsClient } from "./tools.ts";
import { type ClientOptions, createTransport } from "./transport.ts";
import { type RunsClient, runsClient, type WorkflowsClient, workflowsClient } from "./workflows.ts";

export type {
  Applied,
  AuditEntry,
  AuditPage,
  AuditQuery,
  BackupSummary,
  Ca,
  Caller,
  CallerPatch,
  Connection,
  ConnectionPatch,
  IssuedToken,
  LogPage,
  LogQuery,
  LogRecord,
  NewCaller,
  NewConnection,
  RestoreSummary,
  Rotation,
  SecretInfo,
  Status,
  TokenInfo,
  Workspace,
} from "../proto/api/admin.ts";
export type { Installed, Review, Tested } from "../proto/api/custom-modules.ts";
export { type FailureCode, PcxError } from "../proto/failure.ts";
export { Decimal, parseJson, stringifyJson } from "../proto/json.ts";
export type { Run, RunOutline, RunStep, RunSummary, Workflow, WorkflowDetail } from "../proto/workflow/api.ts";
export type {
  Approval,
  BudgetUse,
  ClientOptions,
  ConnectionTest,
  Explanation,
  ModuleInfo,
  NotifyStatus,
  NotifyTest,
  Tool,
  UsageQuery,
  UsageSum,
};

/** The HTTP API. Every method fails with a `PcxError`. */
export interface Client {
  readonly connections: Resource<api.Connection, api.NewConnection, api.ConnectionPatch> & {
    test(name: string, query?: ConnectionTestOptions): Promise<ConnectionTest>;
    /** All that has been given the connection, or sends on it. */
    users(name: string): Promise<api.ConnectionUser[]>;
    /** Gives the URL at which a person logs the connection in to its API. */
    beginLogin(name: string, login: NewLogin): Promise<BegunLogin>;
    /** `url` is where their browser was sent back to. */
    finishLogin(name: string, url: string): Promise<api.Connection>;
    logout(name: string): Promise<void>;
  };
  readonly callers: Resource<api.Caller, api.NewCaller, api.CallerPatch>;
  readonly tokens: {
    list(filter?: PageQuery & { caller?: string }): Promise<api.TokenInfo[]>;
    create(token: api.NewToken): Promise<api.IssuedToken>;
    revoke(id: string): Promise<api.TokenInfo>;
  };
  readonly issuers: { list(): Promise<IssuerInfo[]> };
  readonly templates: { list(): Promise<{ name: string }[]> };
  /** The audit log, newest first. */
  readonly commits: {
    list(query?: HistoryQuery): Promise<HistoryPage>;
    get(sequence: number, query?: CommitQuery): Promise<CommitPage>;
  };
  readonly secrets: {
    list(): Promise<api.SecretInfo[]>;
    set(connection: string, value: string): Promise<void>;
  };
  /** The certificate authority of intercepted tunnels. */
  readonly ca: {
    get(): Promise<api.Ca>;
    describe(): Promise<api.CaInfo>;
    rotate(): Promise<api.Ca>;
    retire(): Promise<api.Ca>;
  };
  readonly workspaces: {
    list(): Promise<api.Workspace[]>;
    create(name: string): Promise<api.Workspace>;
    delete(name: string): Promise<void>;
  };
  readonly tools: ToolsClient;
  readonly modules: Modules;
  readonly workflows: WorkflowsClient;
  readonly runs: RunsClient;
  readonly agents: AgentsClient;
  readonly boards: BoardsClient;
  readonly exec: ExecClient;
  readonly approvals: {
    list(query?: ApprovalQuery): Promise<Approval[]>;
    get(id: string): Promise<Approval>;
    approve(id: string, decision?: Decision): Promise<Approval>;
    reject(id: string, decision?: Decision): Promise<Approval>;
    withdraw(id: string, decision?: Decision): Promise<Approval>;
  };
  /** The `notify` rules of pcx.yaml. */
  readonly notify: { list(): Promise<NotifyStatus[]>; test(): Promise<NotifyTest[]> };
  /** Those who have signed in through the OpenID Connect provider. */
  readonly people: { forget(name: string): Promise<void> };
  readonly session: {
    /** Signs the token's person in to the console, once. */
    link(): Promise<SignInLink>;
    /** Ends all of that person's sessions and links. */
    endAll(): Promise<void>;
  };
  whoami(): Promise<api.Identity>;
  apply(manifest: Manifest, options?: { dry?: boolean }): Promise<api.Applied>;
  explain(query: Partial<ExplainQuery> & Pick<ExplainQuery, "url">): Promise<Explanation>;
  logs(query?: api.LogQuery): Promise<api.LogPage>;
  audit(query?: api.AuditQuery): Promise<api.AuditPage>;
  usage(query?: UsageQuery): Promise<UsageSum[]>;
  budgets(query?: BudgetQuery): Promise<BudgetUse[]>;
  activity(query?: ActivityQuery): Promise<Activity>;
  status(): Promise<api.Status>;
  /** The bytes of a backup file. The stream fails if the host cannot finish it. */
  backup(options?: { logs?: boolean }): Promise<ReadableStream<Uint8Array>>;
  restore(backup: Blob): Promise<api.RestoreSummary>;
  rotateKey(): Promise<api.Rotation>;
}

const piece = encodeURIComponent;

export function createClient(options: ClientOptions): Client {
  const transport = createTransport(options);
  const { send, list } = transport;
  return {
    connections: {
      ...resource(transport, "/connections"),
      test: (name, body = {}) => send("POST", `/connections/${piece(name)}/test`, { body }),
      users: (name) => list(`/connections/${piece(name)}/users`),
      beginLogin: (name, body) => send("POST", `/connections/${piece(name)}/login`, { body }),
      finishLogin: (name, url) => send("PUT", `/connections/${piece(name)}/login`, { body: { url } }),
      logout: (name) => send("DELETE", `/connections/${piece(name)}/login`),
    },
    callers: resource(transport, "/callers"),
    tokens: {
      list: (query) => list("/tokens", query),
      create: (body) => send("POST", "/tokens", { body }),
      revoke: (id) => send("POST", `/tokens/${piece(id)}/revoke`),
    },
    issuers: { list: () => list("/issuers") },
    templates: { list: () => list("/templates") },
    commits: {
      list: (query) => send("GET", "/commits", { query }),
      get: (sequence, query) => send("GET", `/commits/${sequence}`, { query }),
    },
    secrets: {
      list: () => list("/secrets"),
      set: (connection, value) => send("PUT", `/connections/${piece(connection)}/secret`, { body: { value } }),
    },
    ca: {
      get: () => send("GET", "/ca"),
      describe: () => send("GET", "/ca/info"),
      rotate: () => send("POST", "/ca/rotate"),
      retire: () => send("POST", "/ca/retire"),
    },
    workspaces: {
      list: () => list("/workspaces"),
      create: (name) => send("POST", "/workspaces", { body: { name } }),
      delete: (name) => send("DELETE", `/workspaces/${piece(name)}`),
    },
    tools: toolsClient(transport),
    modules: modulesOver(transport),
    workflows: workflowsClient(transport),
    runs: runsClient(transport),
    agents: agentsClient(transport),
    boards: boardsClient(transport),
    exec: execClient(transport),
    approvals: {
      list: (query) => list("/approvals", query),
      get: (id) => send("GET", `/approvals/${piece(id)}`),
      approve: (id, body) => send("POST", `/approvals/${piece(id)}/approve`, { body }),
      reject: (id, body) => send("POST", `/approvals/${piece(id)}/reject`, { body }),
      withdraw: (id, body) => send("POST", `/approvals/${piece(id)}/withdraw`, { body }),
    },
    notify: {
      list: () => list("/notify"),
      test: async () => (await send<{ items: NotifyTest[] }>("POST", "/notify/test")).items,
    },
    people: { forget: (name) => send("DELETE", `/people/${piece(name)}`) },
    session: { link: () => send("POST", "/session/links"), endAll: () => send("DELETE", "/sessions") },
    whoami: () => send("GET", "/whoami"),
    apply: (body, query) => send("POST", "/apply", { body, query }),
    explain: (body) => send("POST", "/explain", { body }),
    logs: (query) => send("GET", "/logs", { query }),
    audit: (query) => send("GET", "/audit", { query }),
    usage: (query) => list("/usage", query),
    budgets: (query) => list("/budgets", query),
    activity: (query) => send("GET", "/activity", { query }),
    status: () => send("GET", "/status"),
    backup: (query) => transport.download("/backup", query),
    restore: (body) => send("POST", "/restore", { body }),
    rotateKey: () => send("POST", "/key/rotate"),
  };
}
