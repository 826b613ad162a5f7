import { formsOf } from "./forms.ts";

export const MASK = "*";

export type Span = readonly [start: number, end: number];

/** Finds one connection's secrets. A mask is as long as what it hides, so lengths and framing stay true. */
export class Masker {
  readonly #needles: readonly Buffer[];
  /** The same bytes as Node gives header text: one character each. */
  readonly #texts: readonly string[];
  readonly #shortest: number;
  readonly #longest: number;
  readonly #isFirstByte = new Uint8Array(256);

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
    for (const needle of this.#needles) this.#isFirstByte[needle[0] as number] = 1;
  }

  find(bytes: Buffer): Span[] {
    const spans: Span[] = [];
    for (const needle of this.#needles) {
      for (let at = bytes.indexOf(needle); at >= 0; at = bytes.indexOf(needle, at + 1))
        spans.push([at, at + needle.length]);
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

function beginsAt(needle: Buffer, bytes: Buffer, at: number): boolean {
  const length = bytes.length - at;
  if (length >= needle.length) return false;
  for (let index = 0; index < length; index++) if (needle[index] !== bytes[at + index]) return false;
  return true;
}
