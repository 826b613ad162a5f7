import { FairQueue } from "../../platform/fair-queue.ts";
import { HOUR, SECOND } from "../../proto/units.ts";
import type { Fault } from "../http/fault.ts";
import type { Limit } from "./limit.ts";

export const MAX_WAITING = 10_000;

export interface Waiter {
  /** The limiter has room, and this waiter was first in the queue. */
  onTurn(): void;
}

export interface PermitListener {
  onGranted(waitedMs: number): void;
  onRefused(fault: Fault): void;
  /** No answer will come, so this gateway's shares decide. */
  onCutOff(): void;
}

/** The fleet's count of requests under small limits. Each method returns the function that ends the request there. */
export interface Permits {
  readonly available: boolean;
  /** The listener is called in a later turn. */
  ask(limiters: readonly Limiter[], waitedMs: number, listener: PermitListener): () => void;
  /** For a request that was admitted while permits were not available. */
  report(limiters: readonly Limiter[]): () => void;
}

/** The part of a limit that this gateway may use. */
export type Share = Pick<Limit, "perSecond" | "concurrency">;

export interface Demand {
  arrivals: number;
  /** Open and waiting together. */
  mostAtOnce: number;
  /** Some request found no room. */
  heldUp: boolean;
}

/** Enforces a share of one limit: a token bucket, a count of open requests, and a queue for both. */
export class Limiter {
  limit: Limit;
  /** Set for a small limit. While they are available, permits decide in place of the share. */
  permits: Permits | undefined;
  /** Requests that wait at the coordinator. */
  awaitingPermit = 0;
  #share: Share;
  #demand: Demand = { arrivals: 0, mostAtOnce: 0, heldUp: false };
  #tokens: number;
  #refilledAt = performance.now();
  #open = 0;
  readonly #queue = new FairQueue<Waiter>();
  #refillTimer: NodeJS.Timeout | undefined;

  constructor(limit: Limit) {
    this.limit = limit;
    this.#share = limit;
    this.#tokens = this.#burst;
  }

  get share(): Share {
    return this.#share;
  }

  /** Open requests and spent tokens carry over, so that editing a limit grants no extra burst. */
  set share(share: Share) {
    this.#refill();
    this.#share = share;
    this.#advanceSoon();
  }

  get open(): number {
    return this.#open;
  }

  get hasQueue(): boolean {
    return this.#queue.size > 0;
  }

  get tokens(): number {
    return this.#refill();
  }

  /** Of the token bucket. */
  get isFull(): boolean {
    return this.#refill() === this.#burst;
  }

  /** Nothing would be lost by forgetting it. */
  get atRest(): boolean {
    return this.#open + this.#waiting === 0 && this.isFull;
  }

  noteArrival(): void {
    const demand = this.#demand;
    demand.arrivals++;
    demand.mostAtOnce = Math.max(demand.mostAtOnce, this.#open + this.#waiting + 1);
    demand.heldUp ||= this.#waiting > 0 || !this.hasRoom();
  }

  /** What was asked of it since the last call. */
  takeDemand(): Demand {
    const demand = this.#demand;
    this.#demand = { arrivals: 0, mostAtOnce: this.#open + this.#waiting, heldUp: this.#waiting > 0 };
    return demand;
  }

  hasRoom(): boolean {
    return this.#open < this.#share.concurrency && this.#refill() >= 1;
  }

  enter(tokens = 1): void {
    this.#open++;
    // A permit may admit more than the share would have, which leaves no debt.
    this.#tokens = Math.max(0, this.#refill() - tokens);
  }

  lowerTokensTo(tokens: number): void {
    this.#tokens = Math.min(this.#refill(), tokens);
  }

  leave(): void {
    this.#open--;
    this.#advanceSoon();
  }

  /** False if the queue is full. Groups take turns. */
  enqueue(waiter: Waiter, group: string): boolean {
    if (this.#queue.size >= MAX_WAITING) return false;
    this.#queue.add(waiter, group);
    this.#awaitToken();
    return true;
  }

  dequeue(waiter: Waiter): void {
    this.#queue.delete(waiter);
  }

  refusal(): Fault {
    const { holder, rate, concurrency } = this.limit;
    const full = this.#open >= this.#share.concurrency;
    const amount = full ? `${concurrency} ${concurrency === 1 ? "request" : "requests"} at once` : rate;
    return {
      code: "rate_limited",
      rule: `${full ? "concurrency" : "rate"} of ${holder}`,
      detail: `${holder} is at its limit of ${amount}; try again after Retry-After, or raise its limits`,
      retryAfterSeconds: Math.max(1, Math.ceil(this.#msUntilToken() / SECOND)),
    };
  }

  get #waiting(): number {
    return this.#queue.size + this.awaitingPermit;
  }

  get #burst(): number {
    return Math.max(1, this.#share.perSecond);
  }

  #refill(): number {
    const now = performance.now();
    const { perSecond } = this.#share;
    const earned = perSecond === Infinity ? Infinity : ((now - this.#refilledAt) * perSecond) / SECOND;
    this.#refilledAt = now;
    this.#tokens = Math.min(this.#burst, this.#tokens + earned);
    return this.#tokens;
  }

  #msUntilToken(): number {
    const lacking = 1 - this.#refill();
    return lacking > 0 ? (lacking * SECOND) / this.#share.perSecond : 0;
  }

  #advanceSoon(): void {
    // Not at once: a request ends inside undici's parser, which must not be entered again for the next one.
    if (this.hasQueue) queueMicrotask(() => this.#advance());
  }

  #advance(): void {
    clearTimeout(this.#refillTimer);
    this.#refillTimer = undefined;
    while (this.hasQueue && this.hasRoom()) this.#queue.shift()?.onTurn();
    this.#awaitToken();
  }

  #awaitToken(): void {
    if (!this.hasQueue || this.#refillTimer || this.#open >= this.#share.concurrency) return;
    this.#refillTimer = setTimeout(() => this.#advance(), Math.min(HOUR, this.#msUntilToken())).unref();
  }
}
