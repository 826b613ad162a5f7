import { LRUCache } from "lru-cache";
import { SECOND } from "../../proto/units.ts";

const BURST = 1000;
const INTERVAL_MS = 10;
export const MAX_HOLD_MS = SECOND;
export const MAX_HELD = 10_000;
const MAX_SENDERS = 10_000;

/** Slows the answers to a sender that is refused again and again, since a client in a loop asks as fast as it is told. */
export class RefusalPace {
  /** When each sender's refusals so far would all have been given, at the steady pace. */
  readonly #clearAt = new LRUCache<string, number>({ maxSize: MAX_SENDERS, sizeCalculation: () => 1 });
  #held = 0;

  /** Resolves when this refusal may be given. Undefined if that is now. */
  hold(sender: string, waitedMs = 0): Promise<void> | undefined {
    const now = performance.now();
    const burstEndsAt = now + BURST * INTERVAL_MS;
    const clearAt = Math.min(Math.max(this.#clearAt.get(sender) ?? 0, now) + INTERVAL_MS, burstEndsAt + MAX_HOLD_MS);
    this.#clearAt.set(sender, clearAt);
    const holdMs = clearAt - burstEndsAt - waitedMs;
    if (holdMs <= 0 || this.#held >= MAX_HELD) return undefined;
    this.#held++;
    return new Promise((resolve) => setTimeout(resolve, holdMs)).then(() => void this.#held--);
  }
}
