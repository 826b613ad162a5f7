import fc from "fast-check";
import { expect, test } from "vitest";
import { textFrom } from "../testkit/fuzz.ts";
import { formatDuration, parseDuration, parseRate, parseSize } from "./units.ts";

const MS = { ms: 1, s: 1e3, sec: 1e3, m: 6e4, min: 6e4, h: 36e5, d: 864e5 };
const BYTES = { B: 1, KB: 2 ** 10, KiB: 2 ** 10, MB: 2 ** 20, MiB: 2 ** 20, GB: 2 ** 30, GiB: 2 ** 30 };

const unitOf = (units) => fc.constantFrom(...Object.entries(units));
const amounts = fc.integer({ min: 1, max: 40_000 }).map((quarters) => quarters / 4);
const gaps = fc.constantFrom("", " ", "\u00a0", "\u202f", "\t");

test("a duration or size is its amount times its unit, however it is spaced and in any letter case", () => {
  for (const [parse, units] of [
    [parseDuration, MS],
    [parseSize, BYTES],
  ]) {
    fc.assert(
      fc.property(amounts, gaps, unitOf(units), (amount, gap, [unit, scale]) => {
        const text = `${gap}${amount}${gap}${unit}${gap}`;
        expect([parse(text), parse(text.toUpperCase())]).toEqual(Array(2).fill(Math.round(amount * scale)));
      }),
      { numRuns: 300 },
    );
  }
});

test("a rate is its count over its period", () => {
  fc.assert(
    fc.property(amounts, gaps, fc.constantFrom("", "1", "15"), unitOf(MS), (count, gap, periods, [unit, ms]) => {
      const perSecond = (count * 1000) / (Number(periods || 1) * ms);
      expect(parseRate(`${count}${gap}/${gap}${periods && periods + gap}${unit}`)).toBe(perSecond);
    }),
    { numRuns: 300 },
  );
});

test("other text is refused, and never read as some other amount", () => {
  const pieces = ["0", "1", "5", "999999", ".", ",", "-", "+", "e", " ", "/", "/", "s", "s", "m", "kb", "constructor"];
  const AMOUNT = String.raw`\s*\d+(\.\d+)?\s*`;
  fc.assert(
    fc.property(textFrom(pieces, 5), (text) => {
      for (const [parse, form] of [
        [parseDuration, `${AMOUNT}(m|s|ms)`],
        [parseSize, `${AMOUNT}kb`],
        [parseRate, String.raw`${AMOUNT}/(${AMOUNT}|\s*)(m|s|ms)`],
      ]) {
        const value = parse(text);
        if (value === undefined) continue;
        expect(text.trimEnd()).toMatch(new RegExp(`^${form}$`));
        expect(Number.isFinite(value) && value >= 0).toBe(true);
      }
    }),
    { numRuns: 3000 },
  );
});

test.for(["1/.5s", "0/s", "1/0s", "1,5/s", "1e3/s", "5"])("%s is not a rate", (text) => {
  expect(parseRate(text)).toBeUndefined();
});

test.for(["0 ms", "300 ms", "1500 ms", "90 s", "10 min", "36 h", "7 d"])("%s is quoted as it was written", (text) => {
  expect(formatDuration(parseDuration(text))).toBe(text);
});
