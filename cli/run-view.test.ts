import { expect, test } from "vitest";
import { describeRun } from "./run-view.ts";

const failedStep = { status: "failed", log: [], error: { code: "timeout", detail: "no reply came" } };

function shownFor(detail: string) {
  const run = { id: "run_1", workflow: "w", version: 1, status: "failed", steps: { a: failedStep } };
  return describeRun({ ...run, error: { code: "timeout", detail } }).join("\n");
}

test("a run's error is shown unless it only repeats that of a step", () => {
  expect(shownFor("step a: no reply came").match(/no reply came/g)).toHaveLength(1);
  expect(shownFor("outputs.n must be a number")).toMatch(/no reply came.*outputs.n must be a number/s);
});
