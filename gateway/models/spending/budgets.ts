import type { Documents } from "../../../proto/config/documents.ts";
import type { Budget } from "../../../proto/models/spec.ts";
import { accountOf } from "../../../proto/models/spend.ts";
import { dollars } from "../../../proto/models/usage.ts";
import { denied, type Fault } from "../../http/fault.ts";
import type { Principal } from "../../policy/principal.ts";
import type { SpendCopy } from "./spend-copy.ts";

/** A caller or connection that has budgets. */
export interface Account {
  readonly key: string;
  /** As a refusal names it: `caller ci`. */
  readonly holder: string;
  readonly budgets: readonly Budget[];
}

/** Whoever first asked pays, also for what a module or workflow sends on their behalf. */
export function accountsFor(documents: Documents, { workspace, caller }: Principal, connection: string): Account[] {
  const accounts: Account[] = [];
  for (const kind of ["caller", "connection"] as const) {
    const name = kind === "caller" ? caller : connection;
    const budget = documents.get(kind, workspace, name)?.budget;
    const budgets = budget ? [budget].flat() : [];
    if (budgets.length > 0)
      accounts.push({ key: accountOf(kind, workspace, name), holder: `${kind} ${name}`, budgets });
  }
  return accounts;
}

/** Why one of these accounts lets no more calls through. `unpriced` is what the call asks for and has no price. */
export function whyOverBudget(spend: SpendCopy, accounts: readonly Account[], unpriced?: string): Fault | undefined {
  for (const { key, holder, budgets } of accounts) {
    const now = new Date().toISOString();
    for (const { tokens = Infinity, usd = Infinity, per } of budgets) {
      if (unpriced !== undefined && usd < Infinity) {
        const why = `${holder} has a budget in dollars, and ${unpriced} has no price; add it to its connection's prices`;
        return denied("budget", why);
      }
      const spent = spend.spent(key, per, now);
      if (!spent) {
        const detail = `this gateway has not yet been able to read what ${holder} has spent of its budget; try again`;
        return { code: "unavailable", detail };
      }
      const over = spent[0] >= tokens ? `${tokens} tokens` : dollars(spent[1]) >= usd && `$${usd}`;
      if (over)
        return denied("budget", `${holder} has spent its budget of ${over} for this ${per} (UTC); raise it, or wait`);
    }
  }
  return undefined;
}
