import { setImmediate as nextTurn } from "node:timers/promises";
import { Node, Yallist } from "yallist";
import type { Signal } from "../../../platform/signal.ts";
import { PcxError } from "../../../proto/failure.ts";

/** However long it is deferred, the queue moves once in this many turns of the event loop. */
const MAX_DEFERRED_TURNS = 1000;

export interface AdmissionLimits {
  /** The most weight that is admitted at once. Anything heavier is admitted alone. */
  readonly capacity: number;
  readonly maxWaiting: number;
  readonly maxWaitMs: number;
  /** Once the oldest has waited this long, its caller may be about to leave, and the newest goes first. */
  readonly inOrderForMs?: number;
  /** The detail of an `overloaded` refusal. */
  readonly refusal: string;
}

/** Admitted work. Lowering its weight to 0 releases it. */
export interface Ticket {
  lowerTo(weight: number): void;
}

interface Waiter {
  readonly weight: number;
  readonly since: number;
  admit(): void;
}

/** Admits work in order as there is room. What waits too long is refused, and what its caller has left is dropped. */
export class AdmissionQueue {
  readonly #limits: AdmissionLimits;
  readonly #waiting = new Yallist<Waiter>();
  #used = 0;
  #deferredTurns = 0;

  constructor(limits: AdmissionLimits) {
    this.#limits = limits;
  }

  async enter(wanted: number, left?: Signal): Promise<Ticket> {
    const { capacity, maxWaiting, maxWaitMs, refusal } = this.#limits;
    const weight = Math.min(wanted, capacity);
    if (left?.aborted) throw callerLeft();
    if (this.#waiting.length === 0 && this.#deferredTurns === 0 && this.#fits(weight)) return this.#take(weight);
    if (this.#waiting.length >= maxWaiting) throw new PcxError("overloaded", refusal);
    return new Promise((resolve, reject) => {
      const stopWaiting = (): void => {
        this.#waiting.removeNode(node);
        clearTimeout(timer);
        left?.removeEventListener("abort", onLeave);
      };
      const giveUp = (error: PcxError): void => {
        stopWaiting();
        reject(error);
        this.#advanceUnlessDeferred();
      };
      const admit = (): void => {
        stopWaiting();
        resolve(this.#take(weight));
      };
      const node = new Node({ weight, since: performance.now(), admit });
      const onLeave = (): void => giveUp(callerLeft());
      const timer = setTimeout(() => giveUp(new PcxError("overloaded", refusal)), maxWaitMs);
      left?.addEventListener("abort", onLeave);
      this.#waiting.pushNode(node);
    });
  }

  /** Does work of weight 1 in its turn. */
  async run<T>(work: () => Promise<T>, left?: Signal): Promise<T> {
    const ticket = await this.enter(1, left);
    try {
      return await work();
    } finally {
      ticket.lowerTo(0);
    }
  }

  /** Admits nothing until a whole turn of the event loop has passed with no further call to this. */
  defer(): void {
    const isDeferred = this.#deferredTurns > 0;
    this.#deferredTurns = 2;
    if (!isDeferred) void this.#resume();
  }

  async #resume(): Promise<void> {
    for (let turn = 1; this.#deferredTurns > 0; this.#deferredTurns--, turn++) {
      await nextTurn();
      if (turn % MAX_DEFERRED_TURNS === 0) this.#advance();
    }
    this.#advance();
  }

  #fits(weight: number): boolean {
    return this.#used + weight <= this.#limits.capacity;
  }

  #take(weight: number): Ticket {
    let held = weight;
    this.#used += held;
    return {
      lowerTo: (lower) => {
        const freed = Math.max(0, held - lower);
        held -= freed;
        this.#used -= freed;
        this.#advanceUnlessDeferred();
      },
    };
  }

  #advanceUnlessDeferred(): void {
    if (this.#deferredTurns === 0) this.#advance();
  }

  #advance(): void {
    for (let next = this.#next; next && this.#fits(next.weight); next = this.#next) next.admit();
  }

  get #next(): Waiter | undefined {
    const { head, tail } = this.#waiting;
    const isStale = head && performance.now() - head.value.since > (this.#limits.inOrderForMs ?? Infinity);
    return (isStale ? tail : head)?.value;
  }
}

function callerLeft(): PcxError {
  return new PcxError("cancelled", "the caller left before its turn came, so nothing was done");
}
