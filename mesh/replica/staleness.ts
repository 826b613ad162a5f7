import type { Failure } from "../../proto/failure.ts";
import { SECOND } from "../../proto/units.ts";

/** A replica checks several times a second, so a shorter bound would refuse requests while all is well. */
const LEAST_STALE_MS = SECOND;

const NEVER_CURRENT: Failure = {
  code: "unavailable",
  detail: "this process has not yet caught up with the configuration; if that lasts, its log says why",
};

/** Why a replica is too old to decide by: it might lack a revocation. */
export function staleness({ currentAt }: { readonly currentAt: number }, maxStaleMs: number): Failure | undefined {
  if (currentAt === 0) return NEVER_CURRENT;
  if (Date.now() - currentAt <= Math.max(maxStaleMs, LEAST_STALE_MS)) return undefined;
  const since = new Date(currentAt).toISOString();
  return {
    code: "unavailable",
    detail: `this process has not reached the mesh since ${since}, which is past maxStale; restore its link to NATS`,
  };
}
