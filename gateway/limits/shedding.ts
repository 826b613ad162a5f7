const PERIOD_MS = 500;
/** A stall, however long, is one period. */
const PERIODS_BEHIND_TO_SHED = 4;
/** However slow the machine, so few are a busy gateway's ordinary load. */
const ALWAYS_ROOM_FOR = 1000;
/** A refusal costs nearly half of what serving does, so clients that ask again at once could take all the CPU. */
const SERVED_PER_REFUSAL = 3;
const MAX_SPARE_REFUSALS = 64;

/** How the line fared since `startedAt`. */
interface Period {
  readonly startedAt: number;
  begun: number;
  refused: number;
  shortestLine: number;
}

/** Tells overload from a burst: a line may be long for a while, and is cut once it stays over `maxWaitMs` of work. */
export class Shedding {
  readonly #maxWaitMs: () => number;
  #room = Infinity;
  #periodsBehind = 0;
  #spareRefusals = 0;
  #period: Period = { startedAt: performance.now(), begun: 0, refused: 0, shortestLine: 0 };

  constructor(maxWaitMs: () => number) {
    this.#maxWaitMs = maxWaitMs;
  }

  get isOn(): boolean {
    return this.#room < Infinity;
  }

  /** Whether to refuse a request that finds `waiting` ahead of it. */
  refuses(waiting: number): boolean {
    if (waiting < this.#room || this.#spareRefusals < 1) return false;
    this.#spareRefusals--;
    this.#period.refused++;
    return true;
  }

  noteTurn(begun: number, waiting: number): void {
    if (waiting === 0) this.#room = Infinity;
    this.#spareRefusals = Math.min(MAX_SPARE_REFUSALS, this.#spareRefusals + begun / SERVED_PER_REFUSAL);
    const period = this.#period;
    period.begun += begun;
    period.shortestLine = Math.min(period.shortestLine, waiting);
    const now = performance.now();
    if (now - period.startedAt < PERIOD_MS) return;

    const bearable = Math.max(ALWAYS_ROOM_FOR, (period.begun / (now - period.startedAt)) * this.#maxWaitMs());
    const isBehind = period.shortestLine > bearable || period.refused > 0;
    this.#periodsBehind = isBehind ? this.#periodsBehind + 1 : 0;
    this.#room = this.#periodsBehind >= PERIODS_BEHIND_TO_SHED ? bearable : Infinity;
    this.#period = { startedAt: now, begun: 0, refused: 0, shortestLine: waiting };
  }
}
