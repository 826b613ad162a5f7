import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { Backlog } from "./queue.ts";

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
  const seen = { waits: [] as number[], refused: 0, waiting: 0 };
  const begin = (arrivedAt: number) => {
    seen.waits.push(now - arrivedAt);
    seen.waiting--;
    now += COST_MS;
  };
  const backlog = new Backlog(begin, () => MAX_WAIT_MS);
  let readAt = 0;
  function run(seconds: number, arrivals: (sinceLastTurnMs: number) => number) {
    Object.assign(seen, { waits: [], refused: 0 });
    for (const until = now + seconds * 1000; now < until; ) {
      if (turns.length === 0) now += 1;
      for (let left = arrivals(now - readAt); left > 0; left--) {
        const isRefused = backlog.join(now) !== undefined;
        seen[isRefused ? "refused" : "waiting"]++;
        if (isRefused) now += refusalMs;
      }
      readAt = now;
      for (const turn of turns.splice(0)) turn();
    }
    return { served: seen.waits.length / seconds, refused: seen.refused / seconds, lastWait: seen.waits.at(-1) };
  }
  return {
    backlog,
    offer: (perSecond: number, seconds: number) => run(seconds, (ms) => Math.round((ms * perSecond) / 1000)),
    keepBusy: (connections: number, seconds: number) => run(seconds, () => connections - seen.waiting),
  };
}

test("under lasting overload the excess is refused and the wait is bounded, until the load falls", () => {
  const { backlog, offer } = gateway();
  expect(offer(9600, 3).refused).toBe(0);
  offer(9600, 8);

  const { served, refused, lastWait } = offer(9600, 5);
  expect([served / 8000, refused / 8000]).toEqual([expect.closeTo(1, 1), expect.closeTo(0.2, 1)]);
  expect(lastWait).toBeLessThan(1.1 * MAX_WAIT_MS);
  expect(backlog.isShedding).toBe(true);

  offer(4000, 2);
  expect(backlog.isShedding).toBe(false);
  expect(offer(15_000, 1).refused).toBe(0);
});

test("a gateway that is merely busy refuses nothing, even when it keeps stalling", () => {
  const { keepBusy } = gateway();
  expect(keepBusy(3500, 10)).toMatchObject({ refused: 0, served: expect.closeTo(8000, -2) });
  for (let stalls = 0; stalls < 10; stalls++) {
    now += 5000;
    expect(keepBusy(1000, 0.01).refused).toBe(0);
  }
  expect(keepBusy(6000, 10).refused).toBeGreaterThan(0);
});

test("clients that ask again as soon as they are refused leave most of the CPU for serving", () => {
  const { keepBusy } = gateway(0.45 * COST_MS);
  keepBusy(12_000, 5);
  const { served, refused } = keepBusy(12_000, 5);
  expect(refused).toBeGreaterThan(0);
  expect(served / 8000).toBeGreaterThan(0.8);
});

test("what piled up in a stall is all served", () => {
  const { offer } = gateway();
  offer(4000, 3);
  now += 2000;
  expect(offer(4000, 5)).toMatchObject({ refused: 0, lastWait: expect.closeTo(0, -1) });
});

test("requests begin in order, after some sockets have been accepted, and no more than 20,000 wait", () => {
  const begun: number[] = [];
  const backlog = new Backlog<number>(
    (request) => begun.push(request),
    () => MAX_WAIT_MS,
  );
  const refusals = Array.from({ length: 20_001 }, (_, request) => backlog.join(request)).filter(Boolean);
  expect(refusals).toMatchObject([{ code: "overloaded" }]);

  const begunByTurn = Array.from({ length: 34 }, () => {
    backlog.noteAccepted();
    turns.shift()?.();
    return begun.length;
  });
  expect(begunByTurn).toEqual([...Array(16).fill(0), ...Array(17).fill(64), 128]);
  while (turns.length > 0) turns.shift()?.();
  expect(begun).toEqual([...Array(20_000).keys()]);
});

test("while sockets are being accepted, a request waits out the turn in which it was read", () => {
  const begun: number[] = [];
  const backlog = new Backlog<number>(
    (request) => begun.push(request),
    () => MAX_WAIT_MS,
  );
  for (let request = 0; request <= 16; request++) {
    backlog.join(request);
    backlog.noteAccepted();
    turns.shift()?.();
  }
  expect(begun).toEqual([...Array(16).keys()]);
  turns.shift()?.();
  expect(begun.at(-1)).toBe(16);
});
