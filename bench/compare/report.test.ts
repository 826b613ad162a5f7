import { expect, test } from "vitest";
import { median, spread } from "./report.ts";
import { ratios } from "./rounds.ts";

test("the median is by value, and is no number when nothing was measured", () => {
  expect([median([10, 9, 100]), median([4, 1, 3, 2]), median([])]).toEqual([10, 2.5, Number.NaN]);
});

test("a ratio compares rounds that ran together", () => {
  const standing = (...rates) => ({ rounds: rates.map((perSecond) => ({ perSecond })) });
  expect(spread(ratios(standing(200, 100, 900), standing(100, 100, 300)))).toBe("2.00 (1.00 to 3.00)");
});
