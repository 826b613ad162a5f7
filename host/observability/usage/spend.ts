import { PERIODS } from "../../../proto/models/spec.ts";
import { accountOf, periodOf, type SpendShard, spendKeyOf } from "../../../proto/models/spend.ts";
import { dollars, totalOf, type UsageRecord } from "../../../proto/models/usage.ts";
import { DAY, HOUR } from "../../../proto/units.ts";

/** Longer than any period, so that a record that comes again is still known while it could count. */
const MARKS_KEPT_MS = 35 * DAY;

/** Every caller and connection has an account, so that a new budget knows what its period has already spent. */
export function accountsOf({ workspace, caller, connection }: UsageRecord): string[] {
  return [accountOf("caller", workspace, caller), accountOf("connection", workspace, connection)];
}

export function addToSpend(shard: SpendShard, records: readonly UsageRecord[], key: string): void {
  for (const record of records) {
    for (const account of accountsOf(record).filter((each) => spendKeyOf(each) === key)) {
      const periods = shard.accounts[account] ?? {};
      shard.accounts[account] = periods;
      for (const period of PERIODS.map((per) => periodOf(record.at, per))) {
        const [tokens, usd] = periods[period] ?? [0, 0];
        periods[period] = [tokens + totalOf(record), dollars(usd + (record.cost ?? 0))];
      }
    }
  }
  forgetThePast(shard);
}

function forgetThePast({ accounts, marks }: SpendShard): void {
  // A gateway's clock may be behind this one.
  const lately = new Date(Date.now() - HOUR).toISOString();
  for (const [account, periods] of Object.entries(accounts)) {
    for (const period of Object.keys(periods)) if (period < lately.slice(0, period.length)) delete periods[period];
    if (Object.keys(periods).length === 0) delete accounts[account];
  }
  const longAgo = new Date(Date.now() - MARKS_KEPT_MS).toISOString();
  for (const [meter, [, day]] of Object.entries(marks)) if (day < longAgo) delete marks[meter];
}
