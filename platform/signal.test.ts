import { expect, test, vi } from "vitest";
import { Aborter, toAbortSignal } from "./signal.ts";

test("it aborts once, with the first reason, and tells only those who still listen", () => {
  const aborter = new Aborter();
  const [stays, leaves, late] = [vi.fn(), vi.fn(), vi.fn()];
  for (const listener of [stays, leaves]) aborter.addEventListener("abort", listener);
  aborter.removeEventListener("abort", leaves);
  expect(aborter.aborted).toBe(false);
  aborter.abort("first");
  aborter.addEventListener("abort", late);
  aborter.abort("second");
  expect(aborter).toMatchObject({ aborted: true, reason: "first" });
  expect([stays, leaves, late].map((listener) => listener.mock.calls.length)).toEqual([1, 0, 0]);
});

test("Node's own signal follows it, whether made before or after it aborts", () => {
  const aborter = new Aborter();
  const before = toAbortSignal(aborter);
  expect(before.aborted).toBe(false);
  aborter.abort("why");
  expect([before.reason, toAbortSignal(aborter).reason]).toEqual(["why", "why"]);
});
