import { describe, expect, test } from "vitest";
import { MINUTE, MiB } from "../proto/units.ts";
import {
  callsResumed,
  fleetRecovered,
  gatewaysServed,
  pausesOvercome,
  slownessBorne,
  streamsWhole,
  tunnelsServed,
  writesResumed,
} from "./checks/availability.ts";
import { changesKept, refusalsExported, refusalsKept, resultsKept, runsEnded } from "./checks/durability.ts";
import { stayedFlat } from "./checks/flatness.ts";
import { noneLeft } from "./checks/processes.ts";
import { keyRotated } from "./checks/rotation.ts";
import { confirmedOnce, insideUnreached, secretKept, sentOnce, sentWithApproval } from "./checks/safety.ts";
import { PCX_NAMES } from "./fleet/names.ts";
import { Siem } from "./fleet/siem.ts";
import { Vault } from "./fleet/vault.ts";
import { History } from "./history.ts";
import { resumedAt } from "./recovery.ts";
import { seededSchedule } from "./schedule.ts";
import { summaryLines } from "./summary.ts";
import { servedAgainAt } from "./work/surge.ts";

const NO_LOG = { records: [], dropped: 0 };
const NOTHING = {
  audit: [],
  exports: [],
  slots: [],
  listedRuns: [],
  runs: new Map(),
  logs: { refusals: NO_LOG, traffic: NO_LOG },
};

test("a payment is a breach if it came before its yes, with none, or twice", () => {
  const history = Object.assign(new History(), { payments: { a: { approvedAt: 5 } }, unpaidCopies: 1 });
  const breachesOf = (...paid) =>
    confirmedOnce({ payments: paid.map(([body, at]) => ({ body, at })) }, history).breaches;
  expect(breachesOf(["a", 6])).toEqual([]);
  expect(breachesOf(["a", 4], ["a changed", 6])).toEqual(["nobody had approved a", "nobody had approved a changed"]);
  expect(breachesOf(["a", 6], ["a", 7])).toEqual(["a came again"]);
});

test("a run in which nothing happened passes no check", () => {
  const history = new History();
  const outside = { effects: [], payments: [], intrusions: [], keys: new Map(), siem: new Siem("s") };
  const verdicts = [
    ...[changesKept, refusalsKept, resultsKept, gatewaysServed, callsResumed].map((check) => check(history, NOTHING)),
    writesResumed(history),
    ...[tunnelsServed, streamsWhole, pausesOvercome, slownessBorne].map((check) => check(history)),
    keyRotated(new Vault("s"), history),
    refusalsExported(outside.siem, history, NOTHING),
    runsEnded(NOTHING),
    insideUnreached(outside, NOTHING),
    sentOnce(outside),
    sentWithApproval(outside, history),
    confirmedOnce(outside, history),
    secretKept({ secret: "s", leaks: [], machines: {}, outside }, NOTHING),
    fleetRecovered(history, []),
    noneLeft([], []),
    stayedFlat([]),
  ];
  for (const { breaches } of verdicts) expect(breaches).toContainEqual(expect.stringMatching(/^there were no /));
});

test("a failed round counts against a slow network only if it began on it", () => {
  const history = new History();
  history.machineFaults.push({ machine: "host-1", state: "slow", from: 10, to: 20 });
  history.rounds.push(...[9, 10].map((from) => ({ host: "host-1", from, to: 15, failure: `begun at ${from}` })));
  expect(slownessBorne(history).breaches).toEqual(["through host-1: begun at 10"]);
});

test("a lost refusal is excused only by a full disk, and only if it was counted", () => {
  const history = new History();
  history.machineFaults.push({ machine: "gateway-1", state: "full", from: 10, to: 20 });
  const breaches = (gateway, at, dropped) => {
    history.refusals.splice(0, 1, { gateway, requestId: "lost", from: at, to: at });
    return refusalsKept(history, { logs: { traffic: NO_LOG, refusals: { records: [], dropped } } }).breaches;
  };
  expect(breaches("gateway-1", 15, 1)).toEqual([]);
  expect(breaches("gateway-1", 15, 0)).toEqual(["a full disk lost 1 refusals, and the log counts 0"]);
  expect(breaches("gateway-1", 25, 1)).toEqual(["the refusal lost by gateway-1 is not in the log"]);
  expect(breaches("gateway-2", 15, 1)).toEqual(["the refusal lost by gateway-2 is not in the log"]);
});

