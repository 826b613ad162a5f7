import { setTimeout as sleep } from "node:timers/promises";
import type { Context } from "../../bindings/typescript/index.ts";
import { coalesce } from "../../mesh/pacing.ts";
import type * as port from "../../proto/agent/port.ts";
import { newConversationName } from "../../proto/agent/port.ts";
import { DEFAULT_LIMITS } from "../../proto/agent/spec.ts";
import { failureOf, PcxError } from "../../proto/failure.ts";
import { Effect } from "../../proto/module/declaration.ts";
import type { JsonObject } from "../../proto/module/json.ts";
import { durationMs } from "../../proto/units.ts";
import { type Actor, type Initiator, initiatorOf, isPerson, requireRight } from "../core/auth/principal.ts";
import { workflowOf } from "../core/calls/calls.ts";
import type { Modules } from "../core/modules.ts";
import type { Store } from "../core/store/store.ts";
import type { Confirmations } from "./confirmations.ts";
import { Conversation, type Head, isInitiator, type StoredEntry, statusOf } from "./conversation.ts";
import { AgentDefinitions } from "./definitions.ts";
import type { ConversationStore } from "./records.ts";
import { type ParentCall, Runner } from "./runner.ts";
import { Turn } from "./turn.ts";

export const MAX_OPEN_TURNS = 1000;
const CONVERSATIONS_IN_PAGE = 100;
/** How soon a turn hears of a stop or a change, and a watcher of a new entry. */
const POLL_MS = 250;

export interface AgentServiceDeps {
  readonly store: Store;
  readonly modules: Modules;
  readonly records: ConversationStore;
  readonly confirmations: Confirmations;
}

const turns = { open: 0 };

/** Serves one call of the agent, team or chief module. The host's own record of the call says who is asking. */
export class AgentService implements port.AgentPort {
  readonly #deps: AgentServiceDeps;
  readonly #call: Context;
  readonly #actor: Actor;
  readonly #initiator: Initiator;
  readonly #above: ParentCall;
  readonly #definitions: AgentDefinitions;

