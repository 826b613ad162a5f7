import { formsOf } from "./forms.ts";

export const MASK = "*";

const PAIR_KINDS = 4096;
const MAX_WINDOW = 255;

export type Span = readonly [start: number, end: number];

/** Finds one connection's secrets. A mask is as long as what it hides, so lengths and framing stay true. */
export class Masker {
  readonly #needles: readonly Buffer[];
  /** The same bytes as Node gives header text: one character each. */
  readonly #texts: readonly string[];
  readonly #shortest: number;
  readonly #longest: number;
  readonly #isFirstByte = new Uint8Array(256);
  /** As many first bytes as every needle has. */
  readonly #window: number;
  /** By the two bytes at the window's end: how far it can move without passing over a needle's start. */
  readonly #skips: Uint8Array;

  /** Undefined if no secret is long enough to look for. */
  static of(secrets: readonly string[]): Masker | undefined {
    const forms = [...new Set(secrets.flatMap(formsOf))];
    return forms.length > 0 ? new Masker(forms) : undefined;
  }

  private constructor(forms: readonly string[]) {
    this.#needles = forms.map((form) => Buffer.from(form));
    this.#texts = this.#needles.map((needle) => needle.toString("latin1"));
    const lengths = this.#needles.map((needle) => needle.length);
    this.#shortest = Math.min(...lengths);
    this.#longest = Math.max(...lengths);
    this.#window = Math.min(this.#shortest, MAX_WINDOW);
    this.#skips = new Uint8Array(PAIR_KINDS).fill(this.#window - 1);
    for (let last = 1; last < this.#window; last++) {
      for (const needle of this.#needles) this.#skips[pairAt(needle, last)] = this.#window - 1 - last;
    }
    for (const needle of this.#needles) this.#isFirstByte[needle[0] as number] = 1;
  }

  /** Wu and Manber's search: one pass for all the needles, which steps over most bytes unread. */
  find(bytes: Buffer): Span[] {
    const spans: Span[] = [];
    const skips = this.#skips;
    for (let last = this.#window - 1; last < bytes.length; ) {
      const skip = skips[pairAt(bytes, last)] as number;
      const start = last + 1 - this.#window;
      last += skip || 1;
      if (skip > 0 || !this.#isFirstByte[bytes[start] as number]) continue;
      for (const needle of this.#needles) {
        if (sharedLength(needle, bytes, start) === needle.length) spans.push([start, start + needle.length]);
      }
    }
    return spans;
  }

  maskText(text: string): string {
    if (text.length < this.#shortest || !this.#texts.some((needle) => text.includes(needle))) return text;
    const bytes = Buffer.from(text, "latin1");
    for (const [start, end] of this.find(bytes)) bytes.fill(MASK, start, end);
    return bytes.toString("latin1");
  }

  /** The length of the longest ending of `bytes` that the next bytes could turn into a secret. */
  openEnding(bytes: Buffer): number {
    for (let at = Math.max(0, bytes.length - this.#longest + 1); at < bytes.length; at++) {
      if (this.#isFirstByte[bytes[at] as number] && this.#needles.some((needle) => beginsAt(needle, bytes, at))) {
        return bytes.length - at;
      }
    }
    return 0;
  }
}

function pairAt(bytes: Buffer, last: number): number {
  return (((bytes[last - 1] as number) << 5) ^ (bytes[last] as number)) & (PAIR_KINDS - 1);
}

/** How much of the needle stands in `bytes` from `at`. */
function sharedLength(needle: Buffer, bytes: Buffer, at: number): number {
  const most = Math.min(needle.length, bytes.length - at);
  let length = 0;
  while (length < most && needle[length] === bytes[at + length]) length++;
  return length;
}

function beginsAt(needle: Buffer, bytes: Buffer, at: number): boolean {
  const left = bytes.length - at;
  return left < needle.length && sharedLength(needle, bytes, at) === left;
}