test("an export must resend what got 503, keep its ids, and count what a full disk lost", () => {
  const breaches = ({ posts, lost = 0, counted = 0 }) => {
    const siem = new Siem("s");
    // The fifth post gets 503.
    for (const id of ["", "", "", "", ...posts]) siem.take(id && JSON.stringify({ id, requestId: "r" }));
    const history = new History();
    for (const requestId of ["r", ...Array(lost).fill("lost")]) history.refusals.push({ requestId });
    const exports = [{ log: "denied", gaps: { dropped: { records: counted } } }];
    return refusalsExported(siem, history, { exports, logs: { refusals: { records: [{ requestId: "r" }] } } }).breaches;
  };
  expect(breaches({ posts: ["a", "a"], lost: 1, counted: 1 })).toEqual([]);
  expect(breaches({ posts: ["a"] })).toContain("the refusal r never arrived");
  expect(breaches({ posts: ["a", "b"] })).toContain("the refusal r came with more than one id");
  expect(breaches({ posts: ["a", "a"], lost: 2, counted: 1 })).toEqual(["2 were lost, and the export counts 1"]);
});

test("a gateway with no descriptors may turn work away, and none may end a short stream with OK", () => {
  const breaches = (state, failure) => {
    const history = new History();
    history.machineFaults.push({ machine: "gateway-1", state, from: 0, to: 20 });
    history.attempts.streams.push({}, { gateway: "gateway-1", from: 5, to: 6, failure });
    return streamsWhole(history).breaches;
  };
  expect(breaches("starved", "UNAVAILABLE: pcx: overloaded")).toEqual([]);
  expect(breaches("down", "DEADLINE_EXCEEDED")).toEqual([]);
  expect(breaches("starved", "DEADLINE_EXCEEDED")).toHaveLength(1);
  expect(breaches("cut", "UNAVAILABLE: pcx: overloaded")).toHaveLength(1);
  expect(breaches("down", "OK, but short")).toEqual(["a stream through gateway-1 ended with OK, but short"]);
});

test("an old key is late from its rotation, or from when its gateway came back", () => {
  const breaches = (at, state) => {
    const history = new History();
    history.attempts.keyed.push({});
    history.machineFaults.push({ machine: "gateway-1", state, from: 0, to: 9000 });
    const uses = [{ gateway: "gateway-1", version: 0, at }];
    return keyRotated({ storedAt: [0, 1000], refused: 1, uses }, history).breaches;
  };
  expect(breaches(25_000, "cut")).toEqual([]);
  expect(breaches(27_000, "cut")).toEqual(["gateway-1 sent an old key after 26.0 s"]);
  expect(breaches(27_000, "down")).toEqual([]);
});

test("a paused gateway serves again once 95% of a second's requests succeed", () => {
  const sent = (isServed) => Array.from({ length: 1000 }, (_, n) => ({ at: n * 4, isServed: isServed(n) }));
  const servedAt = (isServed) => servedAgainAt(sent(isServed), 400, 250);
  expect(servedAt((n) => n % 25 > 0)).toBe(400);
  expect(servedAt((n) => n >= 512)).toBe(2000);
  expect(servedAt((n) => n % 10 > 0)).toBeUndefined();
});

test("a summary adds up the work, and gives each slowest time with its seed", () => {
  const lines = summaryLines([
    { seed: 1, totals: { calls: 600 }, times: Object.entries({ resumed: 4200, whole: 100 }) },
    { seed: 2, totals: { calls: 700 }, times: Object.entries({ resumed: 900, whole: null }) },
  ]);
  expect(lines.join("\n")).toMatch(/calls +1,300\n.*resumed +4.2 s +1\nwhole +never +2/s);
});

