import type { Fault } from "../http/fault.ts";
import type { Limiter, PermitListener, Waiter } from "./limiter.ts";

export interface TicketHolder {
  onAdmitted(waitedMs: number): void;
  fail(fault: Fault): void;
}

/**
 * One request's way through its limiters. It enters all of them or none, so that waiting for a slow connection never
 * holds a place that the same caller's other requests need. For its small limits, it needs the coordinator's permit.
 */
export class Ticket implements Waiter, PermitListener {
  readonly #limiters: readonly Limiter[];
  readonly #holder: TicketHolder;
  #group: string;
  #returnPermit: (() => void) | undefined;
  #granted = false;
  #waitingSince: number | undefined;
  #waitingAt: Limiter | undefined;
  #timeout: NodeJS.Timeout | undefined;
  #entered = false;

  /** In a queue, tickets of different groups take turns. */
  constructor(limiters: readonly Limiter[], holder: TicketHolder, group = "") {
    this.#group = group;
    this.#limiters = limiters;
    this.#holder = holder;
  }

  /** Admits the request, now or after a wait, or fails it. `waitedMs` is how long it has waited elsewhere. */
  acquire(waitedMs = 0): void {
    if (waitedMs > 0) this.#waitingSince = performance.now() - waitedMs;
    this.#tryToEnter(false);
  }

  /** Gives back its places, or leaves the queue. */
  release(): void {
    this.#stopWaiting();
    if (this.#entered) for (const limiter of this.#limiters) limiter.leave();
    this.#entered = false;
    this.#returnPermit?.();
    this.#returnPermit = undefined;
  }

  onTurn(): void {
    this.#tryToEnter(true);
  }

  onGranted(waitedMs: number): void {
    this.#granted = true;
    // Others may be waiting for this permit, so it does not go to the back of a large limit's queue.
    this.#group = "granted";
    if (waitedMs > 0) this.#waitingSince ??= performance.now() - waitedMs;
    this.#tryToEnter(true);
  }

  onRefused(fault: Fault): void {
    this.release();
    this.#holder.fail(fault);
  }

  onCutOff(): void {
    // The wait for a coordinator that could not be reached is not held against the request.
    this.#waitingSince = undefined;
    this.#tryToEnter(false);
  }

  #tryToEnter(hadTurn: boolean): void {
    this.#stopWaiting();
    const permits = this.#limiters.find((limiter) => limiter.permits)?.permits;
    const coordinated = this.#granted || permits?.available;
    // A newcomer joins any queue. One that has had its turn needs only room, or two queues could pass it back and forth.
    const blocker = this.#limiters.find(
      (limiter) => !(coordinated && limiter.permits) && ((!hadTurn && limiter.hasQueue) || !limiter.hasRoom()),
    );
    const waitedMs = this.#waitingSince === undefined ? 0 : performance.now() - this.#waitingSince;
    if (blocker) {
      this.#wait(blocker, blocker.limit.queueMs - waitedMs);
      return;
    }
    if (permits && !this.#granted) {
      const small = this.#limiters.filter((limiter) => limiter.permits);
      this.#returnPermit = coordinated ? permits.ask(small, waitedMs, this) : permits.report(small);
      if (coordinated) return;
    }
    for (const limiter of this.#limiters) limiter.enter();
    this.#entered = true;
    this.#holder.onAdmitted(waitedMs);
  }

  #wait(limiter: Limiter, timeoutMs: number): void {
    if (timeoutMs <= 0 || !limiter.enqueue(this, this.#group)) {
      this.onRefused(limiter.refusal());
      return;
    }
    this.#waitingSince ??= performance.now();
    this.#waitingAt = limiter;
    this.#timeout = setTimeout(() => this.onRefused(limiter.refusal()), timeoutMs);
  }

  #stopWaiting(): void {
    clearTimeout(this.#timeout);
    this.#waitingAt?.dequeue(this);
    this.#waitingAt = undefined;
  }
}
