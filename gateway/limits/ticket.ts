import type { Fault } from "../http/fault.ts";
import type { Limiter, Waiter } from "./limiter.ts";

export interface TicketHolder {
  onAdmitted(waitedMs: number): void;
  fail(fault: Fault): void;
}

/**
 * One request's way through its limiters. It enters all of them or none, so that waiting for a slow connection never
 * holds a place that the same caller's other requests need.
 */
export class Ticket implements Waiter {
  readonly #limiters: readonly Limiter[];
  readonly #holder: TicketHolder;
  #waitingSince: number | undefined;
  #waitingAt: Limiter | undefined;
  #timeout: NodeJS.Timeout | undefined;
  #entered = false;

  constructor(limiters: readonly Limiter[], holder: TicketHolder) {
    this.#limiters = limiters;
    this.#holder = holder;
  }

  /** Admits the request now, queues it, or fails it. */
  acquire(): void {
    this.onTurn();
  }

  onTurn(firstAt?: Limiter): void {
    this.#stopWaiting();
    // A newcomer joins any queue. One that has had its turn needs only room, or two queues could pass it back and forth.
    const blocker = this.#limiters.find((limiter) => (!firstAt && limiter.hasQueue) || !limiter.hasRoom());
    const waitedMs = this.#waitingSince === undefined ? 0 : performance.now() - this.#waitingSince;
    if (blocker) {
      this.#wait(blocker, blocker.limit.queueMs - waitedMs);
      return;
    }
    for (const limiter of this.#limiters) limiter.enter();
    this.#entered = true;
    this.#holder.onAdmitted(waitedMs);
  }

  /** Gives back its places, or leaves the queue. */
  release(): void {
    this.#stopWaiting();
    if (this.#entered) for (const limiter of this.#limiters) limiter.leave();
    this.#entered = false;
  }

  #wait(limiter: Limiter, timeoutMs: number): void {
    if (timeoutMs <= 0 || !limiter.enqueue(this)) {
      this.#holder.fail(limiter.refusal());
      return;
    }
    this.#waitingSince ??= performance.now();
    this.#waitingAt = limiter;
    this.#timeout = setTimeout(() => {
      this.#stopWaiting();
      this.#holder.fail(limiter.refusal());
    }, timeoutMs);
  }

  #stopWaiting(): void {
    clearTimeout(this.#timeout);
    this.#waitingAt?.dequeue(this);
    this.#waitingAt = undefined;
  }
}
