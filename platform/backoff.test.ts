import { expect, test } from "vitest";
import { backoffMs, retryAfterMs } from "./backoff.ts";

test.for([
  [1, 100],
  [3, 400],
  [5, 1000],
  [5000, 1000],
] as const)("after %i failures the wait is a little under %i ms", ([failures, fullMs]) => {
  const waitMs = backoffMs(failures, { firstMs: 100, maxMs: 1000 });
  expect(waitMs).toBeGreaterThanOrEqual(0.75 * fullMs);
  expect(waitMs).toBeLessThanOrEqual(fullMs);
});

test.for([
  [" 2 ", 2000],
  ["0.5", 500],
  ["Thu, 01 Jan 1970 00:01:00 GMT", 50_000],
  ["Thu, 01 Jan 1970 00:00:01 GMT", 0],
  ["Thursday, 01-Jan-70 00:01:00 GMT", 50_000],
  ["Thu Jan  1 00:01:00 1970", 50_000],
  ["-1", undefined],
  ["soon 3", undefined],
  [undefined, undefined],
] as const)("Retry-After: %s asks for %s ms", ([header, waitMs]) => {
  expect(retryAfterMs(header, 10_000)).toBe(waitMs);
});
