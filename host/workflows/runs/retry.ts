import { retryAfterMs } from "../../../platform/backoff.ts";
import type { ConnectionDocument } from "../../../proto/config/documents.ts";
import type { FailureCode, PcxError } from "../../../proto/failure.ts";
import { foundNoCapacity, UndeliveredError } from "../../../proto/module/call.ts";
import { DAY, HOUR, SECOND } from "../../../proto/units.ts";
import type { RetryPolicy } from "../language/program.ts";
import type { StepRecord } from "./state.ts";

/** For a call that does no harm if it is sent again, whatever the step says: about a minute in all. */
const AUTOMATIC_RETRY = { attempts: 12, firstMs: 100, longestMs: 10 * SECOND };
export const MAX_RETRY_AFTER_MS = HOUR;
/** Stripe and many others forget an idempotency key after a day. */
export const KEY_LIFE_MS = DAY;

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

export interface UpstreamAnswer {
  readonly status: number;
  readonly retryAfter?: string | undefined;
}

export interface FailedAttempt {
  readonly error: PcxError;
  /** From 1. */
  readonly number: number;
  /** A read, a GET, or a call whose idempotency key is honoured. */
  readonly repeatable: boolean;
  /** An earlier attempt got no reply, so the upstream may still be working on it. */
  readonly followsLostReply: boolean;
  readonly answer: UpstreamAnswer | undefined;
}

export function requestRepeatableForMs(
  method: string,
  { auth, idempotencyHeader }: Pick<ConnectionDocument, "auth" | "idempotencyHeader"> = {},
): number {
  // A webhook's receiver expects repeats, however late.
  if (method === "GET" || method === "HEAD" || auth?.type === "standard-webhooks") return Infinity;
  return idempotencyHeader === undefined ? 0 : KEY_LIFE_MS;
}

/** Those since the run was last resumed. An attempt that only asked a person uses up no retry. */
export function triesOf({ attempts, earlierAttempts }: StepRecord): StepRecord["attempts"] {
  return attempts.slice(earlierAttempts).filter(({ error }) => error?.code !== "approval_required");
}

/** A call that was safe to repeat when it lost its reply may have ceased to be while it waited. */
export function whyNotResent(record: StepRecord, repeatableForMs: number, retry?: RetryPolicy): string | undefined {
  const lost = triesOf(record).find(
    ({ error }) => error && isLostReply(error.code) && !retry?.on?.includes(error.code),
  );
  if (!record.repeatable || !lost) return undefined;
  if (repeatableForMs === 0) return "it no longer has an idempotency key";
  return Date.now() - lost.startedAt > repeatableForMs ? "the API may have forgotten its idempotency key" : undefined;
}

/** How long until the next attempt, or undefined if there is none. */
export function retryDelay(attempt: FailedAttempt, retry: RetryPolicy | undefined): number | undefined {
  const backoffMs = backoffOf(attempt, retry);
  const askedMs = Math.min(retryAfterMs(attempt.answer?.retryAfter) ?? 0, MAX_RETRY_AFTER_MS);
  return backoffMs === undefined ? undefined : Math.max(backoffMs, askedMs);
}

function backoffOf(attempt: FailedAttempt, retry: RetryPolicy | undefined): number | undefined {
  const { number } = attempt;
  if (retry && number < retry.attempts && (retry.on ? isListed(attempt, retry.on) : isTransient(attempt)))
    return Math.min(retry.delayMs * retry.backoff ** (number - 1), retry.maxDelayMs);
  return isHarmless(attempt) && number < Math.max(AUTOMATIC_RETRY.attempts, retry?.attempts ?? 0)
    ? Math.min(AUTOMATIC_RETRY.firstMs * 2 ** (number - 1), AUTOMATIC_RETRY.longestMs)
    : undefined;
}

function isListed({ error: { code }, answer }: FailedAttempt, on: NonNullable<RetryPolicy["on"]>): boolean {
  if (on.includes(code)) return true;
  // A module may have had an answer, and gone on to act before its own reply was lost.
  if (!answer || isLostReply(code)) return false;
  return on.some((each) => each === answer.status || each === `${Math.floor(answer.status / 100)}xx`);
}

function isTransient({ error, repeatable, answer }: FailedAttempt): boolean {
  // A call that ran out of time may have been acted on.
  if (error.code === "timeout") return repeatable || error instanceof UndeliveredError;
  const { status = 500 } = answer ?? {};
  const isRefusal = status >= 400 && status < 500 && status !== 408 && status !== 429;
  return TRANSIENT_CODES.includes(error.code) && !isRefusal;
}

function isHarmless({ error, repeatable, followsLostReply, answer }: FailedAttempt): boolean {
  // An API answers 409 to a key whose first request it has not finished.
  const isKeyInUse = followsLostReply && answer?.status === 409;
  return foundNoCapacity(error) || (repeatable && (error.code === "outcome_unknown" || isKeyInUse));
}

export function isLostReply(code: FailureCode | undefined): boolean {
  return code === "outcome_unknown" || code === "timeout";
}
