import { KiB } from "../../proto/units.ts";

const BYTES_PER_TURN = 512 * KiB;
const RESUMED_PER_TURN = 2;

/**
 * A reply that is taken into memory has no slow reader to hold it back, so many large ones would be read in one turn of
 * the event loop, while proxied requests wait. This gives a turn's worth of bytes to the oldest. Taking turns, all
 * would be in memory at once, and would end together.
 */
export class ReadPacer {
  /** Oldest first. */
  readonly #paused: { readonly beganAt: number; resume(): void }[] = [];
  #bytes = 0;
  #isScheduled = false;

  /** False asks for a pause until `onTurn`. */
  count(bytes: number): boolean {
    this.#bytes += bytes;
    this.#schedule();
    return this.#bytes < BYTES_PER_TURN;
  }

  onTurn(beganAt: number, resume: () => void): void {
    const younger = this.#paused.findIndex((other) => other.beganAt > beganAt);
    this.#paused.splice(younger < 0 ? this.#paused.length : younger, 0, { beganAt, resume });
    this.#schedule();
  }

  #schedule(): void {
    if (!this.#isScheduled) setImmediate(this.#nextTurn);
    this.#isScheduled = true;
  }

  readonly #nextTurn = (): void => {
    this.#isScheduled = false;
    this.#bytes = 0;
    for (const { resume } of this.#paused.splice(0, RESUMED_PER_TURN)) resume();
    if (this.#paused.length > 0) this.#schedule();
  };
}
