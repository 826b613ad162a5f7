import type { Fault } from "../http/fault.ts";
import { Shedding } from "../limits/shedding.ts";

/** A turn of the event loop begins this many, so that replies are read between one batch and the next. */
const PER_TURN = 64;
/** Node accepts one socket a turn. While more may be waiting, this many turns in a row are left to that. */
const MAX_ACCEPTING_TURNS = 16;
const MAX_WAITING = 20_000;

const OVERLOADED: Fault = {
  code: "overloaded",
  detail: "requests are arriving faster than this gateway can serve them; try again, or add workers or gateways",
};

/** Requests that have been read, and wait for the CPU. In the kernel's buffers they could not be counted or refused. */
export class Backlog<Request> {
  readonly #begin: (request: Request) => void;
  readonly #shedding: Shedding;
  readonly #line: Request[] = [];
  #hasAccepted = false;
  #acceptingTurns = 0;
  #newcomers = 0;

  constructor(begin: (request: Request) => void, maxWaitMs: () => number) {
    this.#begin = begin;
    this.#shedding = new Shedding(maxWaitMs);
  }

  get isShedding(): boolean {
    return this.#shedding.isOn;
  }

  /** Says why, if the request cannot join the line. */
  join(request: Request): Fault | undefined {
    const waiting = this.#line.length;
    if (this.#shedding.refuses(waiting) || waiting >= MAX_WAITING) return OVERLOADED;
    this.#newcomers++;
    if (this.#line.push(request) === 1) setImmediate(this.#takeTurn);
    return undefined;
  }

  noteAccepted(): void {
    this.#hasAccepted = true;
  }

  readonly #takeTurn = (): void => {
    const batch = this.#line.splice(0, this.#batchSize());
    this.#hasAccepted = false;
    this.#newcomers = 0;
    if (this.#line.length > 0) setImmediate(this.#takeTurn);
    this.#shedding.noteTurn(batch.length, this.#line.length);
    for (const request of batch) this.#begin(request);
  };

  #batchSize(): number {
    if (this.#hasAccepted && this.#acceptingTurns++ < MAX_ACCEPTING_TURNS) return 0;
    this.#acceptingTurns = 0;
    // A socket that waited to be accepted may be closed already, which shows one turn after its request. To begin that
    // request and drop it would cost an upstream socket, and the next a handshake.
    return Math.min(PER_TURN, this.#line.length - (this.#hasAccepted ? this.#newcomers : 0));
  }
}
