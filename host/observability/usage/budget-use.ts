import { decodeJson } from "../../../mesh/format.ts";
import type { State } from "../../../mesh/mesh.ts";
import type { Documents } from "../../../proto/config/documents.ts";
import type { Period } from "../../../proto/models/spec.ts";
import { accountOf, periodOf, type SpendShard, spendKeyOf } from "../../../proto/models/spend.ts";
import { type BudgetQuery, type BudgetUse, dollars } from "../../../proto/models/usage.ts";
import { DAY, HOUR } from "../../../proto/units.ts";

/** From the same sums by which gateways refuse. With a caller or a connection named, only the budgets of those. */
export async function listBudgetUse(
  documents: Documents,
  state: State,
  workspace: string,
  query: BudgetQuery,
): Promise<BudgetUse[]> {
  const now = new Date();
  const wantsAll = query.caller === undefined && query.connection === undefined;
  const shards = new Map<string, SpendShard | undefined>();
  const uses: BudgetUse[] = [];
  for (const kind of ["caller", "connection"] as const) {
    for (const { name, budget } of documents.list(kind, workspace)) {
      if (!budget || !(wantsAll || query[kind] === name)) continue;
      const account = accountOf(kind, workspace, name);
      const key = spendKeyOf(account);
      if (!shards.has(key)) {
        const stored = await state.get("usage", key);
        shards.set(key, stored && decodeJson<SpendShard>(stored.value));
      }
      for (const { per, ...limits } of [budget].flat()) {
        const [tokens, usd] = shards.get(key)?.accounts[account]?.[periodOf(now.toISOString(), per)] ?? [0, 0];
        const spent = { usd: dollars(usd), tokens };
        const renewsAt = new Date(endOf(per, now)).toISOString();
        for (const unit of ["usd", "tokens"] as const) {
          const limit = limits[unit];
          if (limit !== undefined) uses.push({ kind, name, per, unit, limit, spent: spent[unit], renewsAt });
        }
      }
    }
  }
  return uses;
}

function endOf(per: Period, now: Date): number {
  if (per === "month") return Date.UTC(now.getUTCFullYear(), now.getUTCMonth() + 1);
  const length = per === "day" ? DAY : HOUR;
  return (Math.floor(now.getTime() / length) + 1) * length;
}
