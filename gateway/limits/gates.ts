import { PcxError } from "../../proto/failure.ts";
import { SECOND } from "../../proto/units.ts";
import type { Bound } from "./bounds.ts";
import { Gate } from "./gate.ts";
import type { Shares } from "./shares.ts";

const MAX_GATES = 200_000;
const SWEEP_MS = 10 * SECOND;

/** The gates in use, by key. They outlive changes to the configuration, and are forgotten when at rest. */
export class Gates {
  readonly #byKey = new Map<string, Gate>();
  /** A request that waits at one gate still means to enter its others, so these stay for as long as it may wait. */
  readonly #neededUntil = new WeakMap<Gate, number>();
  readonly #sweeper = setInterval(() => this.#sweep(), SWEEP_MS).unref();
  readonly #shares: Shares;

  constructor(shares: Shares) {
    this.#shares = shares;
  }

  /** The gates that one request must pass. */
  for(bounds: readonly Bound[]): Gate[] {
    const gates = bounds.map((bound) => this.#gate(bound));
    if (gates.length > 1) {
      const until = Date.now() + Math.max(...bounds.map((bound) => bound.queueMs));
      for (const gate of gates) this.#neededUntil.set(gate, Math.max(until, this.#neededUntil.get(gate) ?? 0));
    }
    return gates;
  }

  close(): void {
    clearInterval(this.#sweeper);
  }

  #gate(bound: Bound): Gate {
    let gate = this.#byKey.get(bound.key);
    if (!gate) {
      if (this.#byKey.size >= MAX_GATES) {
        throw new PcxError(
          "overloaded",
          `this gateway is tracking ${MAX_GATES} limits at once; try again, or add gateways`,
        );
      }
      gate = new Gate(bound);
      this.#byKey.set(bound.key, gate);
    }
    const edited = gate.bound.perSecond !== bound.perSecond || gate.bound.concurrency !== bound.concurrency;
    gate.bound = bound;
    this.#shares.claim(gate, edited);
    gate.noteArrival();
    return gate;
  }

  #sweep(): void {
    const now = Date.now();
    for (const [key, gate] of this.#byKey) {
      if (gate.atRest && (this.#neededUntil.get(gate) ?? 0) < now) this.#byKey.delete(key);
    }
  }
}
