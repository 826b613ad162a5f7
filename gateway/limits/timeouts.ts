import type { Limits } from "../../proto/config/limits.ts";
import { MINUTE, parseDuration, SECOND } from "../../proto/units.ts";

export interface Timeouts {
  readonly connectMs: number;
  readonly headersMs: number;
  readonly idleMs: number;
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
