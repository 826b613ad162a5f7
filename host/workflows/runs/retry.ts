import type { FailureCode, PcxError } from "../../../proto/failure.ts";
import { UndeliveredError } from "../../../proto/module/call.ts";
import { durationMs, SECOND } from "../../../proto/units.ts";
import type { Retry } from "../../../proto/workflow/format.ts";

/** For a call that cannot have had an effect, whatever the step says: about a minute in all. */
const UNASKED = { attempts: 12, firstMs: 100, longestMs: 10 * SECOND };

const MAY_PASS: readonly FailureCode[] = [
  "rate_limited",
  "overloaded",
  "unavailable",
  "dns_failed",
  "connect_failed",
  "tls_failed",
  "upstream_failed",
  "internal",
];

export interface FailedAttempt {
  readonly error: PcxError;
  /** From 1. */
  readonly number: number;
  /** A read, or a tool that honours the idempotency key. */
  readonly repeatable: boolean;
  /** An HTTP GET or HEAD. */
  readonly onlyFetches: boolean;
  /** What the upstream answered, if one did. */
  readonly status: number | undefined;
}

/** How long until the next attempt, or undefined if there is none. */
export function retryDelay(attempt: FailedAttempt, retry: Retry | undefined): number | undefined {
  const { error, number, repeatable } = attempt;
  if (retry && number < retry.attempts && (retry.on?.includes(error.code) ?? mayPass(attempt))) {
    const { delay = "1s", backoff = 2, maxDelay = "10min" } = retry;
    return Math.min(durationMs(delay) * backoff ** (number - 1), durationMs(maxDelay));
  }
  const neverArrived =
    error instanceof UndeliveredError && (error.code === "unavailable" || error.code === "overloaded");
  const isHarmless = neverArrived || (repeatable && error.code === "outcome_unknown");
  return isHarmless && number < UNASKED.attempts
    ? Math.min(UNASKED.firstMs * 2 ** (number - 1), UNASKED.longestMs)
    : undefined;
}

function mayPass({ error, repeatable, onlyFetches, status = 500 }: FailedAttempt): boolean {
  // A call that ran out of time may have been acted on.
  if (error.code === "timeout") return repeatable || onlyFetches || error instanceof UndeliveredError;
  const isRefusal = status >= 400 && status < 500 && status !== 408 && status !== 429;
  return MAY_PASS.includes(error.code) && !isRefusal;
}
