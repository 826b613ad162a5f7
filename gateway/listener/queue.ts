import { SECOND } from "../../proto/units.ts";
import type { Fault } from "../http/fault.ts";

/** A turn of the event loop begins this many, so that replies are read between one batch and the next. */
const PER_TURN = 64;
/** Node accepts one socket a turn. While more may be waiting, this many turns in a row are left to that. */
const MAX_ACCEPTING_TURNS = 128;
/**
 * Short of an overload, that begins only when each turn has accepted a socket for this long. After a brief stall, serving
 * frees the sockets that callers already have, and not serving makes them open more.
 */
const ACCEPT_FIRST_AFTER_MS = 100;
export const MAX_WAITING = 20_000;
/** However slow the machine, so few are a busy gateway's ordinary load. */
const NO_OVERLOAD_BELOW = 1000;
/** Enough to keep the CPU busy. Each request more that waits makes its caller open another socket. */
const ROOM_IN_OVERLOAD = 256;
/** Each second. It lets clients with a fixed number of connections fit again, after a stall that they only sat out. */
const ROOM_GROWTH = 1.5;
/** An overload is over when nothing has been refused for this long. */
const CALM_MS = SECOND;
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
 * A burst is waited out. Once the oldest has waited too long, the queue is cut short, and sheds what does not fit.
 */
export class RequestQueue<Request extends { readonly arrivedAt: number; readonly hasLeft: boolean }> {
  readonly #deps: QueueDeps<Request>;
  readonly #waiting: Request[] = [];
  #room = MAX_WAITING;
  #cutAt = -Infinity;
  #refusedAt = -Infinity;
  #refusedSinceBatch = 0;
  /** What the last batch had to serve, to keep up with the refusals before it. */
  #owed = 0;
  #hasAccepted = false;
  #acceptingSince = Infinity;
  #acceptingTurns = 0;

  constructor(deps: QueueDeps<Request>) {
    this.#deps = deps;
  }

  get isOverloaded(): boolean {
    return this.hasShedWithin(CALM_MS);
  }

  /** Whether it has refused a request in the last `ms`. */
  hasShedWithin(ms: number): boolean {
    return performance.now() - this.#refusedAt < ms;
  }

  add(request: Request): void {
    if (this.#waiting.length >= this.#room) this.#refuse(request, request.arrivedAt);
    else if (this.#waiting.push(request) === 1) setImmediate(this.#takeTurn);
  }

  noteAccepted(): void {
    this.#hasAccepted = true;
  }

  readonly #takeTurn = (): void => {
    const now = performance.now();
    this.#adjustRoom(now);
    const batch = this.#take(this.#batchSize(now));
    if (this.#waiting.length > 0) setImmediate(this.#takeTurn);
    for (const request of batch) this.#deps.begin(request);
  };

  /** When the oldest callers have given up, the next are about to, and serving them would be wasted. So the newest go first. */
  #take(count: number): Request[] {
    const waiting = this.#waiting;
    let left = 0;
    while (left < count && waiting[left]?.hasLeft) left++;
    if (left === 0) return waiting.splice(0, count);
    const abandoned = waiting.splice(0, left);
    return waiting.splice(-count).concat(abandoned);
  }

  #adjustRoom(now: number): void {
    const waiting = this.#waiting;
    // New sockets show that more requests wait in the kernel, where their time is not counted.
    const maxWaitMs = this.#deps.maxWaitMs() / (this.#hasAccepted ? 4 : 1);
    if (waiting.length > NO_OVERLOAD_BELOW && now - (waiting[0] as Request).arrivedAt > maxWaitMs) {
      this.#cutAt = now;
      for (const request of waiting.splice(0, waiting.length - ROOM_IN_OVERLOAD)) this.#refuse(request, now);
    }
    if (!this.isOverloaded) this.#cutAt = -Infinity;
    const grown = ROOM_IN_OVERLOAD * ROOM_GROWTH ** ((now - this.#cutAt) / SECOND);
    this.#room = Math.min(Math.max(grown, this.#owed), MAX_WAITING);
  }

  #batchSize(now: number): number {
    this.#acceptingSince = this.#hasAccepted ? Math.min(this.#acceptingSince, now) : Infinity;
    const isBehind = now - this.#acceptingSince > ACCEPT_FIRST_AFTER_MS || this.isOverloaded;
    const leavesTurnToAccepting = this.#hasAccepted && isBehind && this.#acceptingTurns++ < MAX_ACCEPTING_TURNS;
    this.#hasAccepted = false;
    if (leavesTurnToAccepting) return 0;
    this.#owed = this.#acceptingTurns > 0 ? 0 : Math.floor(this.#refusedSinceBatch / REFUSALS_PER_SERVED);
    this.#acceptingTurns = this.#refusedSinceBatch = 0;
    return Math.max(PER_TURN, this.#owed);
  }

  #refuse(request: Request, now: number): void {
    this.#refusedSinceBatch++;
    this.#refusedAt = now;
    this.#deps.refuse(request, OVERLOADED);
  }
}
