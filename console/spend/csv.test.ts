import { expect, test } from "vitest";
import { csvOf } from "./csv.ts";
import { daysIn, periodsAt } from "./periods.ts";

const FIGURES = {
  calls: 1,
  failed: 0,
  estimated: 0,
  unpriced: 0,
  cachedTokens: 0,
  cacheWriteTokens: 0,
  outputTokens: 2,
};
const rowOf = (sum) =>
  csvOf([{ ...FIGURES, inputTokens: 1, cost: 1, ...sum }], ["model"]).replace(/^.*\r\n|\r\n$/g, "");

test.each([
  ["gpt-5/mini", '"gpt-5/mini"'],
  ['a,"b"\nc', '"a,""b""\nc"'],
  ["=1+1", `"'=1+1"`],
  [" +1", `"' +1"`],
  ["-1", `"'-1"`],
  ["@cf/llama", `"'@cf/llama"`],
  ["a;=1", `"a;'=1"`],
])("the name %j stays text", (model, cell) => {
  expect(rowOf({ model })).toBe(`${cell},1,0,0,0,1,0,0,2,1`);
});

test("figures have every digit and no exponent, and an unknown cost is empty", () => {
  expect(rowOf({ inputTokens: 12_345_678_901, cost: 2e-7 })).toBe(",1,0,0,0,12345678901,0,0,2,0.0000002");
  expect(rowOf({ cost: 123_456.789_012 })).toMatch(/,123456\.789012$/);
  expect(rowOf({ cost: null })).toMatch(/,2,$/);
});

test("a period has the days that its label says", () => {
  const periods = periodsAt(new Date("2028-03-01T00:30Z"));
  expect(periods["2028-02"]).toEqual({ label: "February 2028", since: "2028-02-01", until: "2028-02-29" });
  expect(periods["2027-12"]).toMatchObject({ since: "2027-12-01", until: "2027-12-31" });
  expect(["today", "7d", "", "2028-03"].map((name) => daysIn(periods[name]).length)).toEqual([1, 7, 30, 1]);
});
