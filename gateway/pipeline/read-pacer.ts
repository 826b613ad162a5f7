import { KiB } from "../../proto/units.ts";

const BYTES_PER_TURN = 512 * KiB;
/** What a socket takes in before its reply can be paused. */
const FIRST_READ_BYTES = 64 * KiB;

/**
 * A reply that is taken into memory has no slow reader to hold it back, so many large ones would be read in one turn of
 * the event loop, while proxied requests wait. This gives a turn's worth of bytes to the oldest requests. Taking turns,
 * all would be in memory at once, and would end together.
 */
export class ReadPacer {
  /** Oldest first. */
  readonly #paused: { readonly beganAt: number; resume(): void }[] = [];
  #bytes = 0;
  #isScheduled = false;

  /** Sends a request now, or when the older ones leave room for its reply. */
  start(beganAt: number, send: () => void): void {
    if (this.#paused.length > 0 || this.#bytes >= BYTES_PER_TURN) this.onTurn(beganAt, send);
    else this.#run(send);
  }

  /** False asks for a pause until `onTurn`. */
  count(bytes: number): boolean {
    this.#bytes += bytes;
    this.#schedule();
    return this.#bytes < BYTES_PER_TURN;
  }

  onTurn(beganAt: number, resume: () => void): void {
    const older = this.#paused.findLastIndex((other) => other.beganAt <= beganAt);
    this.#paused.splice(older + 1, 0, { beganAt, resume });
    this.#schedule();
  }

  #run(read: () => void): void {
    this.count(FIRST_READ_BYTES);
    read();
  }

  #schedule(): void {
    if (!this.#isScheduled) setImmediate(this.#nextTurn);
    this.#isScheduled = true;
  }

  readonly #nextTurn = (): void => {
    this.#isScheduled = false;
    this.#bytes = 0;
    while (this.#bytes < BYTES_PER_TURN) {
      const oldest = this.#paused.shift();
      if (!oldest) return;
      this.#run(oldest.resume);
    }
  };
}
