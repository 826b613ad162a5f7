/** Reads what a provider says that a call used, wherever it and the servers that copy its API put that. */
import type { Tokens } from "../../../proto/models/usage.ts";
import { amountOf, type Fields, fieldsOf, objectsIn, textOf } from "./json.ts";

/** The tokens of one run of one model. The optional counts are parts of the four, with prices of their own. */
export interface Count extends Tokens {
  /** Default: the model that was asked for. */
  model?: string | undefined;
  isAdvice?: boolean;
  cacheWrite1hTokens?: number;
  audioInputTokens?: number;
  audioOutputTokens?: number;
}

const MODE_KEYS = ["speed", "service_tier", "inference_geo"] as const;
const MAX_MODE_LENGTH = 40;

/** The settings that multiply a call's price. Requests and replies use the same keys. */
export type Modes = Partial<Record<(typeof MODE_KEYS)[number], string>>;

export function modesIn(fields: Fields): Modes {
  const modes: Modes = {};
  for (const key of MODE_KEYS) if (textOf(fields[key])) modes[key] = textOf(fields[key]).slice(0, MAX_MODE_LENGTH);
  return modes;
}

function firstAmount(...values: unknown[]): number | undefined {
  return amountOf(values.find((value) => amountOf(value) !== undefined));
}

function largestAmount(...values: unknown[]): number {
  return Math.max(...values.map((value) => amountOf(value) ?? 0));
}

/** The usage in a chat's reply or chunk: OpenAI's place, then Groq's, Moonshot's and llama.cpp's. */
export function chatUsageIn(body: Fields): Fields | undefined {
  const usage = body.usage ?? fieldsOf(body.x_groq).usage ?? objectsIn(body.choices)[0]?.usage;
  if (usage || !body.timings) return usage ? fieldsOf(usage) : undefined;
  const { prompt_n, cache_n, predicted_n } = fieldsOf(body.timings);
  const [fresh, cached_tokens = 0] = [amountOf(prompt_n), amountOf(cache_n)];
  if (fresh === undefined) return undefined;
  return { prompt_tokens: fresh + cached_tokens, cached_tokens, completion_tokens: predicted_n };
}

/** OpenAI's two APIs count alike, under different names. Cached tokens are among the input's. */
export function openAiCount(usage: Fields): Count | undefined {
  const input = firstAmount(usage.prompt_tokens, usage.input_tokens);
  if (input === undefined) return undefined;
  const details = fieldsOf(usage.prompt_tokens_details ?? usage.input_tokens_details);
  const cachedTokens = largestAmount(
    details.cached_tokens,
    usage.cached_tokens,
    usage.num_cached_tokens,
    usage.prompt_cache_hit_tokens,
    usage.cache_read_input_tokens,
  );
  const written = largestAmount(
    details.cache_write_tokens,
    details.cache_creation_tokens,
    details.cache_creation_input_tokens,
    usage.cache_creation_input_tokens,
  );
  // A part that is larger than the whole shows a server that counts the cache apart, as Anthropic does.
  const all = Math.max(cachedTokens, written) > input ? input + cachedTokens + written : input;
  // OpenRouter counts tokens that were written and then read under both names.
  const cacheWriteTokens = Math.min(written, all - cachedTokens);
  const output = firstAmount(usage.completion_tokens, usage.output_tokens) ?? 0;
  return {
    inputTokens: all - cachedTokens - cacheWriteTokens,
    cachedTokens,
    cacheWriteTokens,
    // Some servers count reasoning in the total alone.
    outputTokens: Math.max(output, (amountOf(usage.total_tokens) ?? 0) - all),
    audioInputTokens: amountOf(details.audio_tokens),
    audioOutputTokens: amountOf(fieldsOf(usage.completion_tokens_details ?? usage.output_tokens_details).audio_tokens),
  };
}

const XAI_TICKS_A_DOLLAR = 1e10;

/** In dollars, as OpenRouter, Perplexity and xAI give it. */
export function costIn(usage: Fields): number | undefined {
  const ticks = amountOf(usage.cost_in_usd_ticks);
  const cost = firstAmount(usage.cost, fieldsOf(usage.cost).total_cost, ticks && ticks / XAI_TICKS_A_DOLLAR);
  // With a key of your own, OpenRouter's cost is only its fee.
  const passedOn = usage.is_byok === true ? amountOf(fieldsOf(usage.cost_details).upstream_inference_cost) : 0;
  return cost === undefined || passedOn === undefined ? undefined : cost + passedOn;
}

/** Bedrock's Converse API counts the cache apart, as Anthropic does. */
export function converseCount(usage: Fields): Count | undefined {
  const inputTokens = amountOf(usage.inputTokens);
  if (inputTokens === undefined) return undefined;
  return {
    inputTokens,
    cachedTokens: amountOf(usage.cacheReadInputTokens) ?? 0,
    cacheWriteTokens: amountOf(usage.cacheWriteInputTokens) ?? 0,
    outputTokens: amountOf(usage.outputTokens) ?? 0,
    cacheWrite1hTokens: amountOf(objectsIn(usage.cacheDetails).find(({ ttl }) => ttl === "1h")?.inputTokens),
  };
}

/** Anthropic's counts are running totals, and a later event may leave some out. */
export function anthropicCount(usage: Fields, earlier?: Count): Count {
  return {
    inputTokens: amountOf(usage.input_tokens) ?? earlier?.inputTokens ?? 0,
    cachedTokens: amountOf(usage.cache_read_input_tokens) ?? earlier?.cachedTokens ?? 0,
    cacheWriteTokens: amountOf(usage.cache_creation_input_tokens) ?? earlier?.cacheWriteTokens ?? 0,
    outputTokens: amountOf(usage.output_tokens) ?? earlier?.outputTokens ?? 0,
    cacheWrite1hTokens:
      amountOf(fieldsOf(usage.cache_creation).ephemeral_1h_input_tokens) ?? earlier?.cacheWrite1hTokens,
  };
}

/**
 * Every run of a model that Anthropic bills for. Its totals leave out compaction, advisors and declined attempts, so
 * they are used only where the iterations do not list the answer itself.
 */
export function anthropicRuns(usage: Fields, totals: Count): Count[] {
  const iterations = objectsIn(usage.iterations);
  const runs = iterations.map((each) => ({
    ...anthropicCount(each),
    model: textOf(each.model) || undefined,
    isAdvice: each.type === "advisor_message",
  }));
  const listsAnswer = iterations.some(({ type }) => type === "message" || type === "fallback_message");
  return listsAnswer ? runs : [...runs, totals];
}
