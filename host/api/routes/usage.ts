import { z } from "zod";
import type { State } from "../../../mesh/mesh.ts";
import { UsageQuery, UsageSum } from "../../../proto/models/usage.ts";
import type { UsageAggregator } from "../../observability/usage/aggregator.ts";
import { sumUsage } from "../../observability/usage/day-sums.ts";
import { type Route, route } from "../route.ts";

export function usageRoutes(aggregator: UsageAggregator, state: State): Route[] {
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
  ];
}