  constructor(deps: AgentServiceDeps, call: Context) {
    const {
      chain,
      call: { id, principal, tool },
      actor,
    } = deps.modules.calls.openInHost(call.id);
    let sent = 0;
    this.#deps = deps;
    this.#call = call;
    this.#actor = actor;
    this.#initiator = initiatorOf(actor);
    this.#definitions = new AgentDefinitions(deps.store);
    this.#above = {
      principal,
      nextId: () => `${id}.${++sent}`,
      chain: {
        ...chain,
        workflow: workflowOf(chain, principal),
        depth: chain.depth + 1,
        // Each tool that runs an agent is external.
        above: { tool, effect: Effect.EXTERNAL },
        signal: call.signal,
      },
    };
  }

  readonly put: port.AgentPort["put"] = (agent, spec) => this.#definitions.put(this.#actor, agent, spec);
  readonly get: port.AgentPort["get"] = (agent) => this.#definitions.get(this.#actor, agent);
  readonly list: port.AgentPort["list"] = () => this.#definitions.list(this.#actor);
  readonly remove: port.AgentPort["remove"] = (agent) => this.#definitions.remove(this.#actor, agent);

  async callAs<Reply>(agent: string, tool: string, input: JsonObject): Promise<Reply> {
    const spec = await this.#definitions.inForce(this.#actor, agent);
    return new Runner(this.#deps.modules, agent, spec, this.#above).call(tool, input);
  }

  async ask(ask: port.TurnRequest): Promise<port.TurnReply> {
    if (turns.open >= MAX_OPEN_TURNS)
      throw new PcxError("overloaded", `this host has ${MAX_OPEN_TURNS} turns under way; try again, or add hosts`);
    turns.open++;
    return this.#takeTurn(ask).finally(() => turns.open--);
  }

  async #takeTurn({
    agent,
    message,
    conversation: name = newConversationName(),
  }: port.TurnRequest): Promise<port.TurnReply> {
    const { modules, confirmations } = this.#deps;
    const spec = await this.#definitions.inForce(this.#actor, agent);
    const conversation = this.#conversation({ agent, conversation: name });
    await conversation.claim(this.#initiator);

    const time = spec.limits?.time ?? DEFAULT_LIMITS.time;
    const timeMs = durationMs(time);
    const ending = new AbortController();
    const signal = AbortSignal.any([ending.signal, this.#call.signal]);
    // A little past the turn's own timer, so that the error names the turn's bound and not one call's.
    const deadline = Math.min(this.#above.chain.deadline, Date.now() + timeMs + POLL_MS);
    const chain = { ...this.#above.chain, deadline, signal };
    const runner = new Runner(modules, agent, spec, { ...this.#above, chain });
    const late = new PcxError("timeout", `the turn reached its limit of ${time}; ask for less, or raise limits.time`);
    const timer = setTimeout(() => ending.abort(late), timeMs);
    const look = coalesce(async () => {
      const refusal = runner.whyRevoked() ?? (await conversation.hold().catch((error: unknown) => error));
      if (refusal) ending.abort(refusal);
    });
    const watch = setInterval(look, POLL_MS);
    const log = (line: string): void => this.#call.log(`${agent}: ${line}`, { conversation: name });
    try {
      log("a turn began");
      const turn = new Turn({ runner, conversation, confirmations, chain, author: this.#initiator.author, log });
      const answer = await turn.run(message);
      await conversation.release();
      return answer;
    } catch (error) {
      const failure = failureOf(signal.aborted ? signal.reason : error);
      await conversation.release(failure);
      throw new PcxError(failure.code, `${failure.detail} (agent ${agent}, conversation ${name})`);
    } finally {
      clearTimeout(timer);
      clearInterval(watch);
      ending.abort();
    }
  }

  async conversations(agent: string, after: string | undefined): ReturnType<port.AgentPort["conversations"]> {
    const mayRead = await this.#readerOf(agent);
    const prefix = `head/${this.#actor.workspace}/${agent}/`;
    const page = { prefix, after: after && prefix + after, limit: CONVERSATIONS_IN_PAGE };
    const heads = await this.#deps.records.page<Head>(page);
    const next = heads.length === page.limit ? heads.at(-1)?.conversation : undefined;
    return { items: heads.filter(mayRead).map(viewOf), next };
  }

  async read(name: port.ConversationName, after: number, waitMs: number): Promise<port.Transcript> {
    const conversation = this.#conversation(name);
    for (const until = Date.now() + waitMs; ; await sleep(POLL_MS, undefined, { signal: this.#call.signal })) {
      // The head comes first, so that a turn which is shown as ended has all its entries.
      const view = viewOf(await this.#headOf(conversation));
      const entries = (await conversation.entries(after)).map(viewOfEntry);
      if (entries.length === 0 && view.status === "running" && Date.now() < until) continue;
      const following = await conversation.entries(entries.at(-1)?.number ?? after, 1);
      return { ...view, entries, more: following.length > 0 };
    }
  }

  async stop(name: port.ConversationName): Promise<void> {
    requireRight(this.#actor, "agents", name.agent);
    const conversation = this.#conversation(name);
    await this.#headOf(conversation);
    await conversation.askToStop(this.#initiator.startedBy);
  }

  #conversation(name: port.ConversationName): Conversation {
    return new Conversation(this.#deps.records, { ...name, workspace: this.#actor.workspace });
  }

  async #headOf(conversation: Conversation): Promise<Head> {
    const { agent, conversation: name } = conversation.place;
    const mayRead = await this.#readerOf(agent);
    const head = await conversation.head();
    if (head && mayRead(head)) return head;
    throw new PcxError("not_found", `agent ${agent} has no conversation ${name}; agent.conversations lists yours`);
  }

  /** A module needs the grant. Anyone else needs the agent, and reads only their own unless they are a person. */
  async #readerOf(agent: string): Promise<(head: Head) => boolean> {
    const { catalog } = this.#deps.modules;
    const { kind, name } = this.#actor.principal.sender;
    if (kind !== "module") {
      requireRight(this.#actor, "agents", agent);
      return (head) => isPerson(this.#actor) || isInitiator(head, this.#initiator);
    }
    const entry = catalog.find(this.#actor.workspace, name);
    if (entry && (await catalog.describe(entry)).declaration.grants.conversations) return () => true;
    throw new PcxError("denied", `denied: module ${name} lacks the conversations grant; declare it, and have it given`);
  }
}

function viewOfEntry({ number, at, role, text, calls, tool, failed, approval, status }: StoredEntry): port.Entry {
  return { number, at, role, text, calls, tool, failed, approval, status };
}

function viewOf(head: Head): port.ConversationView {
  const { agent, conversation, startedBy, updatedAt, error } = head;
  return { agent, conversation, startedBy, updatedAt, status: statusOf(head), error };
}
