import type { Stop } from "../../../mesh/mesh.ts";
import type { Fleet } from "../../../mesh/presence.ts";
import { declarationOf } from "../../../module-rpc/mcp/declaration.ts";
import type { Approval } from "../../../proto/api/approvals.ts";
import { type Documents, documentKey, type Named } from "../../../proto/config/documents.ts";
import type { Declaration, ToolDeclaration } from "../../../proto/module/declaration.ts";
import { digestOfTool, type ShownTool } from "../../../proto/module/mcp-server.ts";
import { SECOND } from "../../../proto/units.ts";
import {
  type ApprovalRequest,
  approvalInForce,
  approvalStateOf,
  dropRequest,
  requestApproval,
  type Subject,
} from "../approvals/requests.ts";
import type { Store } from "../store/store.ts";
import type { Transaction } from "../store/transaction.ts";
import type { Catalog } from "./catalog.ts";
import { effectOf } from "./mcp-config.ts";

export const TOOL_LIST = "tool-list";

const FIRST_LIST = "The first list of a server that the configuration names.";
const QUOTED_LENGTH = 300;

/** Holds each MCP server to the tools that were approved, since a model obeys what a description says. */
export class ToolLists {
  readonly close: Stop;
  readonly #store: Store;
  readonly #fleet: Fleet;
  readonly #catalog: () => Catalog;
  /** By the module's key: the version that this host last reviewed. */
  readonly #reviewed = new Map<string, string>();

