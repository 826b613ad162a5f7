import type { Limits } from "../../proto/config/limits.ts";
import { MINUTE, parseDuration, SECOND } from "../../proto/units.ts";

export const DEFAULT_CONNECT_MS = 10 * SECOND;
export const DEFAULT_HEADERS_MS = 10 * MINUTE;
export const DEFAULT_IDLE_MS = 10 * MINUTE;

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
    connectMs: shortest("connect", DEFAULT_CONNECT_MS),
    headersMs: shortest("timeout", DEFAULT_HEADERS_MS),
    idleMs: shortest("idle", DEFAULT_IDLE_MS),
  };
}
