import { isDeepStrictEqual } from "node:util";
import { matchesTool } from "../../access/name-rules.ts";
import type { AgentSpec } from "../../proto/agent/spec.ts";
import type { Tool } from "../../proto/api/tools.ts";
import type { Named } from "../../proto/config/documents.ts";
import { PcxError } from "../../proto/failure.ts";
import type { JsonObject } from "../../proto/module/json.ts";
import type { Party } from "../core/auth/principal.ts";
import type { Chain } from "../core/calls/chain.ts";
import { listTools } from "../core/catalog/views.ts";
import type { Modules } from "../core/modules.ts";
import { agentParty, connectionOf, rightsOfAgent, targetsOf } from "./principal.ts";

const runnersByParty = new WeakMap<Party, Runner>();

/** The call in which an agent runs. */
export interface Above {
  readonly party: Party;
  /** For the agent's own calls. */
  readonly chain: Chain;
  nextId(): string;
}

/** Sends calls as one agent. Nothing that a model or a tool says has a way into the rights that they are sent with. */
export class Runner {
  readonly spec: AgentSpec;
  /** Spent by this agent, and by those that it started. */
  tokens = 0;
  readonly #modules: Modules;
  readonly #agent: Named;
  readonly #above: Above;

  constructor(modules: Modules, name: string, spec: AgentSpec, above: Above) {
    this.spec = spec;
    this.#modules = modules;
    this.#agent = { workspace: above.chain.workspace, name };
    this.#above = above;
  }

  /** The agent whose call started this one. */
  get parent(): Runner | undefined {
    return runnersByParty.get(this.#above.party);
  }

  /** Why it may do nothing more. */
  bar(): PcxError | undefined {
    const { catalog } = this.#modules;
    const { workspace, name } = this.#agent;
    if (!catalog.find(workspace, "agent")?.enabled)
      return new PcxError("denied", "denied: module agent is switched off; an admin can turn it on");
    if (!isDeepStrictEqual(catalog.documents.get("agent", workspace, name)?.active, this.spec))
      return new PcxError("denied", `denied: agent ${name} was changed, removed or withdrawn while it ran; ask again`);
    return undefined;
  }

  needsYes(tool: string): boolean {
    return matchesTool(this.spec.confirm, tool);
  }

  /** Fails if an entry of `confirm` names no tool, since a misspelt one would let its calls go unasked. */
  async tools(): Promise<Tool[]> {
    const { workspace, name } = this.#agent;
    const list = (tools: string[] | undefined): Promise<Tool[]> =>
      listTools(this.#modules.catalog, workspace, agentParty(this.#agent, { tools }));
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

  /** `hasYes` says that a person has agreed to this very call. */
  call<Reply>(tool: string, input: JsonObject, hasYes = false): Promise<Reply> {
    const party = agentParty(this.#agent, rightsOfAgent(this.spec), (module, { name }) => {
      const called = `${module}.${name}`;
      const lacksYes = this.needsYes(called) && !(hasYes && called === tool);
      return this.bar() ?? (lacksYes ? new PcxError("denied", `denied: ${called} needs a person's yes`) : undefined);
    });
    runnersByParty.set(party, this);
    return this.#send(party, tool, input);
  }

  /** Its model is a right of this call alone, so none of its tools can use the provider's connection. */
  askModel<Reply>(request: JsonObject): Promise<Reply> {
    const { model } = this.spec;
    const connections = targetsOf(this.#modules.catalog.documents, this.#agent.workspace, model).map(connectionOf);
    const party = agentParty(this.#agent, { tools: ["models.chat"], connections, models: [model] }, () => this.bar());
    return this.#send(party, "models.chat", { ...request, model });
  }

  async readSkill(name: string): Promise<string> {
    const party = agentParty(this.#agent, { tools: ["skills.read"] }, () => this.bar());
    return (await this.#send<{ content: string }>(party, "skills.read", { name })).content;
  }

  #send<Reply>(party: Party, tool: string, input: JsonObject): Promise<Reply> {
    const { chain, nextId } = this.#above;
    return this.#modules.calls.call(chain, { id: nextId(), party, tool, input }) as Promise<Reply>;
  }
}
