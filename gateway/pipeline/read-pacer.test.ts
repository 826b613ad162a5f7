import { setImmediate as nextTurn } from "node:timers/promises";
import { expect, test } from "vitest";
import { ReadPacer } from "./read-pacer.ts";

test("replies pause once a turn has read 512 KB, and resume two a turn, oldest first", async () => {
  const pacer = new ReadPacer();
  expect([pacer.count(511 * 1024), pacer.count(1024)]).toEqual([true, false]);
  const resumed = [];
  for (const reply of [2, 3, 1]) pacer.onTurn(reply, () => resumed.push(reply));
  await nextTurn();
  expect([resumed, pacer.count(1024)]).toEqual([[1, 2], true]);
  await nextTurn();
  expect(resumed).toEqual([1, 2, 3]);
});
