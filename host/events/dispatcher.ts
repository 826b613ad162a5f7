import { type EventQueue, QUEUED, TENTATIVE, workflowsHearing } from "../../mesh/events.ts";
import { decodeJson, encodeJson } from "../../mesh/format.ts";
import type { Mesh } from "../../mesh/mesh.ts";
import { approvalDecided, approvalRequested, type BuiltInEvent, dayOfEvent, eventId } from "../../proto/events.ts";
import { hasCode } from "../../proto/failure.ts";
import { DAY, MINUTE } from "../../proto/units.ts";
import type { Approvals } from "../core/approvals/approvals.ts";
import { concurrently } from "../core/store/concurrently.ts";
import type { Store } from "../core/store/store.ts";

/** How long an event is known to have been handed out. It is longer than a budget's longest period. */
export const REMEMBERED_MS = 35 * DAY;
/** Far longer than storing a fact takes. */
const TENTATIVE_FOR_MS = 10 * MINUTE;
export const PAGE = 200;
/** By day, an empty value for each event that was handed out. */
const SEEN = "seen/";
/** Events that wait to start workflows. Notices do not wait for that. */
const STARTING = "starting/";

export interface DispatcherDeps {
  readonly mesh: Mesh;
  readonly store: Store;
  readonly events: EventQueue;
  readonly approvals: Pick<Approvals, "get">;
  /** Resolves once their notices are stored. */
  notify(events: readonly BuiltInEvent[]): Promise<void>;
  /** Fails if it should be tried again. Doing it twice starts nothing twice. */
  startWorkflows(event: BuiltInEvent): Promise<void>;
}

interface Entry {
  readonly key: string;
  readonly event: BuiltInEvent;
}

/**
 * Hands queued events to notify rules and to workflows. An event leaves a queue only once what follows from it is
 * stored, so a host may die at any point. Each method does one page, and says whether more may wait.
 */
export class Dispatcher {
  readonly #deps: DispatcherDeps;
  /** By queue: where its last full page ended. */
  readonly #positions = new Map<string, string | undefined>();

  constructor(deps: DispatcherDeps) {
    this.#deps = deps;
  }

  async handOut(): Promise<boolean> {
    const { mesh, store, notify } = this.#deps;
    const page = await this.#page(QUEUED);
    if (page.length === 0) return false;
    // Whoever published these may know of a listener that this host has yet to hear of.
    await store.replica.catchUp();
    const fresh = await this.#unseen(page.map(({ event }) => event));
    await notify(fresh);
    await concurrently(fresh, async (event) => {
      if (workflowsHearing(store.documents, event).length > 0)
        await mesh.state.put("events", `${STARTING}${event.at}/${event.id}`, encodeJson(event));
      await mesh.state.put("events", seenKey(event), Buffer.of());
    });
    await concurrently(page, ({ key }) => mesh.state.delete("events", key));
    return page.length === PAGE;
  }

  async startWorkflows(): Promise<boolean> {
    const { mesh, startWorkflows } = this.#deps;
    const page = await this.#nextPage(STARTING);
    const starting = page.map(async ({ key, event }) => {
      if (!isTooOld(event)) await startWorkflows(event);
      await mesh.state.delete("events", key);
    });
    // One that cannot start yet does not stop the others.
    await Promise.allSettled(starting);
    await Promise.all(starting);
    return page.length === PAGE;
  }

  /** Finishes for processes that died while they stored a question or an answer. */
  async settleTentative(): Promise<boolean> {
    const { mesh, events } = this.#deps;
    await concurrently(await this.#nextPage(TENTATIVE), async ({ key, event }) => {
      if (await this.#hasHappened(event as BuiltInEvent<"approval.requested" | "approval.decided">))
        await events.publish(event);
      else if (Date.now() - Date.parse(event.at) < TENTATIVE_FOR_MS) return;
      await mesh.state.delete("events", key);
    });
    return false;
  }

  async forgetOld(): Promise<boolean> {
    const { state } = this.#deps.mesh;
    const [oldest] = await state.list("events", { prefix: SEEN, limit: 1 });
    const day = oldest?.key.split("/")[1];
    if (day === undefined || day >= firstRememberedDay()) return false;
    await state.clear("events", `${SEEN}${day}/`);
    return true;
  }

  /** Goes round a queue whose entries may stay, so that a page of those hides no later one. */
  async #nextPage(prefix: string): Promise<Entry[]> {
    const page = await this.#page(prefix, this.#positions.get(prefix));
    this.#positions.set(prefix, page[PAGE - 1]?.key);
    return page;
  }

  async #page(prefix: string, after?: string): Promise<Entry[]> {
    const found = await this.#deps.mesh.state.list("events", { prefix, after, limit: PAGE });
    return found.map(({ key, value }) => ({ key, event: decodeJson(value) }));
  }

  /** In their order, and each once. Of one that is too old, there is no telling. */
  async #unseen(events: readonly BuiltInEvent[]): Promise<BuiltInEvent[]> {
    const unseen = new Map(events.map((event) => [event.id, event]));
    await concurrently([...unseen.values()], async (event) => {
      if (isTooOld(event) || (await this.#deps.mesh.state.get("events", seenKey(event)))) unseen.delete(event.id);
    });
    return [...unseen.values()];
  }

  async #hasHappened(event: BuiltInEvent<"approval.requested" | "approval.decided">): Promise<boolean> {
    try {
      const approval = await this.#deps.approvals.get(event.workspace, event.payload.id);
      return [approvalRequested(approval).id, approvalDecided(approval).id].includes(event.id);
    } catch (error) {
      if (hasCode(error, "not_found")) return false;
      throw error;
    }
  }
}

function seenKey({ id }: BuiltInEvent): string {
  return `${SEEN}${dayOfEvent(id)}/${id}`;
}

function isTooOld({ id }: BuiltInEvent): boolean {
  return dayOfEvent(id) < firstRememberedDay();
}

function firstRememberedDay(): string {
  return dayOfEvent(eventId(new Date(Date.now() - REMEMBERED_MS).toISOString()));
}
