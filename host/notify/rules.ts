import { randomBytes } from "node:crypto";
import { notifyBinding } from "../../access/secret-bindings.ts";
import type { NotifyDocument, NotifyRule, RulePaths } from "../../proto/config/notify.ts";
import type { Transaction } from "../core/store/transaction.ts";

/** From most alike to least. The receiver counts most, so that waiting notices go where they were meant to. */
const LIKENESSES: readonly ((rule: NotifyRule) => unknown[])[] = [
  ({ on, connection, path = "", to }) => [on, connection, path, to],
  ({ connection, path = "", to }) => [connection, path, to],
  ({ on, connection }) => [on, connection],
  ({ on }) => [on],
];

/** A rule that is edited keeps its id, so the notices that a wrong path or address held up are sent once it is right. */
export function declareNotify(transaction: Transaction, workspace: string, declared: readonly NotifyRule[] = []): void {
  if (declared.length === 0) return;
  const stored = transaction.documents.get("notify", workspace);
  const unmatched = new Set(stored && withPaths(transaction, stored));
  const ids: (string | undefined)[] = [];
  for (const likeness of LIKENESSES) {
    for (const [at, rule] of declared.entries()) {
      const earlier = [...unmatched].find((each) => JSON.stringify(likeness(each)) === JSON.stringify(likeness(rule)));
      if (ids[at] || !earlier) continue;
      ids[at] = earlier.id;
      unmatched.delete(earlier);
    }
  }
  const named = declared.map((rule, at) => ({ id: ids[at] ?? randomBytes(6).toString("hex"), ...rule }));
  const paths: RulePaths = Object.fromEntries(named.map(({ id, path = "" }) => [id, path]));
  const secret = transaction.sealUnlessSame(notifyBinding({ workspace }), paths, stored?.secret);
  const rules = named.map(({ path: _, ...rule }) => rule);
  transaction.put("notify", [workspace], { workspace, rules, secret }, secret);
}

function withPaths({ replica, keyring }: Transaction, document: NotifyDocument): (NotifyRule & { id: string })[] {
  const sealed = replica.secret(document.secret);
  let paths: RulePaths = {};
  try {
    if (sealed) paths = keyring.open(notifyBinding(document), sealed) as RulePaths;
  } catch {
    // Damaged. Applying the file is what repairs it.
  }
  return document.rules.map((rule) => ({ ...(rule as NotifyRule & { id: string }), path: paths[rule.id] }));
}
