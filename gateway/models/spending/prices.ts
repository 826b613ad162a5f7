import { matchesName } from "../../../access/wildcards.ts";
import type { Price } from "../../../proto/models/spec.ts";
import { totalOf } from "../../../proto/models/usage.ts";
import type { Asked } from "../asked.ts";
import type { Count, Modes } from "../wire/usage.ts";

export type Prices = Readonly<Record<string, Price>> | undefined;

// What Anthropic and OpenAI document, for a price that does not say.
const CACHE_WRITE_MULTIPLE = 1.25;
const CACHE_WRITE_1H_MULTIPLE = 2;
const MULTIPLIERS: Readonly<Record<string, number>> = { us: 1.1 };
const TOOL_FEES: Readonly<Record<string, number>> = { web_search: 0.01 };

/** The modes that cost no more than the base rate. */
const PLAIN_MODE = /^(auto|default|standard(_only)?|on_demand|flex|batch|scale|global|not_available)$/;

const MAX_QUOTED_LENGTH = 200;

/** The model's own price, or else that of the longest pattern that it matches. */
export function priceOf(prices: Prices, model: string): Price | undefined {
  if (!prices) return undefined;
  if (Object.hasOwn(prices, model)) return prices[model];
  let best = "";
  for (const pattern in prices) if (pattern.length > best.length && matchesName(pattern, model)) best = pattern;
  return prices[best];
}

function stated(table: Readonly<Record<string, number>> | undefined, name: string): number | undefined {
  return table && Object.hasOwn(table, name) ? table[name] : undefined;
}

function multiplierOf({ multipliers }: Price, mode: string): number | undefined {
  return stated(multipliers, mode) ?? stated(MULTIPLIERS, mode) ?? (PLAIN_MODE.test(mode) ? 1 : undefined);
}

export function feeOf(price: Price | undefined, tool: string): number | undefined {
  return stated(price?.tools, tool) ?? stated(TOOL_FEES, tool);
}

/** What a call uses that its model's price does not state, each by the key that would. */
export function gapsIn(price: Price, modes: readonly Modes[], audioInput: boolean, audioOutput: boolean): string[] {
  return [
    ...modes
      .flatMap((each) => Object.values(each))
      .filter((mode) => multiplierOf(price, mode) === undefined)
      .map((mode) => `multipliers.${mode}`),
    ...(audioInput && price.audioInput === undefined ? ["audioInput"] : []),
    ...(audioOutput && price.audioOutput === undefined ? ["audioOutput"] : []),
  ];
}

/** The first thing that a request asks for and that has no price. */
export function unpricedIn(prices: Prices, asked: Asked): string | undefined {
  for (const model of [...asked.models, ...asked.toolModels]) {
    const price = priceOf(prices, model);
    const name = model.slice(0, MAX_QUOTED_LENGTH);
    if (!price) return name;
    const [gap] = asked.models.includes(model) ? gapsIn(price, asked.modes, asked.audioInput, asked.audioOutput) : [];
    if (gap) return `${gap} of ${name}`;
  }
  return undefined;
}

/** In dollars. Whatever `gapsIn` names is taken at the base rate. */
export function costOf(price: Price, count: Count, modes: Modes): number {
  const { input, cached = input, audioInput = input, audioOutput = price.output, longContext } = price;
  const { cacheWrite = input * CACHE_WRITE_MULTIPLE, cacheWrite1h = input * CACHE_WRITE_1H_MULTIPLE } = price;
  const { inputTokens, cachedTokens, cacheWriteTokens, outputTokens } = count;
  const heard = Math.min(count.audioInputTokens ?? 0, inputTokens);
  const spoken = Math.min(count.audioOutputTokens ?? 0, outputTokens);
  const forAnHour = Math.min(count.cacheWrite1hTokens ?? 0, cacheWriteTokens);
  const rates = longContext && totalOf(count) - outputTokens > longContext.above ? longContext : price;
  const cache = cachedTokens * cached + (cacheWriteTokens - forAnHour) * cacheWrite + forAnHour * cacheWrite1h;
  const text = (inputTokens - heard) * rates.input + (outputTokens - spoken) * rates.output;
  const base = text + cache * (input > 0 ? rates.input / input : 1) + heard * audioInput + spoken * audioOutput;
  return Object.values(modes).reduce((cost, mode) => cost * (multiplierOf(price, mode) ?? 1), base / 1e6);
}
