import { expect, test, vi } from "vitest";
import { many } from "../testkit/limits.ts";
import { Confirmer, MAX_HELD } from "./confirmer.ts";

test("a caller has only so many requests held at once, which costs another caller nothing", async () => {
  const confirmer = new Confirmer({ state: {}, broadcast: { subscribe: () => () => {} } }, { get() {} }, {});
  const ask = vi.spyOn(confirmer.questions, "ask").mockReturnValue(new Promise(() => {}));
  const terms = { timeLeftMs: Infinity, signal: new AbortController().signal };
  const hold = (caller) => confirmer.hold({ workspace: "default", content: { caller } }, terms);
  many(MAX_HELD, () => hold("ci"));
  await expect(hold("ci")).rejects.toMatchObject({ code: "rate_limited" });
  void hold("other");
  expect([confirmer.held, ask.mock.calls.length]).toEqual([MAX_HELD + 1, MAX_HELD + 1]);
});
