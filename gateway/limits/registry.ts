import { PcxError } from "../../proto/failure.ts";
import { SECOND } from "../../proto/units.ts";
import type { Limit } from "./limit.ts";
import { Limiter } from "./limiter.ts";

export const MAX_LIMITERS = 200_000;
const SWEEP_MS = 10 * SECOND;

export interface ShareSource {
  /** Gives a limiter its share. Called before each request tries it. */
  claim(limiter: Limiter, limitEdited: boolean): void;
}

/** The limiters in use, by key. They outlive changes to the configuration, and are forgotten when at rest. */
export class LimiterRegistry {
  readonly #byKey = new Map<string, Limiter>();
  /** A request that waits elsewhere still means to enter its limiters, so these stay for as long as it may wait. */
  readonly #neededUntil = new WeakMap<Limiter, number>();
  readonly #sweeper = setInterval(() => this.#sweep(), SWEEP_MS).unref();
  readonly #shares: ShareSource;

  constructor(shares: ShareSource) {
    this.#shares = shares;
  }

  /** The limiters that one request must pass. */
  for(limits: readonly Limit[]): Limiter[] {
    const limiters = limits.map((limit) => this.#limiter(limit));
    if (limiters.length > 1) {
      const until = Date.now() + Math.max(...limits.map((limit) => limit.queueMs));
      for (const limiter of limiters)
        this.#neededUntil.set(limiter, Math.max(until, this.#neededUntil.get(limiter) ?? 0));
    }
    return limiters;
  }

  values(): Iterable<Limiter> {
    return this.#byKey.values();
  }

  close(): void {
    clearInterval(this.#sweeper);
  }

  #limiter(limit: Limit): Limiter {
    let limiter = this.#byKey.get(limit.key);
    if (!limiter) {
      if (this.#byKey.size >= MAX_LIMITERS) {
        throw new PcxError(
          "overloaded",
          `this gateway is tracking ${MAX_LIMITERS} limits at once; try again, or add gateways`,
        );
      }
      limiter = new Limiter(limit);
      this.#byKey.set(limit.key, limiter);
    }
    const edited = limiter.limit.perSecond !== limit.perSecond || limiter.limit.concurrency !== limit.concurrency;
    limiter.limit = limit;
    this.#shares.claim(limiter, edited);
    limiter.noteArrival();
    return limiter;
  }

  #sweep(): void {
    const now = Date.now();
    for (const [key, limiter] of this.#byKey) {
      if (limiter.atRest && (this.#neededUntil.get(limiter) ?? 0) < now) this.#byKey.delete(key);
    }
  }
}
