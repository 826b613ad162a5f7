import { LRUCache } from "lru-cache";
import type { EventQueue } from "../../mesh/events.ts";
import { decodeJson } from "../../mesh/format.ts";
import type { State } from "../../mesh/mesh.ts";
import type { Documents } from "../../proto/config/documents.ts";
import { type BuiltInEvent, eventId } from "../../proto/events.ts";
import type { Budget } from "../../proto/models/spec.ts";
import { type Amount, periodOf, type SpendShard, spendKeyOf } from "../../proto/models/spend.ts";
import { dollars } from "../../proto/models/usage.ts";

const PERCENT_BY_EVENT = [
  ["budget.low", 80],
  ["budget.spent", 100],
] as const;
const MAX_REMEMBERED = 10_000;

type Holder = [kind: "caller" | "connection", workspace: string, name: string];

/** Publishes `budget.low` and `budget.spent`, from the sums that the whole fleet shares. */
export class BudgetEvents {
  readonly #state: State;
  readonly #documents: Documents;
  readonly #events: EventQueue;
  /** Only spares writes: the ids are what makes each event happen once. */
  readonly #published = new LRUCache<string, true>({ max: MAX_REMEMBERED });

  constructor(state: State, documents: Documents, events: EventQueue) {
    this.#state = state;
    this.#documents = documents;
    this.#events = events;
  }

  /** Looks at the account's budgets in the periods that hold this time. An account is named as its document is. */
  async check(account: string, time: string): Promise<void> {
    const holder = account.split("/") as Holder;
    const [, workspace] = holder;
    const budgets = [this.#documents.get(...holder)?.budget ?? []].flat();
    const heard = PERCENT_BY_EVENT.filter(([name]) => budgets.length > 0 && this.#events.isHeard({ workspace, name }));
    if (heard.length === 0) return;
    const stored = await this.#state.get("usage", spendKeyOf(account));
    const periods = (stored && decodeJson<SpendShard>(stored.value).accounts[account]) ?? {};
    for (const budget of budgets) {
      const period = periodOf(time, budget.per);
      for (const [name, percent] of heard) {
        const reached = reachedOf(budget, periods[period], percent);
        const id = eventId(startOf(period), name, account, budget.per, budget.tokens ?? "", budget.usd ?? "");
        if (!reached || this.#published.has(id)) continue;
        const payload = { kind: holder[0], name: holder[2], per: budget.per, period, ...reached };
        await this.#events.publish({ id, name, workspace, at: new Date().toISOString(), payload } as BuiltInEvent);
        this.#published.set(id, true);
      }
    }
  }
}

function reachedOf(
  budget: Budget,
  amount: Amount | undefined,
  percent: number,
): { unit: string; limit: number; spent: number } | undefined {
  if (!amount) return undefined;
  const measures = [
    { unit: "usd", limit: budget.usd ?? Infinity, spent: dollars(amount[1]) },
    { unit: "tokens", limit: budget.tokens ?? Infinity, spent: amount[0] },
  ];
  return measures.find(({ limit, spent }) => spent >= dollars((limit * percent) / 100));
}

function startOf(period: string): string {
  return period + "0000-01-01T00:00:00.000Z".slice(period.length);
}
