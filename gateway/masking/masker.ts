import { formsOf } from "./forms.ts";

export const MASK = "*";

/** The search reads groups of this many bytes. No secret is shorter. */
const GROUP_BYTES = 4;
const FILTER_BITS = 15;
const HASH_A = 0x2c1b3c6d;
const HASH_B = 0x297a2d39;
/** A longer stride would put more groups in the filter, and save little. */
const MAX_STRIDE = 128;

export type ByteRange = readonly [start: number, end: number];

/** Finds one connection's secrets. A mask is as long as what it hides, so lengths and framing stay true. */
export class Masker {
  readonly #needles: readonly Buffer[];
  /** The same bytes as Node gives header text: one character each. */
  readonly #texts: readonly string[];
  readonly #shortest: number;
  readonly #longest: number;
  readonly #isFirstByte = new Uint8Array(256);
  /** Groups that are read this far apart cannot miss a needle. */
  readonly #stride: number;
  /** A Bloom filter of the groups that start in a needle's first `stride` bytes. */
  readonly #filter = new Int32Array(2 ** FILTER_BITS / 32);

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
    this.#stride = Math.min(this.#shortest - GROUP_BYTES + 1, MAX_STRIDE);
    for (const needle of this.#needles) {
      this.#isFirstByte[needle[0] as number] = 1;
      for (let at = 0; at < this.#stride; at++) {
        for (const multiplier of [HASH_A, HASH_B]) {
          const hash = hashOf(needle.readInt32LE(at), multiplier);
          (this.#filter[hash >>> 5] as number) |= 1 << hash;
        }
      }
    }
  }

  /**
   * One pass for all the needles, which samples the bytes and looks closer only where the filter says so. The stride is
   * fixed so that no read waits for the one before, as it does in a search that skips by what it has read.
   */
  find(bytes: Buffer): ByteRange[] {
    const spans: ByteRange[] = [];
    const view = new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
    const stride = this.#stride;
    for (let at = this.#nextSuspect(view, stride - 1); at >= 0; at = this.#nextSuspect(view, at + stride))
      this.#findStarting(bytes, at - stride + 1, at, spans);
    return spans;
  }

  /** The next group that the filter may hold, or -1. This loop is nearly all the cost of masking. */
  #nextSuspect(view: DataView, from: number): number {
    const filter = this.#filter;
    const stride = this.#stride;
    for (let at = from, last = view.byteLength - GROUP_BYTES; at <= last; at += stride) {
      const group = view.getInt32(at, true);
      if (hasBit(filter, hashOf(group, HASH_A)) && hasBit(filter, hashOf(group, HASH_B))) return at;
    }
    return -1;
  }

  #findStarting(bytes: Buffer, first: number, last: number, spans: ByteRange[]): void {
    const isFirstByte = this.#isFirstByte;
    for (let start = first; start <= last; start++) {
      if (!isFirstByte[bytes[start] as number]) continue;
      for (const needle of this.#needles) {
        if (sharedLength(needle, bytes, start) === needle.length) spans.push([start, start + needle.length]);
      }
    }
  }

  maskText(text: string): string {
    if (text.length < this.#shortest || !this.#texts.some((needle) => text.includes(needle))) return text;
    const bytes = Buffer.from(text, "latin1");
    for (const [start, end] of this.find(bytes)) bytes.fill(MASK, start, end);
    return bytes.toString("latin1");
  }

  /** The length of the longest ending of `bytes` that the next bytes could turn into a secret. */
  openEnding(bytes: Buffer): number {
    const isFirstByte = this.#isFirstByte;
    for (let at = Math.max(0, bytes.length - this.#longest + 1); at < bytes.length; at++) {
      if (!isFirstByte[bytes[at] as number]) continue;
      for (const needle of this.#needles) if (beginsAt(needle, bytes, at)) return bytes.length - at;
    }
    return 0;
  }
}

function hashOf(group: number, multiplier: number): number {
  return Math.imul(group, multiplier) >>> (32 - FILTER_BITS);
}

function hasBit(bits: Int32Array, index: number): boolean {
  return ((bits[index >>> 5] as number) & (1 << index)) !== 0;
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
