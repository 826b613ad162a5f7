import { expect, test } from "vitest";
import { Gate } from "./gate.ts";
import { Pass } from "./pass.ts";

test("a limit keeps 10,000 waiters, admits them in order, and refuses the next at once", async () => {
  const gate = new Gate({ key: "k", holder: "connection api", perSecond: Infinity, concurrency: 1, queueMs: 60_000 });
  const admitted: number[] = [];
  const refused: number[] = [];
  const passes = Array.from(
    { length: 10_002 },
    (_, index) => new Pass([gate], { onAdmitted: () => admitted.push(index), fail: () => refused.push(index) }),
  );

  for (const pass of passes) pass.onTurn();
  expect({ admitted, refused }).toEqual({ admitted: [0], refused: [10_001] });
  for (const pass of passes) await pass.release();
  expect(admitted).toEqual(Array.from({ length: 10_001 }, (_, index) => index));
});
