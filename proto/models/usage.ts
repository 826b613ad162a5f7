/** What model calls used: the record of one, and the sums over many. */
import { z } from "zod";
import type { Provider } from "./providers.ts";
import { PERIODS } from "./spec.ts";
import { DIMENSIONS, dimensionsIn } from "./usage-dimensions.ts";

/** The four kinds do not overlap. */
export interface Tokens {
  /** Neither read from the cache nor written to it. */
  inputTokens: number;
  cachedTokens: number;
  cacheWriteTokens: number;
  /** Reasoning included. */
  outputTokens: number;
}

export function totalOf({ inputTokens, cachedTokens, cacheWriteTokens, outputTokens }: Tokens): number {
  return inputTokens + cachedTokens + cacheWriteTokens + outputTokens;
}

/** Sums of fractions of a cent would otherwise grow tails of noise. It keeps 12 decimals, and 15 digits in all. */
export function dollars(amount: number): number {
  return amount < 1000 ? Math.round(amount * 1e12) / 1e12 : Number(amount.toPrecision(15));
}

/** One model's share of a call. */
export interface UsagePart extends Readonly<Tokens> {
  readonly model: string;
  readonly cost: number | null;
}

export interface UsageRecord extends Readonly<Tokens> {
  readonly requestId: string;
  /** When the call ended. */
  readonly at: string;
  /** One life of one gateway, and the record's place in it. They let each record be counted once. */
  readonly meter: string;
  readonly serial: number;
  readonly workspace: string;
  readonly caller: string;
  readonly sender: string | undefined;
  readonly workflow: string | undefined;
  readonly run: string | undefined;
  readonly step: string | undefined;
  readonly connection: string;
  readonly provider: Provider;
  readonly model: string;
  readonly alias: string | undefined;
  /** The alias's models that were tried first, each with why it gave no answer. */
  readonly tried: readonly string[] | undefined;
  readonly streamed: boolean;
  readonly outcome: "succeeded" | "failed" | "abandoned";
  readonly status: number;
  /** A failure's code, `no_credit` or `provider_error`. */
  readonly error: string | undefined;
  /** The provider gave no final count. */
  readonly estimated: boolean;
  /** In US dollars. Null if there is neither a price nor the provider's word. */
  readonly cost: number | null;
  /** What was billed and has no price, and so is not in `cost`. */
  readonly unpriced?: readonly string[] | undefined;
  /** Where several models ran: the share of each. The record's own figures are their sums. */
  readonly parts?: readonly UsagePart[] | undefined;
  readonly firstTokenMs: number | undefined;
  readonly totalMs: number;
}

const Day = z.string().regex(/^(\d{4}-\d\d-\d\d|\d{1,4}d)$/, "write a day such as 2027-01-31, or days ago such as 7d");

export const UsageQuery = z.strictObject({
  by: z
    .string()
    .refine(
      (text) => dimensionsIn(text).every((name) => DIMENSIONS.includes(name)),
      `write some of ${DIMENSIONS.join(", ")}, joined by commas`,
    )
    .optional()
    .describe("What each sum is for, joined by commas. Default: all. Empty for one total."),
  since: Day.optional().describe("The first day, in UTC. Default: 30d."),
  until: Day.optional().describe("The last day."),
  caller: z.string().optional(),
  workflow: z.string().optional(),
  connection: z.string().optional(),
  model: z.string().optional(),
});
export type UsageQuery = z.infer<typeof UsageQuery>;

export const UsageSum = z.object({
  workspace: z.string(),
  day: z.string().optional(),
  caller: z.string().optional(),
  workflow: z.string().optional(),
  connection: z.string().optional(),
  model: z.string().optional(),
  calls: z.number(),
  failed: z.number().describe("Calls that failed or were abandoned."),
  estimated: z.number().describe("Calls whose tokens pcx had to estimate."),
  unpriced: z.number().describe("Calls whose cost is unknown in whole or in part. `cost` has only what is known."),
  inputTokens: z.number(),
  cachedTokens: z.number(),
  cacheWriteTokens: z.number(),
  outputTokens: z.number(),
  cost: z.number().nullable().describe("In US dollars. Null if all that was spent is unknown."),
});
export type UsageSum = z.infer<typeof UsageSum>;

export const BudgetQuery = UsageQuery.pick({ caller: true, connection: true });
export type BudgetQuery = z.infer<typeof BudgetQuery>;

/** One limit of a budget. A budget in both dollars and tokens has two. */
export const BudgetUse = z.object({
  kind: z.enum(["caller", "connection"]),
  name: z.string(),
  per: z.enum(PERIODS),
  unit: z.enum(["usd", "tokens"]),
  limit: z.number(),
  spent: z.number().describe("In this period. Calls that were open when the limit was reached can take it past."),
  renewsAt: z.string(),
});
export type BudgetUse = z.infer<typeof BudgetUse>;
