import type { FailureCode, PcxError } from "../../../proto/failure.ts";
import { foundNoCapacity, UndeliveredError } from "../../../proto/module/call.ts";
import { SECOND } from "../../../proto/units.ts";
import type { RetryPolicy } from "../language/program.ts";

/** For a call that cannot have had an effect, whatever the step says: about a minute in all. */
const AUTOMATIC_RETRY = { attempts: 12, firstMs: 100, longestMs: 10 * SECOND };

const TRANSIENT_CODES: readonly FailureCode[] = [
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
export function retryDelay(attempt: FailedAttempt, retry: RetryPolicy | undefined): number | undefined {
  const { error, number, repeatable } = attempt;
  if (retry && number < retry.attempts && (retry.on?.includes(error.code) ?? isTransient(attempt)))
    return Math.min(retry.delayMs * retry.backoff ** (number - 1), retry.maxDelayMs);
  const isHarmless = foundNoCapacity(error) || (repeatable && error.code === "outcome_unknown");
  return isHarmless && number < AUTOMATIC_RETRY.attempts
    ? Math.min(AUTOMATIC_RETRY.firstMs * 2 ** (number - 1), AUTOMATIC_RETRY.longestMs)
    : undefined;
}

function isTransient({ error, repeatable, onlyFetches, status = 500 }: FailedAttempt): boolean {
  // A call that ran out of time may have been acted on.
  if (error.code === "timeout") return repeatable || onlyFetches || error instanceof UndeliveredError;
  const isRefusal = status >= 400 && status < 500 && status !== 408 && status !== 429;
  return TRANSIENT_CODES.includes(error.code) && !isRefusal;
}
