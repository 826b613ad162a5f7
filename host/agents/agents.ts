import type { Context } from "../../bindings/typescript/index.ts";
import type { EventQueue } from "../../mesh/events.ts";
import type { Mesh } from "../../mesh/mesh.ts";
import { lazy } from "../../platform/descriptors.ts";
import type { AgentPort } from "../../proto/agent/port.ts";
import type { Approvals } from "../core/approvals/approvals.ts";
import type { Modules } from "../core/modules.ts";
import type { Store } from "../core/store/store.ts";
import { Confirmations } from "./confirmations.ts";
import { Conversation, type Head } from "./conversation.ts";
import { APPROVAL_KIND, onVerdict } from "./documents.ts";
import { ConversationStore } from "./records.ts";
import type { AgentServiceDeps } from "./service.ts";
import { Waiters } from "./waiters.ts";

const loadService = lazy(() => import("./service.ts"));

/** A host's named agents. What runs them is loaded on first use. */
export class Agents {
  readonly #deps: AgentServiceDeps;
  readonly #waiters: Waiters;

  constructor({ state, requests }: Mesh, store: Store, modules: Modules, approvals: Approvals, events: EventQueue) {
    const records = new ConversationStore(state);
    this.#waiters = new Waiters(requests);
    this.#deps = { store, modules, records, confirmations: new Confirmations(records, this.#waiters, events) };
    approvals.addKind(APPROVAL_KIND, onVerdict);
    approvals.addQuestions(this.#deps.confirmations);
  }

  /** For the agent, team and chief modules. */
  async port(call: Context): Promise<AgentPort> {
    const { AgentService } = await loadService();
    return new AgentService(this.#deps, call);
  }

  /** Deletes the conversations and questions that were last used before this time. */
  async sweep(before: number): Promise<void> {
    const { records, confirmations } = this.#deps;
    for await (const [, head] of records.all<Head>("head/")) {
      if (Date.parse(head.updatedAt) < before) await new Conversation(records, head).deleteIfUnusedSince(before);
    }
    await confirmations.sweep(before);
  }

  /** From now on, other hosts show this one's questions as closed. */
  close(): Promise<void> {
    return this.#waiters.close();
  }
}
