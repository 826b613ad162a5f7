import { PcxError } from "../../../proto/failure.ts";
import { isOperator, type Principal } from "../auth/identity.ts";
import type { Transaction } from "../store/transaction.ts";

/**
 * The inside network is the operator's. What has `private` is theirs to write whole, since a new `url`, token URL, host
 * or role would aim its ranges at something else. Judged on what is written, so that a template's ranges count too.
 */
export function requireOperatorForInsideRanges(transaction: Transaction, principal: Principal, what: string): void {
  if (isOperator(principal)) return;
  const ranges = transaction.changes().flatMap(({ after }) => (after?.value as { private?: string[] })?.private ?? []);
  if (ranges.length === 0) return;
  throw new PcxError(
    "denied",
    `denied: ${what} would reach the inside range ${ranges[0]}, and only an admin of the default workspace may write one that has \`private\`; ask one, or set private to []`,
  );
}
