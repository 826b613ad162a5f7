import { isDeepStrictEqual } from "node:util";
import type { AgentView } from "../../proto/agent/port.ts";
import { type AgentSpec, DEFAULT_LIMITS } from "../../proto/agent/spec.ts";
import type { Ask } from "../../proto/api/approvals.ts";
import type { CallerSpec } from "../../proto/config/caller.ts";
import type { Documents } from "../../proto/config/documents.ts";
import { PcxError } from "../../proto/failure.ts";
import { Effect } from "../../proto/module/declaration.ts";
import { dropRequest, requestApproval } from "../core/approvals/requests.ts";
import { type Actor, mayUse, requireRight } from "../core/auth/principal.ts";
import type { Store } from "../core/store/store.ts";
import type { Transaction } from "../core/store/transaction.ts";
import { ownedByFile } from "../core/store/transaction.ts";
import { endApprovals, existingAgent, putAgent, subjectOf, viewOfAgent } from "./documents.ts";
import { exceeds, spelledOut } from "./excess.ts";
import { withPreset } from "./presets.ts";
import { targetsOf } from "./principal.ts";

export const MAX_AGENTS = 2000;

/** Reads and changes agents' definitions. Each operation needs a right that names the agent. */
export class AgentDefinitions {
  readonly #store: Store;

  constructor(store: Store) {
    this.#store = store;
  }

  async list(actor: Actor): Promise<AgentView[]> {
    await this.#catchUp();
    const documents = this.#store.documents.list("agent", actor.workspace);
    return documents
      .filter(({ name }) => mayUse(actor, "agents", name))
      .map((document) => ({ ...viewOfAgent(this.#store.documents, document), definition: undefined }));
  }

  async get(actor: Actor, name: string): Promise<AgentView> {
    requireRight(actor, "agents", name);
    await this.#catchUp();
    const { documents } = this.#store;
    return viewOfAgent(documents, existingAgent(documents, { workspace: actor.workspace, name }));
  }

  /** The approved definition of an agent that the actor may start. */
  async inForce(actor: Actor, name: string): Promise<AgentSpec> {
    const { definition, approval } = await this.get(actor, name);
    if (definition) return definition;
    const advice = approval
      ? `it waits for a person, who can say \`pcx approve ${approval}\``
      : "put it again to ask anew";
    throw new PcxError("denied", `denied: agent ${name} is not approved; ${advice}`);
  }

  async put(actor: Actor, name: string, given: AgentSpec): Promise<AgentView> {
    const { workspace } = actor;
    const named = { workspace, name };
    const spec = withPreset(given);
    await this.#change(actor, "put", name, (transaction) => {
      const { documents } = transaction;
      const stored = documents.get("agent", workspace, name);
      if (isDeepStrictEqual(stored?.active, spec)) return dropRequest(transaction, subjectOf(named));
      if (stored?.owner === "file") throw ownedByFile(`agent ${name}`);
      if (!stored && documents.list("agent", workspace).length >= MAX_AGENTS)
        throw new PcxError("too_large", `workspace ${workspace} has ${MAX_AGENTS} agents; delete one first`);
      if (!exceeds(spec, targetsOf(documents, workspace, spec.model), makerOf(actor, documents)))
        return putAgent(transaction, named, spec, "api");
      transaction.put("agent", [workspace, name], { ...named, owner: "api", active: stored?.active });
      requestApproval(transaction, { ...subjectOf(named), asks: asksOf(spec), detail: spec }, actor.author);
    });
    return this.get(actor, name);
  }

  remove(actor: Actor, name: string): Promise<void> {
    const named = { workspace: actor.workspace, name };
    return this.#change(actor, "delete", name, (transaction) => {
      if (existingAgent(transaction.documents, named).owner === "file") throw ownedByFile(`agent ${name}`);
      transaction.remove("agent", named.workspace, name);
      endApprovals(transaction, named);
    });
  }

  async #change(actor: Actor, verb: string, name: string, edit: (transaction: Transaction) => void): Promise<void> {
    requireRight(actor, "agents", name);
    const { kind, name: sender } = actor.principal.sender;
    const reason = `${verb} agent ${name}${kind === "caller" ? "" : `, through ${kind} ${sender}`}`;
    return this.#store.change({ author: actor.author, reason }, edit);
  }

  /** So that what another host has just acknowledged is seen here too. */
  #catchUp(): Promise<void> {
    return this.#store.replica.catchUp().catch(() => {});
  }
}

/** An agent that makes another is also held to its own `confirm`. */
function makerOf({ workspace, principal: { sender, rights } }: Actor, documents: Documents): CallerSpec {
  if (sender.kind !== "agent") return rights;
  const own = documents.get("agent", workspace, sender.name)?.active;
  return { ...rights, confirm: own ? own.confirm : ["*"] };
}

function asksOf(spec: AgentSpec): Ask[] {
  const each = (words: string, items: readonly string[] = []): string[] => items.map((item) => `${words} ${item}`);
  const connections = spec.connections
    ?.map(spelledOut)
    .map(({ name, allow }) => (allow ? `${name}, for ${allow.join(" or ") || "nothing"}` : name));
  const confirmed = spec.connections
    ?.map(spelledOut)
    .flatMap(({ name, confirm = [] }) =>
      confirm.map((rule) => `${typeof rule === "string" ? rule : rule.rule} on the connection ${name}`),
    );
  const { steps, tokens, time } = { ...DEFAULT_LIMITS, ...spec.limits };
  const outside = [...each("use the connection", connections), ...each("reach the host", spec.hosts)];
  return [
    `ask the model ${spec.model}, for up to ${steps} steps, ${tokens} tokens and ${time} a turn`,
    ...each("call", spec.tools),
    ...each("wait for a person's yes before each call of", spec.confirm),
    ...each("wait for a person's yes before each", confirmed),
    ...outside,
    ...(spec.models ? [`use only these models on its connections: ${spec.models.join(", ") || "none"}`] : []),
    ...each("never reach the host", spec.denyHosts),
    ...each("see the directory", spec.dirs),
    ...each("start and edit the workflow", spec.workflows),
    ...each("start and edit the agent", spec.agents),
    ...each("follow the skill", spec.skills),
    ...each("follow these instructions:", spec.instructions ? [spec.instructions] : []),
  ].map((text) => (outside.includes(text) ? { text, effect: Effect.EXTERNAL } : { text }));
}
