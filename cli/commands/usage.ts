import type { Command } from "commander";
import { exactDollars } from "../../proto/models/money.ts";
import type { BudgetQuery, BudgetUse, UsageQuery, UsageSum } from "../../proto/models/usage.ts";
import { DIMENSIONS } from "../../proto/models/usage-dimensions.ts";
import { hostAction } from "../action.ts";
import type { Cell } from "../output.ts";

function describeCost({ cost }: UsageSum): string {
  return cost === null ? "unknown" : exactDollars(cost);
}

function describeAmount(amount: number, { unit }: BudgetUse): string {
  return unit === "usd" ? exactDollars(amount) : `${amount} tokens`;
}

/** A column for each thing that tells the sums apart. */
function namingColumns(sums: readonly UsageSum[]): Record<string, (sum: UsageSum) => Cell> {
  const named = (["workspace", ...DIMENSIONS] as const).filter((name) =>
    sums.some((sum) => sum[name] !== (name === "workspace" ? "default" : undefined)),
  );
  return Object.fromEntries(named.map((name) => [name.toUpperCase(), (sum: UsageSum) => sum[name]]));
}

export function addUsageCommand(program: Command): void {
  program
    .command("usage")
    .description("sum the tokens and cost of model calls")
    .option("--by <names>", `some of ${DIMENSIONS.join(", ")}, joined by commas (default: all)`)
    .option("--since <day>", "the first day in UTC, such as 2027-01-31 or 7d (default: 30d)")
    .option("--until <day>", "the last day")
    .option("--caller <name>", "only this caller's")
    .option("--workflow <name>", "only this workflow's")
    .option("--connection <name>", "only this connection's")
    .option("--model <name>", "only this model's")
    .action(
      hostAction<UsageQuery>(async ({ client, output, command }) => {
        const sums = await client.usage(command.opts());
        await output.table(sums, {
          ...namingColumns(sums),
          CALLS: ({ calls }) => calls,
          FAILED: ({ failed }) => failed,
          ESTIMATED: ({ estimated }) => estimated,
          UNPRICED: ({ unpriced }) => unpriced,
          INPUT: ({ inputTokens }) => inputTokens,
          CACHED: ({ cachedTokens }) => cachedTokens,
          "CACHE-WRITE": ({ cacheWriteTokens }) => cacheWriteTokens,
          OUTPUT: ({ outputTokens }) => outputTokens,
          COST: describeCost,
        });
      }),
    );
  program
    .command("budgets")
    .description("show how much of each budget is spent, and when it renews")
    .option("--caller <name>", "only this caller's")
    .option("--connection <name>", "only this connection's")
    .action(
      hostAction<BudgetQuery>(async ({ client, output, command }) =>
        output.table(await client.budgets(command.opts()), {
          OF: ({ kind, name }) => `${kind} ${name}`,
          SPENT: (use) => describeAmount(use.spent, use),
          LIMIT: (use) => describeAmount(use.limit, use),
          PER: ({ per }) => per,
          RENEWS: ({ renewsAt }) => renewsAt,
        }),
      ),
    );
}
