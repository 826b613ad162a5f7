import { KiB } from "../../proto/units.ts";

const BYTES_PER_TURN = 512 * KiB;
const RESUMED_PER_TURN = 2;

/**
 * A reply that is taken into memory has no slow reader to hold it back, so many large ones would be read in one turn of
 * the event loop, while proxied requests wait. This shares a turn's worth of bytes among them, oldest first.
 */
export class ReadPacer {
  readonly #paused: (() => void)[] = [];
  #bytes = 0;
  #isScheduled = false;

  /** False asks for a pause until `onTurn`. */
  count(bytes: number): boolean {
    this.#bytes += bytes;
    this.#schedule();
    return this.#bytes < BYTES_PER_TURN;
  }

  onTurn(resume: () => void): void {
    this.#paused.push(resume);
    this.#schedule();
  }

  #schedule(): void {
    if (!this.#isScheduled) setImmediate(this.#nextTurn);
    this.#isScheduled = true;
  }

  readonly #nextTurn = (): void => {
    this.#isScheduled = false;
    this.#bytes = 0;
    for (const resume of this.#paused.splice(0, RESUMED_PER_TURN)) resume();
    if (this.#paused.length > 0) this.#schedule();
  };
}
