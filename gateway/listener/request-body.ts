import { Readable } from "node:stream";
import { KiB } from "../../proto/units.ts";
import type { Body } from "../http/request.ts";

/** Also how much of a longer body is read before its request has been admitted. */
export const MAX_WHOLE_BODY_BYTES = 64 * KiB;

/** A request's body, between the parser and whoever takes it. */
export class RequestBody {
  readonly #resumeReading: () => void;
  readonly #isChunked: boolean;
  readonly #held: Buffer[] = [];
  #heldBytes = 0;
  #stream: Readable | undefined;
  #hasEnded = false;
  #isDiscarded = false;
  #isFull = false;

  constructor(isChunked: boolean, resumeReading: () => void) {
    this.#isChunked = isChunked;
    this.#resumeReading = resumeReading;
  }

  get hasEnded(): boolean {
    return this.#hasEnded;
  }

  /** It wants no more until it calls `resumeReading`. */
  get isFull(): boolean {
    return this.#isFull;
  }

  push(chunk: Buffer): void {
    if (this.#isDiscarded) return;
    if (this.#stream) this.#isFull = !this.#stream.push(chunk);
    else {
      this.#held.push(chunk);
      this.#heldBytes += chunk.length;
      this.#isFull = this.#heldBytes > MAX_WHOLE_BODY_BYTES;
    }
  }

  end(): void {
    this.#hasEnded = true;
    this.#stream?.push(null);
  }

  /** A small body that has already arrived is given whole, which is cheaper and can be sent again. Others stream. */
  take(): Body {
    const held = this.#held.splice(0);
    if (this.#hasEnded && !this.#isChunked && this.#heldBytes <= MAX_WHOLE_BODY_BYTES)
      return held.length === 1 ? (held[0] as Buffer) : Buffer.concat(held);
    const stream = new Readable({ highWaterMark: MAX_WHOLE_BODY_BYTES, read: () => this.#askForMore() });
    // undici destroys a body when its request fails, and the caller must still be told why.
    this.#stream = stream.on("error", () => {}).on("close", () => this.discard());
    for (const chunk of held) stream.push(chunk);
    if (this.#hasEnded) stream.push(null);
    return stream;
  }

  /** The rest is read and dropped, so that the socket can carry the next request. */
  discard(): void {
    if (this.#isDiscarded) return;
    this.#isDiscarded = true;
    this.#held.length = 0;
    this.#stream?.destroy();
    if (!this.#hasEnded) this.#askForMore();
  }

  #askForMore(): void {
    this.#isFull = false;
    this.#resumeReading();
  }
}
