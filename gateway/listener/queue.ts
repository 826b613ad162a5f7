import type { Fault } from "../http/fault.ts";

/** A turn of the event loop begins this many, so that replies are read between one batch and the next. */
const PER_TURN = 64;
/** Node accepts one socket a turn. While more may be waiting, this many turns in a row are left to that. */
const MAX_ACCEPTING_TURNS = 16;
export const MAX_WAITING = 20_000;
/** However slow the machine, so few are a busy gateway's ordinary load. */
const ALWAYS_ROOM_FOR = 1000;
/** The rate of serving is measured over periods of this length. */
const PERIOD_MS = 100;
/** Clients that ask again as soon as they are refused could otherwise take nearly all the CPU. */
const REFUSALS_PER_SERVED = 4;

const OVERLOADED: Fault = {
  code: "overloaded",
  detail: "requests are arriving faster than this gateway can serve them; try again, or add workers or gateways",
};

export interface QueueDeps<Request> {
  begin(request: Request): void;
  refuse(request: Request, fault: Fault): void;
  maxWaitMs(): number;
}

/**
 * Requests that have been read, and wait for the CPU. In the kernel's buffers they could not be counted or refused.
 * The queue holds as many as the gateway has lately served in `maxWait`, and sheds the rest at once.
 */
export class RequestQueue<Request extends { readonly arrivedAt: number }> {
  readonly #deps: QueueDeps<Request>;
  readonly #waiting: Request[] = [];
  #room = MAX_WAITING;
  #period = { startedAt: 0, begun: 0 };
  /** Requests a millisecond, in the period before this one. */
  #lastRate = 0;
  #refusedThisTurn = 0;
  #lastRefusalAt = -Infinity;
  #hasAccepted = false;
  #acceptingTurns = 0;

  constructor(deps: QueueDeps<Request>) {
    this.#deps = deps;
  }

  /** Whether it has refused a request in the last `ms`. */
  hasShedWithin(ms: number): boolean {
    return performance.now() - this.#lastRefusalAt < ms;
  }

  add(request: Request): void {
    if (this.#waiting.length >= this.#room) this.#refuse(request);
    else if (this.#waiting.push(request) === 1) {
      this.#period = { startedAt: request.arrivedAt, begun: 0 };
      setImmediate(this.#takeTurn);
    }
  }

  noteAccepted(): void {
    this.#hasAccepted = true;
  }

  readonly #takeTurn = (): void => {
    const now = performance.now();
    const size = this.#batchSize();
    this.#shedLate(now);
    const batch = this.#waiting.splice(0, size);
    this.#measure(now, batch.length);
    if (this.#waiting.length > 0) setImmediate(this.#takeTurn);
    else this.#room = MAX_WAITING;
    for (const request of batch) this.#deps.begin(request);
  };

  #batchSize(): number {
    const leavesTurnToAccepting = this.#hasAccepted && this.#acceptingTurns++ < MAX_ACCEPTING_TURNS;
    this.#hasAccepted = false;
    if (leavesTurnToAccepting) return 0;
    const size = Math.max(PER_TURN, Math.floor(this.#refusedThisTurn / REFUSALS_PER_SERVED));
    this.#acceptingTurns = this.#refusedThisTurn = 0;
    return size;
  }

  /** Those that were let in before the rate was known, or before it fell. */
  #shedLate(now: number): void {
    const waiting = this.#waiting;
    if (waiting.length <= ALWAYS_ROOM_FOR) return;
    const lateBefore = now - this.#deps.maxWaitMs();
    let late = 0;
    while (late < waiting.length - ALWAYS_ROOM_FOR && (waiting[late] as Request).arrivedAt < lateBefore) late++;
    if (late > 0) for (const request of waiting.splice(0, late)) this.#refuse(request);
  }

  #measure(now: number, begun: number): void {
    const period = this.#period;
    period.begun += begun;
    if (now - period.startedAt < PERIOD_MS) return;
    const rate = period.begun / (now - period.startedAt);
    // The better of two periods, since one stall says nothing of what the gateway can do.
    const room = Math.max(rate, this.#lastRate) * this.#deps.maxWaitMs();
    this.#room = Math.min(Math.max(ALWAYS_ROOM_FOR, room), MAX_WAITING);
    this.#lastRate = rate;
    this.#period = { startedAt: now, begun: 0 };
  }

  #refuse(request: Request): void {
    this.#refusedThisTurn++;
    this.#lastRefusalAt = performance.now();
    this.#deps.refuse(request, OVERLOADED);
  }
}
