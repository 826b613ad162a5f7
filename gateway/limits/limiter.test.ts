import { expect, test } from "vitest";
import { Limiter } from "./limiter.ts";
import { Ticket } from "./ticket.ts";

test("a limit keeps 10,000 waiters, admits them in order, and refuses the next at once", async () => {
  const limiter = new Limiter({
    key: "k",
    holder: "connection api",
    perSecond: Infinity,
    concurrency: 1,
    queueMs: 60_000,
  });
  const admitted: number[] = [];
  const refused: number[] = [];
  const tickets = Array.from(
    { length: 10_002 },
    (_, index) => new Ticket([limiter], { onAdmitted: () => admitted.push(index), fail: () => refused.push(index) }),
  );

  for (const ticket of tickets) ticket.acquire();
  expect({ admitted, refused }).toEqual({ admitted: [0], refused: [10_001] });
  for (const ticket of tickets) await ticket.release();
  expect(admitted).toEqual(Array.from({ length: 10_001 }, (_, index) => index));
});
