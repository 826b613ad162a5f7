import fc from "fast-check";
import { expect, test } from "vitest";
import { Decimal, parseJson, parseNumber, parseRecord, stringifyJson } from "./json.ts";
import { mayRound } from "./json-scan.ts";

test.each([
  ["9007199254740991", 9007199254740991],
  ["0.30000000000000004", 0.30000000000000004],
  ["1e+300", 1e300],
  ["9007199254740992", 9007199254740992n],
  ["7615917337495251239", 7615917337495251239n],
  ["-340282366920938463463374607431768211455", -340282366920938463463374607431768211455n],
  ...["0.1234567890123456789", "12345678.123456789", "9007199254740993.0", "1e400", "-1E-400", "1.2345e-323"].map(
    (digits) => [digits, new Decimal(digits)],
  ),
  ["9".repeat(401), new Decimal("9".repeat(401))],
])("%s keeps its digits, alone and nested", (digits, value) => {
  expect(parseJson(digits)).toStrictEqual(value);
  const text = `{"a":[1,{"b":${digits}}],"c":"${digits}"}`;
  expect(parseJson(text)).toStrictEqual({ a: [1, { b: value }], c: digits });
  expect(stringifyJson(parseJson(text))).toBe(text);
});

test("whatever stands beside a long number is read and written as the platform does it", () => {
  const id = "7615917337495251239";
  const tricky = fc.string({ unit: fc.constantFrom('"', "\\", id, ":", ",", "1e400") });
  fc.assert(
    fc.property(fc.jsonValue(), tricky, fc.constantFrom(0, 2), (value, text, indent) => {
      const written = JSON.stringify([{ [text]: text }, value, "ID", text], null, indent).replace('"ID"', id);
      const read = parseJson(written);
      expect(read[2]).toBe(BigInt(id));
      expect(stringifyJson(read, indent)).toBe(written);
    }),
    { numRuns: 500 },
  );
});

test("any number is read the same amid short strings, long ones and none", () => {
  const number = fc.stringMatching(/^-?(0|[1-9]\d{0,20})(\.\d{1,20})?([eE][-+]?\d{1,3})?$/);
  const beside = fc.constantFrom("0", '"a"', `"${"a".repeat(5000)}"`);
  fc.assert(
    fc.property(number, beside, (digits, other) => {
      expect(parseJson(`[${other},${digits}]`)[1]).toStrictEqual(parseNumber(digits));
    }),
    { numRuns: 1000 },
  );
});

test("a decimal of 16 or 17 digits is a number only if a double prints as it, alone or in a list", () => {
  const double = fc.oneof(
    fc.tuple(fc.noBias(fc.bigInt(1n, 2n ** 53n)), fc.integer({ min: 0, max: 75 })).map(([n, e]) => Number(n) / 2 ** e),
    fc.integer({ min: -20, max: 56 }).map((exponent) => 2 ** exponent),
  );
  fc.assert(
    fc.property(double, fc.constantFrom(16, 17), (value, length) => {
      for (const written of [value.toPrecision(length), value.toExponential(length - 1)]) {
        for (const last of "0123456789") {
          const digits = written.replace(/\d(?=e|$)/, last);
          expect(parseJson(digits)).toStrictEqual(parseNumber(digits));
          expect(parseJson(`[0.30000000000000004, -${digits}]`)[1]).toStrictEqual(parseNumber(`-${digits}`));
        }
      }
    }),
    { numRuns: 300 },
  );
});

test.each([
  "[1703980800123456,9007199254740991]",
  "[0.30000000000000004, -0.012345678901234568, 1.2345678901234568e-05, 1e-07]",
  '{"id":"7615917337495251239","key":"07c3e123-41e5-4e123-8e400"}',
])("%s is cleared by the scan alone", (text) => {
  expect(mayRound(text, () => true)).toBe(false);
});

test("a repeated key, __proto__ and an object that looks like a Decimal stay data", () => {
  const read = parseJson('{"a":"x","a":9007199254740993,"__proto__":9007199254740993,"b":{"digits":"1"}}');
  expect(stringifyJson(read)).toBe('{"a":9007199254740993,"__proto__":9007199254740993,"b":{"digits":"1"}}');
});

test("text that is not JSON is refused, with or without a long number", () => {
  for (const text of ["", "{9007199254740993:1}", "[09007199254740993]", '["9007199254740993]']) {
    expect(() => parseJson(text)).toThrow(SyntaxError);
  }
});

test("JSON.stringify names a Decimal and does not round it", () => {
  expect(() => JSON.stringify([new Decimal("0.1234567890123456789")])).toThrow("would round 0.1234567890123456789");
  expect(() => new Decimal('1,"admin":true')).toThrow("is not a JSON number");
});

test("a record gives back each double that was stored in it, and rounds no other number", () => {
  const doubles = fc.array(fc.double({ noNaN: true, noDefaultInfinity: true }).map((each) => each + 0));
  fc.assert(fc.property(doubles, (stored) => void expect(parseRecord(JSON.stringify(stored))).toEqual(stored)));
  expect(parseRecord("[1000000000000000000,7615917337495251239]")).toEqual([1e18, 7615917337495251239n]);
});
