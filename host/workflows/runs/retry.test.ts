import { expect, test } from "vitest";
import { PcxError } from "../../../proto/failure.ts";
import { HOUR, SECOND } from "../../../proto/units.ts";
import { requestRepeatableForMs, retryDelay, whyNotResent } from "./retry.ts";

const POLICY = { attempts: 3, delayMs: SECOND, backoff: 2, maxDelayMs: 5 * SECOND };

function delayAfter(code, answer, policy = {}, attempt = {}) {
  const failed = { error: new PcxError(code, ""), number: 1, repeatable: false, followsLostReply: false, answer };
  return retryDelay({ ...failed, ...attempt }, policy ? { ...POLICY, ...policy } : undefined);
}

test.each([
  ["timeout", undefined, true],
  ["upstream_failed", 503, true],
  ["upstream_failed", 409, true],
  ["upstream_failed", 404, false],
  ["upstream_failed", 429, false],
  ["upstream_failed", undefined, false],
  ["outcome_unknown", 503, false],
])("with on: [timeout, 5xx, 409], %s after the status %s is retried: %s", (code, status, isRetried) => {
  expect(delayAfter(code, status && { status }, { on: ["timeout", "5xx", 409] })).toBe(isRetried ? SECOND : undefined);
});

test.each([
  ["0", SECOND],
  ["30", 30 * SECOND],
  ["9".repeat(400), HOUR],
  ["Fri, 31 Dec 9999 23:59:59 GMT", HOUR],
  ["Sun, 06 Nov 1994 08:49:37 GMT", SECOND],
  ["soon", SECOND],
])("Retry-After only lengthens the wait, to at most an hour (%#)", (retryAfter, delayMs) => {
  expect(delayAfter("upstream_failed", { status: 429, retryAfter })).toBe(delayMs);
  expect(delayAfter("upstream_failed", { status: 429, retryAfter }, {}, { number: 3 })).toBeUndefined();
});

test("a 409 is waited out only if a lost request with the same key may be its cause", () => {
  const after409 = (attempt) => delayAfter("upstream_failed", { status: 409 }, null, attempt);
  expect(after409({ repeatable: true, followsLostReply: true })).toBe(100);
  expect([after409({ repeatable: true }), after409({ followsLostReply: true })]).toEqual([undefined, undefined]);
});

const KEYED = { idempotencyHeader: "Idempotency-Key" };

test.each([
  [23, "POST", KEYED, "outcome_unknown", true],
  [25, "POST", KEYED, "outcome_unknown", false],
  [25, "POST", KEYED, "upstream_failed", true],
  [25, "POST", KEYED, "timeout", true],
  [25, "GET", KEYED, "outcome_unknown", true],
  [25, "POST", { auth: { type: "standard-webhooks" } }, "outcome_unknown", true],
])("with on: [timeout], %d h later, a %s on %j that ended as %s is resent: %s", (hours, method, on, code, isResent) => {
  const attempts = [{ startedAt: Date.now() - hours * HOUR, error: { code } }];
  const record = { repeatable: true, attempts, earlierAttempts: 0 };
  const why = whyNotResent(record, requestRepeatableForMs(method, on), { on: ["timeout"] });
  expect(why).toEqual(isResent ? undefined : expect.stringContaining("forgotten"));
});
