import fc from "fast-check";
import { expect, test } from "vitest";
import { formsOf } from "./forms.ts";
import { MaskedFrames } from "./masked-frames.ts";
import { Masker } from "./masker.ts";
import { MAX_UNHELD_BYTES, Scanner } from "./scanner.ts";

// Two letters make secrets that overlap themselves, and text that is full of near misses.
const twoLetters = (minLength: number, maxLength: number) =>
  fc.string({ unit: fc.constantFrom("a", "b"), minLength, maxLength });
const cuts = fc.array(fc.integer({ min: 1, max: 12 }), { minLength: 1 });

function maskerOf(secret: string): Masker {
  return Masker.of([secret]) as Masker;
}

function piecesOf(bytes: Buffer, sizes: number[]): Buffer[] {
  const pieces: Buffer[] = [];
  for (let at = 0; at < bytes.length; at += pieces.at(-1)?.length ?? 0) {
    pieces.push(bytes.subarray(at, at + (sizes[pieces.length % sizes.length] as number)));
  }
  return pieces;
}

function scan(secret: string, text: string, sizes: number[]): string {
  const scanner = new Scanner(maskerOf(secret));
  const passed = piecesOf(Buffer.from(text), sizes).map((piece) => scanner.push(piece));
  return Buffer.concat([...passed, scanner.flush()]).toString();
}

test("however a stream is cut, each secret is masked past its first bytes, and nothing else changes", () => {
  fc.assert(
    fc.property(twoLetters(6, 10), fc.array(twoLetters(0, 12)), cuts, (secret, fillers, sizes) => {
      const text = fillers.join(secret);
      const starts = [...text].flatMap((_, at) => (text.startsWith(secret, at) ? [at] : []));
      const within = (at: number, skipped: number) =>
        starts.some((start) => at >= start + skipped && at < start + secret.length);
      const expected = [...text].map((letter, at) =>
        within(at, MAX_UNHELD_BYTES) ? "\\*" : within(at, 0) ? `[*${letter}]` : letter,
      );
      expect(scan(secret, text, sizes)).toMatch(new RegExp(`^${expected.join("")}$`));
    }),
    { numRuns: 1000 },
  );
});

test("a secret does not survive in base64 at any offset, in a URL or in JSON", () => {
  const encodings = [
    (text: string) => Buffer.from(text).toString("base64"),
    (text: string) => Buffer.from(text).toString("base64url"),
    (text: string) => encodeURIComponent(Buffer.from(text).toString("base64")),
    (text: string) => new URLSearchParams({ text }).toString(),
    encodeURIComponent,
    JSON.stringify,
  ];
  const secrets = fc.string({ minLength: 12, maxLength: 40 }).filter((secret) => !secret.includes("*"));
  fc.assert(
    fc.property(secrets, fc.string(), fc.string(), cuts, (secret, before, after, sizes) => {
      for (const encode of encodings) {
        expect(scan(secret, encode(before + secret + after), sizes)).toContain("*".repeat(secret.length - 3));
      }
    }),
    { numRuns: 300 },
  );
});

test("with several secrets in any bytes, the search finds just what a plain one does", () => {
  const secrets = fc.array(fc.string({ unit: "grapheme", minLength: 6, maxLength: 300, size: "max" }), {
    minLength: 1,
    maxLength: 3,
  });
  const pieces = fc.array(fc.tuple(fc.nat(), fc.nat(3), fc.uint8Array({ maxLength: 5 })), { maxLength: 8 });
  fc.assert(
    fc.property(secrets, pieces, (all, chosen) => {
      const forms = [...new Set(all.flatMap(formsOf))].map((form) => Buffer.from(form));
      const bytes = Buffer.concat(
        chosen.flatMap(([at, cut, noise]) => [forms[at % forms.length].subarray(0, -cut || undefined), noise]),
      );
      const plainly = forms.flatMap((form) => {
        const spans = [];
        for (let at = bytes.indexOf(form); at >= 0; at = bytes.indexOf(form, at + 1))
          spans.push([at, at + form.length]);
        return spans;
      });
      expect(Masker.of(all).find(bytes).sort()).toEqual(plainly.sort());
    }),
    { numRuns: 50 },
  );
});

test("a WebSocket frame that ends as a secret begins is passed on whole, whatever its size", () => {
  const frameOf = (size: number) => {
    const length = size < 126 ? [size] : size < 65_536 ? [126, size >> 8, size] : [127, 0, 0, 0, 0, 0, 1, 0, size];
    return Buffer.concat([Buffer.from([0x81, ...length]), Buffer.from("secret-".padStart(size, "."))]);
  };
  const frames = new MaskedFrames(maskerOf("secret-key"));
  for (const frame of [7, 125, 126, 65_535, 65_536].map(frameOf)) {
    const passed = piecesOf(frame, [1, 2, 4096]).map((piece) => frames.push(piece));
    expect(Buffer.concat(passed).equals(frame)).toBe(true);
  }
});
