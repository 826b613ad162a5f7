/** Whether memory and descriptors stay flat over a soak. */
import { MiB } from "../../proto/units.ts";
import type { Fleet } from "../fleet/fleet.ts";
import { PCX_NAMES } from "../fleet/names.ts";
import { listProcesses } from "./processes.ts";
import { type Verdict, verdict } from "./verdict.ts";

const MAX_MEMORY_GROWTH = 0.1;
const MAX_MORE_DESCRIPTORS = 4;
const LEAST_READINGS = 20;

interface Reading {
  readonly pid: number;
  readonly bytes: number;
  readonly descriptors: number;
}

/** By process, oldest first. */
export type Readings = Map<string, Reading[]>;

export interface Trend {
  readonly name: string;
  /** The median of each quarter of the soak. */
  readonly bytes: readonly number[];
  readonly descriptors: readonly number[];
}

/** Of each pcx process, and of the module that each node agent runs. */
export function takeReadings(fleet: Fleet, readings: Readings): void {
  for (const { machine, pid, bytes, descriptors } of listProcesses()) {
    if (!PCX_NAMES.includes(machine)) continue;
    const name = pid === fleet.machines[machine].pid ? machine : `${machine}'s module`;
    if (!readings.has(name)) readings.set(name, []);
    readings.get(name)?.push({ pid, bytes, descriptors });
  }
}

function quarterMedians(values: readonly number[]): number[] {
  return [0, 1, 2, 3].map((quarter) => {
    const sorted = values
      .slice((quarter * values.length) / 4, ((quarter + 1) * values.length) / 4)
      .sort((a, b) => a - b);
    return sorted[sorted.length >> 1] ?? Number.NaN;
  });
}

export function trendsOf(readings: Readings): Trend[] {
  return [...readings].map(([name, series]) => ({
    name,
    bytes: quarterMedians(series.map(({ bytes }) => bytes)),
    descriptors: quarterMedians(series.map(({ descriptors }) => descriptors)),
  }));
}

/** The first quarter is warming up, so the last is held to the second. Medians pass over the swell of each fault. */
export function stayedFlat(readings: Readings): Verdict {
  const growth = trendsOf(readings).flatMap(({ name, bytes: [, early = 0, , late = 0], descriptors }) => {
    const [, few = 0, , many = 0] = descriptors;
    return [
      late > early * (1 + MAX_MEMORY_GROWTH) ? `${name} grew by ${((late - early) / MiB).toFixed(1)} MB` : [],
      many > few + MAX_MORE_DESCRIPTORS ? `${name} went from ${few} descriptors to ${many}` : [],
    ].flat();
  });
  const unfit = PCX_NAMES.flatMap((name) => {
    const series = readings.get(name) ?? [];
    if (series.length < LEAST_READINGS) return `${name} was read only ${series.length} times; soak for longer`;
    return series[0]?.pid === series.at(-1)?.pid ? [] : `${name} was started anew`;
  });
  return verdict("memory and descriptors stay flat", { processes: readings.size }, [...growth, ...unfit]);
}
