import { isDeepStrictEqual } from "node:util";
import { matchesTool } from "../../access/name-rules.ts";
import type { AgentSpec } from "../../proto/agent/spec.ts";
import type { Tool } from "../../proto/api/tools.ts";
import type { Named } from "../../proto/config/documents.ts";
import { PcxError } from "../../proto/failure.ts";
import type { JsonObject } from "../../proto/module/json.ts";
import type { Principal } from "../core/auth/principal.ts";
import type { CallChain } from "../core/calls/chain.ts";
import { listTools } from "../core/catalog/views.ts";
import type { Modules } from "../core/modules.ts";
import { agentPrincipal, connectionOf, rightsOfAgent, targetsOf } from "./principal.ts";

const runnersByPrincipal = new WeakMap<Principal, Runner>();

/** The call in which an agent runs. */
export interface ParentCall {
  readonly principal: Principal;
  /** For the agent's own calls. */
  readonly chain: CallChain;
  nextId(): string;
}

/** Sends calls as one agent. The rights come from its definition, never from what a model or tool says. */
export class Runner {
  readonly spec: AgentSpec;
  /** Spent by this agent, and by those that it started. */
  tokens = 0;
  readonly #modules: Modules;
  readonly #agent: Named;
  readonly #above: ParentCall;

  constructor(modules: Modules, name: string, spec: AgentSpec, above: ParentCall) {
    this.spec = spec;
    this.#modules = modules;
    this.#agent = { workspace: above.chain.workspace, name };
    this.#above = above;
  }

  /** The agent whose call started this one. */
  get parent(): Runner | undefined {
    return runnersByPrincipal.get(this.#above.principal);
  }

  /** Why the agent may make no more calls, if so. */
  whyRevoked(): PcxError | undefined {
    const { catalog } = this.#modules;
    const { workspace, name } = this.#agent;
    if (!catalog.find(workspace, "agent")?.enabled)
      return new PcxError("denied", "denied: module agent is switched off; an admin can turn it on");
    if (!isDeepStrictEqual(catalog.documents.get("agent", workspace, name)?.active, this.spec))
      return new PcxError("denied", `denied: agent ${name} was changed, removed or withdrawn while it ran; ask again`);
    return undefined;
  }

  needsConfirmation(tool: string): boolean {
    return matchesTool(this.spec.confirm, tool);
  }

  /** Fails if an entry of `confirm` names no tool, since a misspelt one would let its calls go unasked. */
  async tools(): Promise<Tool[]> {
    const { workspace, name } = this.#agent;
    const list = (tools: string[] | undefined): Promise<Tool[]> =>
      listTools(this.#modules.catalog, workspace, agentPrincipal(this.#agent, { tools }));
    const own = await list(this.spec.tools);
    for (const pattern of this.spec.confirm ?? []) {
      if (own.some((tool) => matchesTool([pattern], tool.name)) || (await list([pattern])).length > 0) continue;
      throw new PcxError(
        "invalid",
        `${pattern} in the confirm of agent ${name} matches no tool; \`pcx tools\` lists them`,
      );
    }
    return own;
  }

  /** `isConfirmed` says that a person has confirmed this exact call. */
  call<Reply>(tool: string, input: JsonObject, isConfirmed = false): Promise<Reply> {
    const principal = agentPrincipal(this.#agent, rightsOfAgent(this.spec), (module, { name }) => {
      const called = `${module}.${name}`;
      const isUnconfirmed = this.needsConfirmation(called) && !(isConfirmed && called === tool);
      return (
        this.whyRevoked() ??
        (isUnconfirmed ? new PcxError("denied", `denied: ${called} must be confirmed by a person`) : undefined)
      );
    });
    runnersByPrincipal.set(principal, this);
    return this.#send(principal, tool, input);
  }

  /** Its model is a right of this call alone, so none of its tools can use the provider's connection. */
  askModel<Reply>(request: JsonObject): Promise<Reply> {
    const { model } = this.spec;
    const connections = targetsOf(this.#modules.catalog.documents, this.#agent.workspace, model).map(connectionOf);
    const principal = agentPrincipal(this.#agent, { tools: ["models.chat"], connections, models: [model] }, () =>
      this.whyRevoked(),
    );
    return this.#send(principal, "models.chat", { ...request, model });
  }

  async readSkill(name: string): Promise<string> {
    const principal = agentPrincipal(this.#agent, { tools: ["skills.read"] }, () => this.whyRevoked());
    return (await this.#send<{ content: string }>(principal, "skills.read", { name })).content;
  }

  #send<Reply>(principal: Principal, tool: string, input: JsonObject): Promise<Reply> {
    const { chain, nextId } = this.#above;
    return this.#modules.calls.call(chain, { id: nextId(), principal, tool, input }) as Promise<Reply>;
  }
}
