const CR = 0x0d;
const LF = 0x0a;
const END_OF_HEAD = 0x0d0a0d0a;
/** Of the status's last digit, in `HTTP/1.1 100`. */
const STATUS_END = 11;
/** The bytes of ` 100` and ` 101`. */
const CONTINUE = 0x20313030;
const SWITCHING = 0x20313031;

/**
 * undici fails a request on a `100 Continue`, which some servers send unasked, and passes over any other interim reply.
 * So this watches the heads that come before the final one, and turns a 100 into a 102 before undici reads it.
 */
export class InterimReplies {
  /** Whether any byte has come since `expectReply`. */
  hasBegun = false;
  #isWatching = false;
  #offset = 0;
  #lastFour = 0;

  expectReply(): void {
    this.hasBegun = false;
    this.#isWatching = true;
    this.#offset = 0;
  }

  /** Changes the bytes in place. */
  readonly watch = (bytes: Buffer): void => {
    this.hasBegun = true;
    for (let at = 0; this.#isWatching && at < bytes.length; at++) {
      const byte = bytes[at] as number;
      if (this.#offset === 0 && (byte === CR || byte === LF)) continue;
      const lastFour = (this.#lastFour << 8) | byte;
      this.#lastFour = lastFour;
      if (this.#offset++ === STATUS_END) {
        this.#isWatching = lastFour >> 16 === CONTINUE >> 16 && lastFour !== SWITCHING;
        if (lastFour === CONTINUE) bytes[at] = byte + 2;
      } else if (lastFour === END_OF_HEAD) this.#offset = 0;
    }
  };
}
