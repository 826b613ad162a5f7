import type { Masker } from "./masker.ts";
import { Scanner } from "./scanner.ts";

/**
 * Masks what a WebSocket server sends. It follows the frames only to know where each ends: the next may be hours
 * away, so nothing is held back past that point.
 */
export class MaskedFrames {
  readonly #scanner: Scanner;
  #header: number[] = [];
  #payloadLeft = 0;

  constructor(masker: Masker) {
    this.#scanner = new Scanner(masker);
  }

  get found(): boolean {
    return this.#scanner.found;
  }

  push(chunk: Buffer): Buffer {
    const safe = this.#scanner.push(chunk);
    return this.#endsAFrame(chunk) ? Buffer.concat([safe, this.#scanner.flush()]) : safe;
  }

  #endsAFrame(chunk: Buffer): boolean {
    for (let at = 0; at < chunk.length; ) {
      if (this.#payloadLeft > 0) {
        const taken = Math.min(this.#payloadLeft, chunk.length - at);
        this.#payloadLeft -= taken;
        at += taken;
        continue;
      }
      this.#header.push(chunk[at++] as number);
      const length = payloadLength(this.#header);
      if (length === undefined) continue;
      this.#payloadLeft = length;
      this.#header = [];
    }
    return this.#payloadLeft === 0 && this.#header.length === 0;
  }
}

/** RFC 6455, section 5.2, for a server's frames, which carry no masking key. Undefined until the header is whole. */
function payloadLength([, second, ...extended]: readonly number[]): number | undefined {
  if (second === undefined) return undefined;
  const short = second & 0x7f;
  if (short < 126) return short;
  if (extended.length < (short === 126 ? 2 : 8)) return undefined;
  return extended.reduce((length, byte) => length * 256 + byte, 0);
}
