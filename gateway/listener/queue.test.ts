import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { RequestQueue } from "./queue.ts";

const MAX_WAIT_MS = 500;
/** A gateway that serves 8,000 requests a second. */
const COST_MS = 0.125;

let now = 0;
let turns: (() => void)[] = [];

beforeEach(() => {
  now = 0;
  turns = [];
  vi.stubGlobal("performance", { now: () => now });
  vi.stubGlobal("setImmediate", (turn: () => void) => turns.push(turn));
});
afterEach(() => void vi.unstubAllGlobals());

/** An event loop on a clock of its own. Each turn reads the requests that `arrivals` says have come. */
function gateway(refusalMs = 0) {
  const seen = { waits: [] as number[], refusalWaits: [] as number[], waiting: 0 };
  const answer =
    (waits: "waits" | "refusalWaits", costMs: number) =>
    ({ arrivedAt }) => {
      seen[waits].push(now - arrivedAt);
      seen.waiting--;
      now += costMs;
    };
  const deps = { begin: answer("waits", COST_MS), refuse: answer("refusalWaits", refusalMs) };
  const queue = new RequestQueue({ ...deps, maxWaitMs: () => MAX_WAIT_MS });
  let readAt = 0;
  function run(seconds: number, arrivals: (sinceLastTurnMs: number) => number) {
    Object.assign(seen, { waits: [], refusalWaits: [] });
    for (const until = now + seconds * 1000; now < until; ) {
      if (turns.length === 0) now += 1;
      const count = arrivals(now - readAt);
      readAt = now;
      for (let left = count; left > 0; left--) {
        seen.waiting++;
        queue.add({ arrivedAt: now });
      }
      for (const turn of turns.splice(0)) turn();
    }
    const { waits, refusalWaits } = seen;
    const longestWait = [...waits, ...refusalWaits].reduce((longest, wait) => Math.max(longest, wait), 0);
    return { served: waits.length / seconds, refused: refusalWaits.length / seconds, longestWait };
  }
  return {
    queue,
    offer: (perSecond: number, seconds: number) => run(seconds, (ms) => Math.round((ms * perSecond) / 1000)),
    keepBusy: (connections: number, seconds: number) => run(seconds, () => connections - seen.waiting),
  };
}

test("from the start of an overload the excess is refused and no wait is long, until the load falls", () => {
  const { queue, offer } = gateway();
  expect(offer(16_000, 3).longestWait).toBeLessThan(1.1 * MAX_WAIT_MS);

  const { served, refused, longestWait } = offer(9600, 60);
  expect([served / 8000, refused / 8000]).toEqual([expect.closeTo(1, 1), expect.closeTo(0.2, 1)]);
  expect(longestWait).toBeLessThan(1.1 * MAX_WAIT_MS);
  expect(queue.hasShedWithin(1000)).toBe(true);

  offer(4000, 2);
  expect(queue.hasShedWithin(1000)).toBe(false);
  expect(offer(15_000, 0.4).refused).toBe(0);
});

test("a gateway that is merely busy refuses nothing, nor does one with under 1,000 waiting that keeps stalling", () => {
  const { keepBusy } = gateway();
  expect(keepBusy(3500, 10)).toMatchObject({ refused: 0, served: expect.closeTo(8000, -2) });
  keepBusy(1000, 1);
  for (let stalls = 0; stalls < 10; stalls++) {
    now += 5000;
    expect(keepBusy(1000, 0.01).refused).toBe(0);
  }
  expect(keepBusy(6000, 10).refused).toBeGreaterThan(0);
});

test("clients that were refused after a stall, but fit, are all served again", () => {
  const { keepBusy } = gateway();
  keepBusy(2000, 1);
  now += 1000;
  expect(keepBusy(2000, 10).refused).toBeGreaterThan(0);
  expect(keepBusy(2000, 5).refused).toBe(0);
});

test("clients that ask again as soon as they are refused leave two fifths of the CPU for serving", () => {
  const { keepBusy } = gateway(0.25 * COST_MS);
  keepBusy(12_000, 5);
  const { served, refused } = keepBusy(12_000, 5);
  expect(refused).toBeGreaterThan(0);
  expect(served / 8000).toBeGreaterThan(0.4);
});

test("what piled up in a stall is served, unless it is more than can be served in time", () => {
  const { offer } = gateway();
  offer(4000, 3);
  now += 900;
  expect(offer(4000, 5).refused).toBe(0);
  now += 5000;
  const { refused, served } = offer(4000, 5);
  expect([refused > 0, served > 4000]).toEqual([true, true]);
});

test("requests begin in order, after some sockets have been accepted, and no more than 20,000 wait", () => {
  const [begun, refusals] = [[], []];
  const queue = new RequestQueue({
    begin: ({ number }) => begun.push(number),
    refuse: (_, fault) => refusals.push(fault),
    maxWaitMs: () => MAX_WAIT_MS,
  });
  for (let number = 0; number <= 20_000; number++) queue.add({ number, arrivedAt: now });
  expect(refusals).toMatchObject([{ code: "overloaded" }]);

  const begunByTurn = Array.from({ length: 258 }, () => {
    queue.noteAccepted();
    turns.shift()?.();
    return begun.length;
  });
  expect(begunByTurn).toEqual([...Array(128).fill(0), ...Array(129).fill(64), 128]);
  while (turns.length > 0) turns.shift()?.();
  expect(begun).toEqual([...Array(20_000).keys()]);
});

test("short of an overload, accepting takes whole turns only once sockets have kept coming for 100 ms", () => {
  let begun = 0;
  const queue = new RequestQueue({ begin: () => begun++, refuse() {}, maxWaitMs: () => MAX_WAIT_MS });
  for (let number = 0; number < 1000; number++) queue.add({ arrivedAt: now });
  function batchOfTurn(hasAccepted: boolean) {
    begun = 0;
    now += 40;
    if (hasAccepted) queue.noteAccepted();
    turns.shift()();
    return begun;
  }
  expect([true, true, true, true, true, false, true].map(batchOfTurn)).toEqual([64, 64, 64, 0, 0, 64, 64]);
});

test("the newest go first only while the oldest callers have given up, so a patient one is not passed over for long", () => {
  function firstTwoTurns(gaveUp: number) {
    const begun = [];
    const queue = new RequestQueue({ begin: ({ at }) => begun.push(at), refuse() {}, maxWaitMs: () => MAX_WAIT_MS });
    for (let at = 0; at < 200; at++) queue.add({ at, arrivedAt: now, hasLeft: at < gaveUp });
    return [1, 2].map(() => {
      turns.pop()();
      return begun.splice(0);
    });
  }
  const from = (first: number) => Array.from({ length: 64 }, (_, at) => first + at);
  expect(firstTwoTurns(0)).toEqual([from(0), from(64)]);
  expect(firstTwoTurns(2)).toEqual([[...from(136), 0, 1], from(2)]);
});
