import type { Fault } from "../fault.ts";
import type { Gate, Waiter } from "./gate.ts";

export interface PassHolder {
  onAdmitted(waitedMs: number): void;
  fail(fault: Fault): void;
}

/**
 * One request's way through its gates. It enters all of them or none, so that waiting for a slow connection never
 * holds a place that the same caller's other requests need.
 */
export class Pass implements Waiter {
  readonly #gates: readonly Gate[];
  readonly #holder: PassHolder;
  #waitingSince: number | undefined;
  #waitingAt: Gate | undefined;
  #patience: NodeJS.Timeout | undefined;
  #entered = false;

  constructor(gates: readonly Gate[], holder: PassHolder) {
    this.#gates = gates;
    this.#holder = holder;
  }

  onTurn(firstAt?: Gate): void {
    this.#stopWaiting();
    // A newcomer joins any line. One that has had its turn needs only room, or two lines could pass it back and forth.
    const blocker = this.#gates.find((gate) => (!firstAt && gate.hasLine) || !gate.hasRoom());
    const waitedMs = this.#waitingSince === undefined ? 0 : performance.now() - this.#waitingSince;
    if (blocker) {
      this.#wait(blocker, blocker.bound.queueMs - waitedMs);
      return;
    }
    for (const gate of this.#gates) gate.enter();
    this.#entered = true;
    this.#holder.onAdmitted(waitedMs);
  }

  /** Gives back its places, or leaves the line. */
  release(): void {
    this.#stopWaiting();
    if (this.#entered) for (const gate of this.#gates) gate.leave();
    this.#entered = false;
  }

  #wait(gate: Gate, patienceMs: number): void {
    if (patienceMs <= 0 || !gate.join(this)) {
      this.#holder.fail(gate.refusal());
      return;
    }
    this.#waitingSince ??= performance.now();
    this.#waitingAt = gate;
    this.#patience = setTimeout(() => {
      this.#stopWaiting();
      this.#holder.fail(gate.refusal());
    }, patienceMs);
  }

  #stopWaiting(): void {
    clearTimeout(this.#patience);
    this.#waitingAt?.quit(this);
    this.#waitingAt = undefined;
  }
}
