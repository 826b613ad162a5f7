import { MASK, type Masker } from "./masker.ts";

/**
 * Honest chunks often end in a secret's first letter or two, and holding those back would stall a live stream.
 * So this many are passed on, and remembered: if the rest follows, the rest is masked.
 */
export const MAX_UNHELD_BYTES = 3;

const SEAM_BYTES = 8;
const NOTHING: Buffer = Buffer.alloc(0);

/** Masks a stream, wherever its chunks are cut. */
export class Scanner {
  found = false;
  readonly #masker: Masker;
  /** The ending so far that could begin a secret, as it arrived. */
  #opening = NOTHING;
  /** The part of that ending that has not been passed on. */
  #held = NOTHING;

  constructor(masker: Masker) {
    this.#masker = masker;
  }

  /** Returns the bytes that may go out now. */
  push(chunk: Buffer): Buffer {
    if (this.#opening.length > 0 && this.#held.length === 0 && this.#endsOpening(chunk)) this.#opening = NOTHING;
    const seen = this.#opening.length > 0 ? Buffer.concat([this.#opening, chunk]) : chunk;
    const spans = this.#masker.find(seen);
    const unsent = spans.length > 0 || this.#held.length > 0 ? Buffer.concat([this.#held, chunk]) : chunk;
    const sentBefore = seen.length - unsent.length;
    for (const [start, end] of spans) unsent.fill(MASK, Math.max(0, start - sentBefore), Math.max(0, end - sentBefore));
    this.found ||= spans.length > 0;

    const open = this.#masker.openEnding(seen);
    this.#opening = open > 0 ? Buffer.from(seen.subarray(seen.length - open)) : NOTHING;
    if (open <= MAX_UNHELD_BYTES) {
      this.#held = NOTHING;
      return unsent;
    }
    const safe = Math.max(0, unsent.length - open);
    this.#held = Buffer.from(unsent.subarray(safe));
    return unsent.subarray(0, safe);
  }

  /** At the end of a message: what was held back began no secret after all. */
  flush(): Buffer {
    const held = this.#held;
    this.#opening = this.#held = NOTHING;
    return held;
  }

  /** Whether the chunk's first bytes show that the opening began no secret. It usually did not, and this saves a copy. */
  #endsOpening(chunk: Buffer): boolean {
    const next = chunk.subarray(0, SEAM_BYTES);
    const seam = Buffer.concat([this.#opening, next]);
    return this.#masker.openEnding(seam) <= next.length && this.#masker.find(seam).length === 0;
  }
}
