import { z } from "zod";
import type { State } from "../../../mesh/mesh.ts";
import type { Documents } from "../../../proto/config/documents.ts";
import { BudgetQuery, BudgetUse, UsageQuery, UsageSum } from "../../../proto/models/usage.ts";
import type { UsageAggregator } from "../../observability/usage/aggregator.ts";
import { listBudgetUse } from "../../observability/usage/budget-use.ts";
import { sumUsage } from "../../observability/usage/day-sums.ts";
import { type Route, route } from "../route.ts";

export function usageRoutes(aggregator: UsageAggregator, state: State, documents: Documents): Route[] {
  return [
    route({
      id: "usage",
      method: "GET",
      path: "/usage",
      summary: "Sum the tokens and cost of model calls",
      needs: "person",
      query: UsageQuery,
      reply: z.object({ items: z.array(UsageSum) }),
      async answer({ query, scope }) {
        await aggregator.catchUp();
        return { items: await sumUsage(state, query, scope) };
      },
    }),
    route({
      id: "budgets",
      method: "GET",
      path: "/budgets",
      summary: "Say how much of each budget is spent, and when it renews",
      needs: "person",
      query: BudgetQuery,
      reply: z.object({ items: z.array(BudgetUse) }),
      async answer({ query, workspace }) {
        await aggregator.catchUp();
        return { items: await listBudgetUse(documents, state, workspace, query) };
      },
    }),
  ];
}
