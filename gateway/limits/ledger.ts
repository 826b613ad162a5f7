import { failureOf } from "../../proto/failure.ts";
import type { Limit } from "./limit.ts";
import type { Limiter } from "./limiter.ts";
import { LimiterRegistry } from "./registry.ts";
import type { Answer, LedgerUpdate, TokensLeft } from "./session.ts";
import { Ticket, type TicketHolder } from "./ticket.ts";

interface Entry {
  readonly limiters: readonly Limiter[];
  open: boolean;
  release(): void;
}

/** The whole fleet's requests under small limits, by gateway and id. */
export class Ledger {
  readonly #entries = new Map<string, Map<number, Entry>>();
  readonly #limiters = new LimiterRegistry({
    claim(limiter, limitEdited) {
      if (limitEdited) limiter.share = limiter.limit;
    },
  });
  readonly #onChange: (change: LedgerUpdate) => void;

  constructor(onChange: (change: LedgerUpdate) => void) {
    this.#onChange = onChange;
  }

  /** Those with a request here. */
  get gateways(): Iterable<string> {
    return this.#entries.keys();
  }

  ask(gateway: string, id: number, limits: readonly Limit[], waitedMs: number, reply: (answer: Answer) => void): void {
    let limiters: Limiter[];
    try {
      limiters = this.#limiters.for(limits.map(revive));
    } catch (error) {
      reply({ op: "refuse", id, fault: failureOf(error) });
      return;
    }
    const holder: TicketHolder = {
      onAdmitted: (totalMs) => {
        entry.open = true;
        this.#onChange({ op: "opened", gateway, id, limits });
        for (const limiter of limiters) if (limiter.limit.perSecond < Infinity) this.#onChange(tokensOf(limiter));
        reply({ op: "grant", id, waitedMs: totalMs });
      },
      fail: (fault) => {
        this.release(gateway, id);
        reply({ op: "refuse", id, fault });
      },
    };
    // Gateways take turns, so a flood at one does not keep the others' callers waiting.
    const ticket = new Ticket(limiters, holder, gateway);
    const entry: Entry = { limiters, open: false, release: () => ticket.release() };
    this.#add(gateway, id, entry);
    ticket.acquire(waitedMs);
  }

  /** Counts a request that is already open, whether or not there is room for it. */
  hold(gateway: string, id: number, limits: readonly Limit[]): void {
    const limiters = this.#trackable(limits);
    const release = (): void => {
      for (const limiter of limiters) limiter.leave();
    };
    for (const limiter of limiters) limiter.enter(0);
    this.#add(gateway, id, { limiters, open: true, release });
    this.#onChange({ op: "opened", gateway, id, limits });
  }

  release(gateway: string, id: number): void {
    const entries = this.#entries.get(gateway);
    const entry = entries?.get(id);
    if (!entries || !entry) return;
    entries.delete(id);
    if (entries.size === 0) this.#entries.delete(gateway);
    entry.release();
    if (entry.open) this.#onChange({ op: "closed", gateway, id });
  }

  releaseAll(gateway: string): void {
    for (const id of this.#entries.get(gateway)?.keys() ?? []) this.release(gateway, id);
  }

  releaseWaiting(gateway: string): void {
    for (const [id, { open }] of this.#entries.get(gateway) ?? []) if (!open) this.release(gateway, id);
  }

  /** The rates whose buckets are not full. */
  *spentTokens(): Iterable<TokensLeft> {
    for (const limiter of this.#limiters.values()) if (!limiter.isFull) yield tokensOf(limiter);
  }

  *snapshot(): Iterable<LedgerUpdate> {
    yield { op: "clear" };
    yield* this.spentTokens();
    for (const [gateway, entries] of this.#entries) {
      for (const [id, { open, limiters }] of entries)
        if (open) yield { op: "opened", gateway, id, limits: limiters.map(({ limit }) => limit) };
    }
  }

  apply(change: LedgerUpdate): void {
    if (change.op === "opened") this.hold(change.gateway, change.id, change.limits);
    else if (change.op === "closed") this.release(change.gateway, change.id);
    else if (change.op === "clear") for (const gateway of this.gateways) this.releaseAll(gateway);
    else {
      this.#trackable([change.limit])[0]?.lowerTokensTo(change.tokens);
      this.#onChange(change);
    }
  }

  close(): void {
    this.apply({ op: "clear" });
    this.#limiters.close();
  }

  #add(gateway: string, id: number, entry: Entry): void {
    this.release(gateway, id);
    this.#entries.set(gateway, (this.#entries.get(gateway) ?? new Map<number, Entry>()).set(id, entry));
  }

  /** None if the registry is full. It then refuses new requests under these limits too. */
  #trackable(limits: readonly Limit[]): Limiter[] {
    try {
      return this.#limiters.for(limits.map(revive));
    } catch {
      return [];
    }
  }
}

/** JSON turns Infinity into null. */
function revive(limit: Limit): Limit {
  return { ...limit, perSecond: limit.perSecond ?? Infinity, concurrency: limit.concurrency ?? Infinity };
}

function tokensOf({ limit, tokens }: Limiter): TokensLeft {
  return { op: "tokens", limit, tokens };
}
