import { expect, onTestFinished, test, vi } from "vitest";
import { RefusalPace } from "./refusal-pace.ts";

test("past a burst, one sender's refusals are spaced out, for a second at most, and nobody else's are", async () => {
  vi.useFakeTimers();
  onTestFinished(() => void vi.useRealTimers());
  const pace = new RefusalPace();
  const refuse = (times: number) => Array.from({ length: times }, () => pace.hold("flooder")).filter(Boolean);
  expect(refuse(1000)).toEqual([]);

  let given = 0;
  for (const held of refuse(300)) held?.then(() => given++);
  expect(pace.hold("another")).toBeUndefined();
  expect(pace.hold("flooder", 1000)).toBeUndefined();
  await vi.advanceTimersByTimeAsync(500);
  expect(given).toBe(50);
  await vi.advanceTimersByTimeAsync(500);
  expect(given).toBe(300);

  vi.advanceTimersByTime(10_000);
  expect(refuse(1000)).toEqual([]);
  expect(refuse(12_000)).toHaveLength(10_000);
});
