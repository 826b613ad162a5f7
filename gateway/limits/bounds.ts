import type { Limits } from "../../proto/limits.ts";
import { MINUTE, parseDuration, parseRate, SECOND } from "../../proto/units.ts";

/** One rate and concurrency, and whose they are. */
export interface Bound {
  /** The same on every gateway. */
  readonly key: string;
  /** As a refusal names it: `connection github`. */
  readonly holder: string;
  readonly perSecond: number;
  readonly concurrency: number;
  readonly queueMs: number;
}

export interface Timeouts {
  readonly connectMs: number;
  readonly headersMs: number;
  readonly idleMs: number;
}

/** A list of one, or none if the limits set neither rate nor concurrency. */
export function boundsOf(key: string, holder: string, limits: Limits | undefined): Bound[] {
  if (limits?.rate === undefined && limits?.concurrency === undefined) return [];
  const perSecond = parseRate(limits.rate ?? "") ?? Infinity;
  const queueMs = parseDuration(limits.queue ?? "") ?? SECOND;
  return [{ key, holder, perSecond, concurrency: limits.concurrency ?? Infinity, queueMs }];
}

/** Where several limits name a time, the shortest holds. */
export function timeoutsOf(...all: (Limits | undefined)[]): Timeouts {
  const shortest = (field: "connect" | "timeout" | "idle", otherwise: number): number => {
    const named = all.flatMap((limits) => (limits?.[field] ? (parseDuration(limits[field]) ?? []) : []));
    return named.length > 0 ? Math.min(...named) : otherwise;
  };
  return {
    connectMs: shortest("connect", 10 * SECOND),
    headersMs: shortest("timeout", 10 * MINUTE),
    idleMs: shortest("idle", 10 * MINUTE),
  };
}
