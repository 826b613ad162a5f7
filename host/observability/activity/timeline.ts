/** Sums by time, at each range's own step. */

import { dollars } from "../../../proto/models/usage.ts";
import {
  ACTIVITY_RANGES,
  type Activity,
  type ActivityRange,
  type Figures,
  middleOfBand,
  noSums,
  type Sums,
} from "../../../proto/telemetry/activity.ts";
import { MINUTE, SECOND } from "../../../proto/units.ts";

const SCALES = {
  "5m": { stepMs: 5 * SECOND, steps: 60 },
  "1h": { stepMs: MINUTE, steps: 60 },
  "24h": { stepMs: 15 * MINUTE, steps: 96 },
} as const;

/** For each range, by the number of steps since 1970. */
export type Timeline = Record<ActivityRange, Record<number, Sums>>;

export function emptyTimeline(): Timeline {
  return { "5m": {}, "1h": {}, "24h": {} };
}

export function addAt(timeline: Timeline, at: number, sums: Sums): void {
  for (const range of ACTIVITY_RANGES) {
    const step = stepAt(range, at);
    const buckets = timeline[range];
    if (!buckets[step]) dropOld(buckets, step - SCALES[range].steps);
    buckets[step] = add(buckets[step] ?? noSums(), sums);
  }
}

/** Makes `timeline` hold both, with `pick` settling each bucket that both have. */
export function merge(timeline: Timeline, other: Timeline, pick: (own: Sums, others: Sums) => Sums): void {
  for (const range of ACTIVITY_RANGES) {
    const buckets = timeline[range];
    for (const [step, others] of Object.entries(other[range]))
      buckets[+step] = pick(buckets[+step] ?? noSums(), others);
    dropOld(buckets, stepAt(range, Date.now()) - SCALES[range].steps);
  }
}

export function add(sums: Sums, more: Sums): Sums {
  for (const field of ["requests", "errors", "refusals", "limited", "cost"] as const) sums[field] += more[field];
  for (const [band, count] of Object.entries(more.latencies))
    sums.latencies[+band] = (sums.latencies[+band] ?? 0) + count;
  return sums;
}

export function chartOf(timeline: Timeline, range: ActivityRange): Activity {
  const { stepMs, steps } = SCALES[range];
  const now = Date.now();
  const first = stepAt(range, now) - steps + 1;
  const all = Array.from({ length: steps }, (_, index) => timeline[range][first + index] ?? noSums());
  return {
    stepMs,
    filledMs: now % stepMs,
    buckets: all.map((sums, index) => ({ at: new Date((first + index) * stepMs).toISOString(), ...figuresOf(sums) })),
    total: figuresOf(all.reduce(add, noSums())),
  };
}

function stepAt(range: ActivityRange, at: number): number {
  return Math.floor(at / SCALES[range].stepMs);
}

function dropOld(buckets: Record<number, Sums>, lastToGo: number): void {
  for (const step of Object.keys(buckets)) if (+step <= lastToGo) delete buckets[+step];
}

function figuresOf({ latencies, cost, ...counts }: Sums): Figures {
  // Whole numbers as keys come in rising order.
  const bands = Object.entries(latencies);
  const replies = bands.reduce((sum, [, count]) => sum + count, 0);
  function percentile(share: number): number | null {
    let left = replies * share;
    for (const [band, count] of bands) {
      left -= count;
      if (left <= 0) return Number(middleOfBand(+band).toPrecision(3));
    }
    return null;
  }
  return { ...counts, cost: dollars(cost), p50Ms: percentile(0.5), p95Ms: percentile(0.95), p99Ms: percentile(0.99) };
}
