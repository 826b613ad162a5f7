import { expect, test } from "vitest";
import { MiB } from "../proto/units.ts";
import { callsResumed, fleetRecovered, gatewaysServed } from "./checks/availability.ts";
import { changesKept, refusalsKept, resultsKept, runsEnded } from "./checks/durability.ts";
import { stayedFlat } from "./checks/flatness.ts";
import { noneLeft } from "./checks/processes.ts";
import { confirmedOnce, insideUnreached, secretKept, sentOnce, sentWithApproval } from "./checks/safety.ts";
import { PCX_NAMES } from "./fleet/names.ts";
import { History } from "./history.ts";
import { resumedAt } from "./recovery.ts";
import { seededSchedule } from "./schedule.ts";

const NO_LOG = { records: [], dropped: 0 };
const NOTHING = { audit: [], slots: [], listedRuns: [], runs: new Map(), logs: { refusals: NO_LOG, traffic: NO_LOG } };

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
  const outside = { effects: [], payments: [], intrusions: [], keys: new Map() };
  const verdicts = [
    ...[changesKept, refusalsKept, resultsKept, gatewaysServed, callsResumed].map((check) => check(history, NOTHING)),
    runsEnded(NOTHING),
    insideUnreached(outside, NOTHING),
    sentOnce(outside),
    sentWithApproval(outside, history),
    confirmedOnce(outside, history),
    secretKept({ secret: "s", leaks: [], machines: {}, outside }, NOTHING),
    fleetRecovered(history, []),
    noneLeft([], []),
    stayedFlat(new Map()),
  ];
  for (const { breaches } of verdicts) expect(breaches).toContainEqual(expect.stringMatching(/^there were no /));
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

test("memory that climbs is not flat; warming up and brief swells are", () => {
  const breaches = (megabytesAt, pidAt = () => 1) => {
    const series = Array.from({ length: 600 }, (_, at) => ({ pid: pidAt(at), bytes: megabytesAt(at) * MiB }));
    return stayedFlat(new Map(PCX_NAMES.map((name) => [name, series]))).breaches;
  };
  expect(breaches((at) => Math.min(50 + at / 3, 100) + (at % 50 < 5 ? 80 : 0))).toEqual([]);
  expect(breaches((at) => 100 + at / 20)).toContain("host-1 grew by 15.0 MB");
  expect(breaches(() => 100, Math.sign)).toContain("host-1 was started anew");
});

test("a seed gives one schedule, with every kind of fault in it", () => {
  expect(seededSchedule(7)).toEqual(seededSchedule(7));
  expect(seededSchedule(7)).not.toEqual(seededSchedule(8));
  for (let seed = 1; seed <= 100; seed++) {
    const faults = seededSchedule(seed).flatMap((episode) => episode.flatMap((stage) => stage.faults));
    const kinds = new Set(faults.map(({ kind }) => kind));
    expect(kinds).toEqual(new Set(["kill", "freeze", "cut", "leader", "quorum", "fill", "flip", "restart"]));
  }
});
