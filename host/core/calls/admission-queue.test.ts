import { setImmediate as nextTurn } from "node:timers/promises";
import { expect, test, vi } from "vitest";
import { Aborter } from "../../../platform/signal.ts";
import { many, stopClock } from "../../../testkit/limits.ts";
import { createStartQueue } from "../../workflows/workflows.ts";
import { AdmissionQueue } from "./admission-queue.ts";

const limits = { capacity: 10, maxWaiting: 10, maxWaitMs: 60_000, refusal: "full" };

test("work is admitted in order as room is freed, and what is heavier than all the room goes alone", async () => {
  const queue = new AdmissionQueue(limits);
  const admitted = [];
  const first = await queue.enter(8);
  const [heavy] = [99, 1].map((weight) => queue.enter(weight).finally(() => admitted.push(weight)));
  first.lowerTo(1);
  await nextTurn();
  expect(admitted).toEqual([]);
  first.lowerTo(0);
  await nextTurn();
  expect(admitted).toEqual([99]);
  (await heavy).lowerTo(9);
  await nextTurn();
  expect(admitted).toEqual([99, 1]);
});

test("work whose caller has left is never done, and holds up nobody", async () => {
  const queue = new AdmissionQueue(limits);
  const left = new Aborter();
  await queue.enter(9);
  const [dropped, behind] = [queue.enter(5, left), queue.run(async () => "done")];
  left.abort();
  await expect(dropped).rejects.toMatchObject({ code: "cancelled" });
  expect(await behind).toBe("done");
  await expect(queue.enter(1, left)).rejects.toMatchObject({ code: "cancelled" });
});

test("waiting starts keep their order for 250 ms, and then the newest goes first", async () => {
  stopClock();
  const queue = createStartQueue();
  const tickets = await Promise.all(Array.from({ length: 64 }, () => queue.enter(1)));
  const admitted = [];
  for (const start of [1, 2, 3]) void queue.enter(1).then(() => admitted.push(start));
  for (const ms of [250, 1, 1]) {
    await vi.advanceTimersByTimeAsync(ms);
    tickets.pop().lowerTo(0);
  }
  await vi.advanceTimersByTimeAsync(0);
  expect(admitted).toEqual([1, 3, 2]);
});

test("a deferred queue waits for a quiet turn, but not for ever", async () => {
  const queue = new AdmissionQueue(limits);
  let turns = 0;
  let admittedAt = -1;
  queue.defer();
  void queue.run(async () => (admittedAt = turns));
  for (; turns < 1100; turns++) await nextTurn().then(() => queue.defer());
  expect(admittedAt).toBeGreaterThanOrEqual(999);
  expect(await queue.run(async () => "done")).toBe("done");
});

test("64 runs start at once and 2,000 wait, for 5 s at most", async () => {
  stopClock();
  const queue = createStartQueue();
  const tickets = await Promise.all(many(64, () => queue.enter(1)));
  const waiting = many(2000, () => queue.enter(1).catch(({ code }) => code));
  await expect(queue.enter(1)).rejects.toMatchObject({ code: "overloaded" });
  vi.advanceTimersByTime(4999);
  tickets[0].lowerTo(0);
  expect(await waiting.pop()).toHaveProperty("lowerTo");
  vi.advanceTimersByTime(1);
  expect(new Set(await Promise.all(waiting))).toEqual(new Set(["overloaded"]));
});
