import { expect, onTestFinished, test, vi } from "vitest";

/** `attempt` does the job at a size, and throws or rejects if it is refused. */
export type Limit = readonly [what: string, most: number, attempt: (size: number) => unknown, refusal: string | RegExp];

/** A test for each: the job is done at the limit, and one past it is refused in these words. */
export function testLimits(limits: readonly Limit[]): void {
  test.for(limits)("%s: %i, and not one more", async ([, most, attempt, refusal]) => {
    await attempt(most);
    await expect(async () => attempt(most + 1)).rejects.toThrow(refusal);
  });
}

export function many<T>(count: number, make: (at: number) => T): T[] {
  return Array.from({ length: count }, (_, at) => make(at));
}

/** An object with this many keys. */
export function keyed<T>(count: number, value: T, prefix = "k"): Record<string, T> {
  return Object.fromEntries(many(count, (at) => [`${prefix}${at}`, value]));
}

export function text(length: number): string {
  return "x".repeat(length);
}

/** Timers and `performance.now` move only when the current test moves them. Sockets work as ever. */
export function stopClock(): void {
  vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout", "setInterval", "clearInterval", "performance"] });
  onTestFinished(() => void vi.useRealTimers());
}
