/** Traffic and model spend over time: what gateways tell hosts, and what the API gives. */
import { z } from "zod";

/** Of the requests that ended in some span of time. Its size does not depend on how many they were. */
export interface Sums {
  requests: number;
  errors: number;
  refusals: number;
  limited: number;
  cost: number;
  /** How many replies fell in each of `latencyBandOf`'s bands. */
  readonly latencies: Record<number, number>;
}

export function noSums(): Sums {
  return { requests: 0, errors: 0, refusals: 0, limited: 0, cost: 0, latencies: {} };
}

/** A gateway's sums since its last report, by workspace. */
export interface ActivityReport {
  readonly at: number;
  readonly sums: readonly (readonly [workspace: string, sums: Sums])[];
}

/** So the middle of a band is within 9% of all that is in it. */
const BANDS_A_DOUBLING = 4;
const SHORTEST_MS = 0.1;

export function latencyBandOf(ms: number): number {
  return Math.floor(Math.log2(Math.max(1, ms / SHORTEST_MS)) * BANDS_A_DOUBLING);
}

export function middleOfBand(band: number): number {
  return SHORTEST_MS * 2 ** ((band + 0.5) / BANDS_A_DOUBLING);
}

export const ACTIVITY_RANGES = ["5m", "1h", "24h"] as const;
export type ActivityRange = (typeof ACTIVITY_RANGES)[number];

export const ActivityQuery = z.strictObject({ range: z.enum(ACTIVITY_RANGES).optional().describe("Default: 1h.") });
export type ActivityQuery = z.infer<typeof ActivityQuery>;

const Percentile = z.number().nullable().describe("Until the upstream's headers, within 10%. Null with no reply.");
const Figures = z.object({
  requests: z.number().describe("By known callers, logged or not."),
  errors: z.number().describe("Allowed, and then failed or were answered with a 5xx."),
  refusals: z.number().describe("Denied."),
  limited: z.number().describe("Turned away by a limit."),
  cost: z.number().describe("Of model calls, in US dollars."),
  p50Ms: Percentile,
  p95Ms: Percentile,
  p99Ms: Percentile,
});
export type Figures = z.infer<typeof Figures>;

export const Activity = z.object({
  stepMs: z.number(),
  filledMs: z.number().describe("How much of the last bucket's time has passed."),
  buckets: z
    .array(Figures.extend({ at: z.string().describe("When it began.") }))
    .describe("Oldest first, with none left out. The last is still filling."),
  total: Figures,
});
export type Activity = z.infer<typeof Activity>;
