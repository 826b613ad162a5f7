import type { Limits } from "../../proto/limits.ts";
import { parseDuration, parseRate, SECOND } from "../../proto/units.ts";

/** One rate and concurrency, and whose they are. */
export interface Limit {
  /** The same on every gateway. */
  readonly key: string;
  /** As a refusal names it: `connection github`. */
  readonly holder: string;
  readonly perSecond: number;
  readonly concurrency: number;
  readonly queueMs: number;
}

/** A list of one, or none if the limits set neither rate nor concurrency. */
export function compileLimits(key: string, holder: string, limits: Limits | undefined): Limit[] {
  if (limits?.rate === undefined && limits?.concurrency === undefined) return [];
  const perSecond = parseRate(limits.rate ?? "") ?? Infinity;
  const queueMs = parseDuration(limits.queue ?? "") ?? SECOND;
  return [{ key, holder, perSecond, concurrency: limits.concurrency ?? Infinity, queueMs }];
}