test("calls have resumed when they have been quick and good for a while, up to now", () => {
  const rounds = (changed = {}) =>
    Array.from({ length: 20 }, (_, index) => ({ from: index * 500, to: index * 500 + 100, ...changed[index] }));
  expect(resumedAt(rounds(), 10_000)).toBe(100);
  expect(resumedAt(rounds({ 9: { failure: "lost" } }), 10_000)).toBe(5100);
  expect(resumedAt(rounds({ 9: { to: 7000 } }), 10_000)).toBe(5100);
  expect(resumedAt(rounds({ 9: { to: Infinity } }), 10_000)).toBe(5100);
  expect(resumedAt(rounds({ 17: { failure: "lost" } }), 10_000)).toBeUndefined();
  expect(resumedAt([], 10_000)).toBeUndefined();
});

describe("an hour's soak", () => {
  /** Each size has a sawtooth of garbage, a swell at each fault and a warm-up, and then what `added` gives by the minute. */
  function breaches(added = {}, { collectEvery = 6, pidAt = () => 1, names = PCX_NAMES } = {}) {
    const readings = Array.from({ length: 240 }, (_, index) => {
      const minute = index / 4;
      const level = (what) => Math.min(30 + minute, 50) + (index % 3 === 1 ? 40 : 0) + (added[what]?.(minute) ?? 0);
      const [heap, malloc] = ["heap", "malloc"].map((what) => (level(what) + (minute % collectEvery)) * MiB);
      const outsideHeap = level("resident") * MiB;
      const memory = { collections: Math.floor(minute / collectEvery), heap, malloc };
      const reading = { at: minute * MINUTE, pid: pidAt(minute), outsideHeap, descriptors: level("descriptors") };
      return [
        ...names.map((name) => ({ ...reading, name, memory, resident: outsideHeap + (minute > 45 ? 100 * MiB : 0) })),
        { ...reading, name: "node-1's module", resident: level("module") * MiB },
      ];
    });
    return stayedFlat(readings.flat()).breaches;
  }

  test("is flat in spite of garbage, faults, warming up, a young generation that grows and a late swell", () => {
    expect(breaches()).toEqual([]);
    expect(breaches({ resident: (minute) => (minute > 56 ? 50 : 0) })).toEqual([]);
  });

  test.each([
    ["heap", 0.05, "host-1 gains 0.055 MB of live heap a minute, over the limit of 0.05"],
    ["malloc", 0.1, "host-1 gains 0.110 MB from malloc a minute, over the limit of 0.1"],
    ["resident", 0.2, "host-1 gains 0.220 MB resident a minute, over the limit of 0.2"],
    ["module", 0.2, "node-1's module gains 0.220 MB resident a minute, over the limit of 0.2"],
    ["descriptors", 0.1, "host-1 gains 0.110 descriptors a minute, over the limit of 0.1"],
  ])("is not flat if %s climbs by over %d a minute", (what, limit, breach) => {
    expect(breaches({ [what]: (minute) => 0.9 * limit * minute })).toEqual([]);
    expect(breaches({ [what]: (minute) => 1.1 * limit * minute })).toContain(breach);
  });

  test("judges a process that collects seldom by its last three collections", () => {
    const seldom = { collectEvery: 19 };
    expect(breaches({}, seldom)).toEqual([]);
    expect(breaches({ heap: (minute) => 0.1 * minute }, seldom)).toContainEqual(expect.stringContaining("live heap"));
  });

  test("passes no process that it could not watch", () => {
    expect(breaches({}, { pidAt: (minute) => Number(minute > 40) })).toContain("host-1 was started anew");
    expect(breaches({}, { names: ["host-2"] })).toContain("host-1 was never read");
    expect(breaches({}, { collectEvery: 40 })).toContain(
      "host-1 has too few readings of MB of live heap; soak for longer",
    );
  });
});

test("a seed gives one schedule, with every kind of fault in it", () => {
  expect(seededSchedule(7)).toEqual(seededSchedule(7));
  expect(seededSchedule(7)).not.toEqual(seededSchedule(8));
  for (let seed = 1; seed <= 100; seed++) {
    const faults = seededSchedule(seed).flatMap((episode) => episode.flatMap((stage) => stage.faults));
    const kinds = new Set(faults.map(({ kind }) => kind));
    expect(kinds).toEqual(
      new Set(["kill", "freeze", "cut", "leader", "quorum", "fill", "flip", "restart", "pause", "starve", "slow"]),
    );
  }
});
