/** What the configuration says about models: what they cost, and what may be spent. */
import { z } from "zod";
import { keyword, numeric } from "../fields.ts";

export const MAX_FALLBACKS = 10;
export const MAX_BUDGETS = 10;
export const MAX_PRICES = 1000;
export const MAX_MODEL_NAME_LENGTH = 200;

export const ModelPattern = z.string().min(1).max(MAX_MODEL_NAME_LENGTH);

const Dollars = numeric(z.number().min(0));

const ByName = z.record(z.string().min(1).max(40), Dollars);

/** In US dollars for a million tokens. */
export const Price = z.strictObject({
  input: Dollars,
  output: Dollars,
  cached: Dollars.optional().describe("For input that is read from the cache. Default: `input`."),
  cacheWrite: Dollars.optional().describe("For input that is written to the cache. Default: 1.25 times `input`."),
  cacheWrite1h: Dollars.optional().describe("For input that is cached for an hour. Default: twice `input`."),
  audioInput: Dollars.optional(),
  audioOutput: Dollars.optional(),
  longContext: z
    .strictObject({ above: numeric(z.int().min(0)), input: Dollars, output: Dollars })
    .optional()
    .describe("The prices of a call whose prompt has over `above` tokens. The cache's prices rise with `input`."),
  multipliers: ByName.optional().describe("By `speed`, `service_tier` or `inference_geo`, such as `fast: 2`."),
  tools: ByName.optional().describe("In US dollars for one use of a provider's own tool. Default: `web_search: 0.01`."),
});
export type Price = z.infer<typeof Price>;

export const Prices = z
  .record(ModelPattern, Price)
  .refine((prices) => Object.keys(prices).length <= MAX_PRICES, `has more than ${MAX_PRICES} prices`);

export const PERIODS = ["hour", "day", "month"] as const;
export type Period = (typeof PERIODS)[number];

const Budget = z
  .strictObject({
    tokens: numeric(z.int().min(0)).optional().describe("Input, cached and output tokens together."),
    usd: Dollars.optional(),
    per: keyword(PERIODS).describe("A calendar period in UTC."),
  })
  .refine(({ tokens, usd }) => tokens !== undefined || usd !== undefined, "give tokens, usd or both");
export type Budget = z.infer<typeof Budget>;

export const Budgets = z
  .union([Budget, z.array(Budget).max(MAX_BUDGETS)])
  .describe("What may be spent on models: one budget, or a list that must all hold.");

/** `CONNECTION/MODEL`. A model's own name may hold slashes too. */
export const QUALIFIED_MODEL = /^([A-Za-z0-9][\w.-]{0,99})\/(.{1,200})$/;
