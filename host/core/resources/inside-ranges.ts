import type { Identity } from "../../../access/directory.ts";
import { PcxError } from "../../../proto/failure.ts";
import { isOperator } from "../auth/identity.ts";
import type { Transaction } from "../store/transaction.ts";

/**
 * The inside network is the operator's. Only they may write a document that has `private`, since a new `url`, token
 * URL, host
 * or role would aim its ranges at something else. Judged on what is written, so that a template's ranges count too.
 */
export function requireOperatorForInsideRanges(transaction: Transaction, identity: Identity, what: string): void {
  if (isOperator(identity)) return;
  const ranges = transaction.changes().flatMap(({ after }) => (after?.value as { private?: string[] })?.private ?? []);
  if (ranges.length === 0) return;
  throw new PcxError(
    "denied",
    `denied: ${what} would reach the inside range ${ranges[0]}, and only an admin of the default workspace may write one that has \`private\`; ask one, or set private to []`,
  );
}
