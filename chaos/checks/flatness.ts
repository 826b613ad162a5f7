/** Whether memory and descriptors stay flat over the second half of a soak. */
import { MINUTE, MiB } from "../../proto/units.ts";
import type { Fleet } from "../fleet/fleet.ts";
import { type Memory, memoryOf, type Resident } from "../fleet/memory.ts";
import { PCX_NAMES } from "../fleet/names.ts";
import { listProcesses } from "./processes.ts";
import { LEAST_WINDOWS, lowestOfEach, type Point, slopeOf } from "./slope.ts";
import { type Verdict, verdict } from "./verdict.ts";

export interface Reading extends Resident {
  readonly at: number;
  readonly name: string;
  readonly pid: number;
  readonly descriptors: number;
  /** A module has no gauge. */
  readonly memory?: Memory | undefined;
}

interface Measure {
  readonly title: string;
  /** The most that it may gain in a minute. */
  readonly limit: number;
  pointsOf(readings: readonly Reading[]): Point[];
}

/** Garbage piles up from one full collection to the next, so only the lowest reading between two counts. */
function withoutGarbage(size: keyof Memory): Measure["pointsOf"] {
  return (readings) =>
    lowestOfEach(
      readings.flatMap(({ at, memory }) => (memory ? [[memory.collections, [at, memory[size] / MiB]]] : [])),
    );
}

export const MEASURES: readonly Measure[] = [
  { title: "MB of live heap", limit: 0.05, pointsOf: withoutGarbage("heap") },
  { title: "MB from malloc", limit: 0.1, pointsOf: withoutGarbage("malloc") },
  {
    title: "MB resident",
    limit: 0.2,
    pointsOf: (readings) =>
      readings.map(({ at, resident, outsideHeap, memory }) => [at, (memory ? outsideHeap : resident) / MiB]),
  },
  {
    title: "descriptors",
    limit: 0.1,
    pointsOf: (readings) => readings.map(({ at, descriptors }) => [at, descriptors]),
  },
];

export interface Trend {
  readonly name: string;
  readonly wasRestarted: boolean;
  /** One for each of `MEASURES`. */
  readonly measures: readonly { readonly last: number | undefined; readonly perMinute: number | undefined }[];
}

/** Of each pcx process, and of the module that each node agent runs. */
export function takeReadings(fleet: Fleet): Reading[] {
  const at = Date.now();
  return listProcesses().flatMap(({ machine, pid, resident, outsideHeap, descriptors }) => {
    if (!PCX_NAMES.includes(machine)) return [];
    const name = pid === fleet.machines[machine].pid ? machine : `${machine}'s module`;
    return { at, name, pid, resident, outsideHeap, descriptors, memory: memoryOf(pid) };
  });
}

/** `readings` are oldest first. */
export function trendsOf(readings: readonly Reading[]): Trend[] {
  const to = readings.at(-1)?.at ?? 0;
  const from = ((readings[0]?.at ?? 0) + to) / 2;
  return [...new Set(readings.map(({ name }) => name))].sort().map((name) => {
    const own = readings.filter((reading) => reading.name === name);
    const measures = MEASURES.map(({ pointsOf }) => {
      const points = pointsOf(own);
      // A process with little to do collects seldom. Going further back for it can only add some of its warming up.
      const slope = slopeOf(points, Math.min(from, points.at(-LEAST_WINDOWS)?.[0] ?? from), to);
      return { last: points.at(-1)?.[1], perMinute: slope && slope * MINUTE };
    });
    return { name, wasRestarted: own.findLast(({ at }) => at <= from)?.pid !== own.at(-1)?.pid, measures };
  });
}

function breachesOf({ name, wasRestarted, measures }: Trend): string[] {
  // A module has no gauge, and its node agent may start it again.
  const isPcx = PCX_NAMES.some((each) => each === name);
  if (isPcx && wasRestarted) return [`${name} was started anew`];
  return MEASURES.flatMap(({ title, limit }, index) => {
    const perMinute = measures[index]?.perMinute;
    if (perMinute === undefined) return isPcx ? `${name} has too few readings of ${title}; soak for longer` : [];
    return perMinute > limit
      ? `${name} gains ${perMinute.toFixed(3)} ${title} a minute, over the limit of ${limit}`
      : [];
  });
}

export function stayedFlat(readings: readonly Reading[]): Verdict {
  const trends = trendsOf(readings);
  const unread = PCX_NAMES.filter((name) => !trends.some((trend) => trend.name === name));
  return verdict("memory and descriptors stay flat", { processes: trends.length }, [
    ...trends.flatMap(breachesOf),
    ...unread.map((name) => `${name} was never read`),
  ]);
}
