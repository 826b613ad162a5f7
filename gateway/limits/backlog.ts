import type { Fault } from "../fault.ts";

/** A turn of the event loop begins this many, so that replies are read between one batch and the next. */
const PER_TURN = 64;
/** Node accepts one socket a turn. While more may be waiting, turns are kept short. */
const PER_HURRIED_TURN = 4;

const PERIOD_MS = 500;
/** A stall, however long, is one period. */
const PERIODS_BEHIND_TO_SHED = 4;
/** However slow the machine, so few are a busy gateway's ordinary load. */
const ALWAYS_ROOM_FOR = 1000;
const MAX_WAITING = 20_000;
/** A refusal costs nearly half of what serving does, so clients that ask again at once could take all the CPU. */
const SERVED_PER_REFUSAL = 3;

const SHEDDING: Fault = {
  code: "overloaded",
  detail: "requests are arriving faster than this gateway can serve them; try again, or add workers or gateways",
};

/** How the line fared since `startedAt`. */
interface Period {
  readonly startedAt: number;
  begun: number;
  refused: number;
  shortestLine: number;
}

/**
 * Requests that have been read, and wait for the CPU. Left in the kernel's buffers, they could be neither counted nor
 * refused. The line may be long for a while; once it stays longer than `maxWaitMs` of work, some are refused.
 */
export class Backlog<Request> {
  readonly #begin: (request: Request) => void;
  readonly #maxWaitMs: () => number;
  readonly #line: Request[] = [];
  #room = MAX_WAITING;
  #isHurried = false;
  #newcomers = 0;
  #periodsBehind = 0;
  #refusalsToSpare = 0;
  #period: Period = { startedAt: performance.now(), begun: 0, refused: 0, shortestLine: 0 };

  constructor(begin: (request: Request) => void, maxWaitMs: () => number) {
    this.#begin = begin;
    this.#maxWaitMs = maxWaitMs;
  }

  get isShedding(): boolean {
    return this.#room < MAX_WAITING;
  }

  /** Says why, if the request cannot join the line. */
  join(request: Request): Fault | undefined {
    const waiting = this.#line.length;
    if (waiting >= MAX_WAITING || (waiting >= this.#room && this.#refusalsToSpare >= 1)) {
      this.#refusalsToSpare = Math.max(0, this.#refusalsToSpare - 1);
      this.#period.refused++;
      return SHEDDING;
    }
    this.#newcomers++;
    if (this.#line.push(request) === 1) setImmediate(this.#takeTurn);
    return undefined;
  }

  /** Keeps the next turn short. */
  hurry(): void {
    this.#isHurried = true;
  }

  readonly #takeTurn = (): void => {
    // A socket that waited to be accepted may be closed already, which shows one turn after its request. To begin that
    // request and drop it would cost an upstream socket, and the next a handshake.
    const size = this.#isHurried ? Math.min(PER_HURRIED_TURN, this.#line.length - this.#newcomers) : PER_TURN;
    const batch = this.#line.splice(0, size);
    this.#isHurried = false;
    this.#newcomers = 0;
    if (this.#line.length > 0) setImmediate(this.#takeTurn);
    else this.#room = MAX_WAITING;
    this.#refusalsToSpare = Math.min(PER_TURN, this.#refusalsToSpare + batch.length / SERVED_PER_REFUSAL);
    this.#note(batch.length);
    for (const request of batch) this.#begin(request);
  };

  #note(begun: number): void {
    const period = this.#period;
    period.begun += begun;
    period.shortestLine = Math.min(period.shortestLine, this.#line.length);
    const now = performance.now();
    if (now - period.startedAt < PERIOD_MS) return;

    const bearable = Math.max(ALWAYS_ROOM_FOR, (period.begun / (now - period.startedAt)) * this.#maxWaitMs());
    const isBehind = period.shortestLine > bearable || period.refused > 0;
    this.#periodsBehind = isBehind ? this.#periodsBehind + 1 : 0;
    this.#room = this.#periodsBehind >= PERIODS_BEHIND_TO_SHED ? Math.min(bearable, MAX_WAITING) : MAX_WAITING;
    this.#period = { startedAt: now, begun: 0, refused: 0, shortestLine: this.#line.length };
  }
}
