import { matchesName } from "../../../access/wildcards.ts";
import type { Price } from "../../../proto/models.ts";
import { dollars, type Tokens } from "../../../proto/usage.ts";

/** The model's own price, or else that of the longest pattern that it matches. */
export function priceOf(prices: Readonly<Record<string, Price>> | undefined, model: string): Price | undefined {
  if (!prices) return undefined;
  if (Object.hasOwn(prices, model)) return prices[model];
  let best = "";
  for (const pattern in prices) if (pattern.length > best.length && matchesName(pattern, model)) best = pattern;
  return prices[best];
}

export function costOf({ input, output, cached = input, cacheWrite = input }: Price, tokens: Tokens): number {
  const { inputTokens, cachedTokens, cacheWriteTokens, outputTokens } = tokens;
  return dollars(
    (inputTokens * input + cachedTokens * cached + cacheWriteTokens * cacheWrite + outputTokens * output) / 1e6,
  );
}
