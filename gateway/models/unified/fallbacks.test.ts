import { Registry } from "prom-client";
import { expect, test, vi } from "vitest";
import { many } from "../../../testkit/limits.ts";
import { Fallbacks, MAX_COOLDOWN_MS, MAX_COOLDOWNS } from "./fallbacks.ts";

const SPARE = { connection: "spare", model: "m" };
const A_DAY = ["retry-after", "86400"];
const isPassedOver = (fallbacks, target) => fallbacks.rested("w", [target, SPARE])[0] === SPARE;

test("of too many rate-limited models, the oldest is asked again", () => {
  const fallbacks = new Fallbacks(new Registry());
  const targets = many(MAX_COOLDOWNS + 1, (at) => ({ connection: "ai", model: `m${at}` }));
  for (const target of targets) fallbacks.noteRateLimit("w", target, A_DAY);
  expect(targets.slice(0, 2).map((target) => isPassedOver(fallbacks, target))).toEqual([false, true]);
});

test("a model is passed over for at most an hour, whatever it asks", async ({ onTestFinished }) => {
  const now = vi.spyOn(performance, "now").mockReturnValue(1);
  onTestFinished(() => now.mockRestore());
  const fallbacks = new Fallbacks(new Registry());
  const target = { connection: "ai", model: "m" };
  fallbacks.noteRateLimit("w", target, A_DAY);
  now.mockReturnValue(MAX_COOLDOWN_MS);
  expect(isPassedOver(fallbacks, target)).toBe(true);
  now.mockReturnValue(MAX_COOLDOWN_MS + 2);
  await expect.poll(() => isPassedOver(fallbacks, target)).toBe(false);
});
