import type { Limits } from "../../proto/config/limits.ts";
import { parseDuration, parseRate, SECOND } from "../../proto/units.ts";

export const DEFAULT_QUEUE_MS = SECOND;
export const MAX_EXACT_CONCURRENCY = 64;
export const MAX_EXACT_PER_SECOND = 100;

/** One rate and concurrency, and whose they are. */
export interface Limit {
  /** The same on every gateway. */
  readonly key: string;
  /** As a refusal names it: `connection github`. */
  readonly holder: string;
  /** As the user wrote it: `5/min`. */
  readonly rate?: string | undefined;
  readonly perSecond: number;
  readonly concurrency: number;
  readonly queueMs: number;
}

/** A list of one, or none if the limits set neither rate nor concurrency. */
export function compileLimits(key: string, holder: string, limits: Limits | undefined): Limit[] {
  if (limits?.rate === undefined && limits?.concurrency === undefined) return [];
  const { rate, concurrency = Infinity } = limits;
  const perSecond = parseRate(rate ?? "") ?? Infinity;
  return [
    { key, holder, rate, perSecond, concurrency, queueMs: parseDuration(limits.queue ?? "") ?? DEFAULT_QUEUE_MS },
  ];
}

/** Too small to split among gateways, so one coordinator admits each of its requests. */
export function isSmall({ perSecond, concurrency }: Limit): boolean {
  return concurrency <= MAX_EXACT_CONCURRENCY || perSecond <= MAX_EXACT_PER_SECOND;
}
