import fc from "fast-check";
import { expect, test } from "vitest";
import { fairShares, wholeShares } from "./fair-share.ts";

const limits = fc.integer({ min: 1, max: 10_000 });
const wants = fc.array(fc.oneof(fc.nat(5), fc.nat(20_000), fc.constant(Infinity)), { minLength: 1, maxLength: 20 });
const sum = (amounts: number[]) => amounts.reduce((total, amount) => total + amount, 0);
const ROUNDING = 1e-6;

test("a modest want is met, the rest is split evenly, and what nobody wants is spread", () => {
  expect(fairShares(100, [10, 500, 80])).toEqual([10, 45, 45]);
  expect(fairShares(100, [0, 60])).toEqual([20, 80]);
});

test("shares add up to the limit, and nobody goes short while another holds more", () => {
  fc.assert(
    fc.property(limits, wants, (limit, wanted) => {
      const shares = fairShares(limit, wanted);
      expect(sum(shares)).toBeCloseTo(limit);
      const short = shares.filter((share, index) => share < (wanted[index] as number) - ROUNDING);
      expect(Math.min(...short)).toBeGreaterThan(Math.max(...shares) - ROUNDING);
    }),
  );
});

test("whole shares add up to the limit too, each within one of what it was", () => {
  fc.assert(
    fc.property(limits, wants, (limit, wanted) => {
      const shares = fairShares(limit, wanted);
      const whole = wholeShares(shares);
      expect(sum(whole)).toBe(limit);
      for (const [index, share] of whole.entries()) {
        expect(Number.isInteger(share) && share >= 0).toBe(true);
        expect(Math.abs(share - (shares[index] as number))).toBeLessThan(1 + ROUNDING);
      }
    }),
  );
});