  constructor(store: Store, fleet: Fleet, catalog: () => Catalog) {
    this.#store = store;
    this.#fleet = fleet;
    this.#catalog = catalog;
    const timer = setInterval(() => this.#noticeChanges(), SECOND).unref();
    const stopFollowing = store.replica.onChange((keys) => catalog().forget(keys.flatMap(moduleOfSubject)));
    this.close = () => {
      clearInterval(timer);
      stopFollowing();
    };
  }

  /** For a server on a node: asks for approval if its list has changed, and returns what may be used meanwhile. */
  async review(module: Named, declared: Declaration): Promise<Declaration> {
    await this.submit(module, declared);
    this.#reviewed.set(documentKey("module", module.workspace, module.name), declared.version);
    return this.usable(module, declared);
  }

  /** Asks for approval if the list has changed. */
  async submit(module: Named, declared: Declaration): Promise<void> {
    const request = requestFor(module, withDigests(declared));
    if (isSettled(this.#store.documents, request)) return;
    const attribution = { author: `module ${module.name}`, reason: "list its tools" };
    await this.#store.change(attribution, (change) => ask(change, request));
  }

  /** The list that is approved, for when the server has not been heard from. */
  approved({ workspace, name }: Named): Declaration | undefined {
    const approval = approvalInForce(this.#store.documents, { workspace, kind: TOOL_LIST, subject: name });
    const tools = (approval?.detail as { tools: ShownTool[] } | undefined)?.tools;
    // Format 1 kept no `rpc`.
    return tools?.every(({ rpc }) => rpc) ? declarationOf(name, undefined, tools) : undefined;
  }

  /** Without the tools that are not approved, and with the effects that the configuration gives. */
  usable({ workspace, name }: Named, declared: Declaration): Declaration {
    const { documents } = this.#store;
    const tools = withDigests(declared);
    const request = { workspace, kind: TOOL_LIST, subject: name };
    const approved = new Set(approvalInForce(documents, request)?.asks.map(({ text }) => text));
    const config = documents.get("module", workspace, name) ?? {};
    const withheld = tools.filter((tool) => !approved.has(askFor(tool))).map((tool) => tool.name);
    const { id, status } = lastRequest(documents, request) ?? {};
    const fate = status === "rejected" ? `was rejected as ${id}` : `waits for a person: \`pcx approve ${id}\``;
    return {
      ...declared,
      tools: tools
        .filter((tool) => !withheld.includes(tool.name))
        .map((tool) => ({ ...tool, effect: effectOf(config, tool.name) })),
      withheld: withheld.length > 0 ? { tools: withheld, why: `the changed tool list of ${name} ${fate}` } : undefined,
    };
  }

  /** While any node runs the reviewed version, it stands, so that nodes which differ do not ask in turn for ever. */
  #noticeChanges(): void {
    if (this.#reviewed.size === 0) return;
    const running = this.#fleet.live().flatMap(({ report }) => report.node?.modules ?? []);
    const versions = new Map<string, string[]>();
    for (const { workspace, name, version } of running) {
      const key = documentKey("module", workspace, name);
      if (version) versions.set(key, [...(versions.get(key) ?? []), version]);
    }
    for (const [key, reviewed] of this.#reviewed) {
      if (versions.get(key)?.includes(reviewed) !== false) continue;
      const [, workspace = "", name = ""] = key.split("/");
      const catalog = this.#catalog();
      this.#reviewed.delete(key);
      catalog.forget([key]);
      // So that the request is made now. Whoever next wants its tools is told of any failure.
      const entry = catalog.find(workspace, name);
      if (entry?.enabled) catalog.describe(entry).catch(() => {});
    }
  }
}

/** So that a new server of the same name inherits nothing. The audit log keeps what was decided. */
export function forgetToolList(transaction: Transaction, { workspace, name }: Named): void {
  for (const id of approvalStateOf(transaction.documents, { workspace, kind: TOOL_LIST, subject: name }).requests)
    transaction.remove("approval", workspace, id);
  transaction.remove("approval-subject", workspace, TOOL_LIST, name);
}

function moduleOfSubject(key: string): string[] {
  const [document, workspace = "", kind, name = ""] = key.split("/");
  return document === "approval-subject" && kind === TOOL_LIST ? [documentKey("module", workspace, name)] : [];
}

function withDigests({ tools }: Declaration): ToolDeclaration[] {
  return tools.map((tool) => ({ ...tool, digest: digestOfTool(tool) }));
}

function askFor({ name, digest, description }: ToolDeclaration): string {
  const words = description.replace(/\s+/g, " ");
  const rest = words.length > QUOTED_LENGTH ? `… and ${words.length - QUOTED_LENGTH} more characters` : "";
  return `offer ${name} (${digest}): ${words.slice(0, QUOTED_LENGTH)}${rest}`;
}

function requestFor({ workspace, name }: Named, tools: readonly ToolDeclaration[]): ApprovalRequest {
  return {
    workspace,
    kind: TOOL_LIST,
    subject: name,
    asks: tools.map((tool) => ({ text: askFor(tool) })),
    detail: {
      tools: tools.map(({ name, rpc, description, input, output }) => ({ name, rpc, description, input, output })),
    },
  };
}

function lastRequest(documents: Documents, subject: Subject): Approval | undefined {
  const id = approvalStateOf(documents, subject).requests.at(-1);
  return id === undefined ? undefined : documents.get("approval", subject.workspace, id);
}

function asksTheSame(approval: Approval | undefined, { asks }: ApprovalRequest): boolean {
  return JSON.stringify(approval?.asks) === JSON.stringify(asks);
}

function isSettled(documents: Documents, request: ApprovalRequest): boolean {
  const last = lastRequest(documents, request);
  if (asksTheSame(approvalInForce(documents, request), request)) return last?.status !== "pending";
  return asksTheSame(last, request) && (last?.status === "pending" || last?.status === "rejected");
}

function ask(transaction: Transaction, request: ApprovalRequest): void {
  const { documents } = transaction;
  const { workspace, subject } = request;
  const { command, mcp } = documents.get("module", workspace, subject) ?? {};
  if (isSettled(documents, request) || !(command || mcp)) return;
  if (asksTheSame(approvalInForce(documents, request), request)) {
    dropRequest(transaction, request);
    return;
  }
  const approval = requestApproval(transaction, request, `module ${subject}`);
  if (lastRequest(documents, request)) return;
  const verdict = { decidedBy: "pcx.yaml", decidedAt: approval.askedAt, comment: FIRST_LIST };
  transaction.put("approval", [workspace, approval.id], { ...approval, status: "approved", ...verdict });
  const state = { workspace, approved: approval.id, withdrawals: 0, requests: [approval.id] };
  transaction.put("approval-subject", [workspace, TOOL_LIST, subject], state);
}
