import { setImmediate as nextTurn } from "node:timers/promises";
import { expect, test } from "vitest";
import { ReadPacer } from "./read-pacer.ts";

test("replies pause once a turn has read 512 KB, and the oldest gets the next turn's bytes", async () => {
  const pacer = new ReadPacer();
  expect([pacer.count(511 * 1024), pacer.count(1024)]).toEqual([true, false]);
  const resumed = [];
  for (const reply of [2, 3, 1]) pacer.onTurn(reply, () => resumed.push(reply) === 1 && pacer.count(512 * 1024));
  await nextTurn();
  expect(resumed).toEqual([1]);
  await nextTurn();
  expect(resumed).toEqual([1, 2, 3]);
});

test("eight requests start in a turn, and the others follow in order", async () => {
  const pacer = new ReadPacer();
  const sent = [];
  const requests = Array.from({ length: 12 }, (_, at) => at);
  for (const request of requests) pacer.start(request, () => sent.push(request));
  expect(sent).toHaveLength(8);
  await nextTurn();
  expect(sent).toEqual(requests);
});
