/** Reads each API's replies for what pcx must know: what was used, and whether the reply is whole. */
import type { Tokens } from "../../../proto/usage.ts";
import { eventText } from "./events.ts";
import { amountOf, type Fields, fieldsOf, objectsIn, textOf } from "./json.ts";
import { type Problem, problemOf } from "./problems.ts";

/** What has been learnt of one reply so far. */
export interface Reading {
  model: string | undefined;
  tokens: Tokens | undefined;
  /** `tokens` is the provider's final count. */
  counted: boolean;
  cost: number | undefined;
  /** Characters of output. */
  generated: number;
  /** At `answered` the stream may end. At `over`, its last event has come. */
  stage: "open" | "answered" | "over";
  problem: Problem | undefined;
}

export function newReading(): Reading {
  const unknown = undefined;
  return {
    model: unknown,
    tokens: unknown,
    counted: false,
    cost: unknown,
    generated: 0,
    stage: "open",
    problem: unknown,
  };
}

export interface Dialect {
  /** False if the body is not a reply of this API. */
  readWhole(reading: Reading, body: Fields): boolean;
  readEvent(reading: Reading, event: Fields): void;
  /** An event at which this API's SDKs throw. */
  errorEvent(code: string, message: string): string;
}

/** OpenAI's two APIs count alike, under different names. Cached tokens are among the input's. */
function countInclusive(reading: Reading, usage: Fields, input: string, output: string): void {
  const all = amountOf(usage[input]);
  if (all === undefined) return;
  const details = fieldsOf(usage[`${input}_details`]);
  const cachedTokens = amountOf(details.cached_tokens) ?? 0;
  const cacheWriteTokens = amountOf(details.cache_write_tokens) ?? 0;
  const inputTokens = Math.max(0, all - cachedTokens - cacheWriteTokens);
  // Some servers count reasoning in the total alone.
  const outputTokens = Math.max(amountOf(usage[output]) ?? 0, (amountOf(usage.total_tokens) ?? 0) - all);
  reading.tokens = { inputTokens, cachedTokens, cacheWriteTokens, outputTokens };
  reading.counted = true;
  const cost = amountOf(usage.cost);
  // With a key of your own, OpenRouter's cost is only its fee.
  const passedOn = usage.is_byok === true ? amountOf(fieldsOf(usage.cost_details).upstream_inference_cost) : 0;
  reading.cost = cost === undefined || passedOn === undefined ? undefined : cost + passedOn;
}

/** The length of all the text in a delta or message, whatever its kind. */
function lengthOf(value: unknown, depth = 0): number {
  if (typeof value === "string") return value.length;
  if (typeof value !== "object" || depth > 4) return 0;
  let length = 0;
  for (const name in value)
    if (name !== "role" && name !== "type") length += lengthOf((value as Fields)[name], depth + 1);
  return length;
}

function readChat(reading: Reading, body: Fields): void {
  reading.model ??= textOf(body.model) || undefined;
  if (body.error) reading.problem = problemOf(body.error);
  for (const { delta, message, text, finish_reason: finish, error } of objectsIn(body.choices)) {
    reading.generated += lengthOf(delta ?? message ?? text);
    if (finish) reading.stage = "answered";
    if (finish === "error" || finish === "network_error")
      reading.problem ??= problemOf(error ?? `it stopped with ${finish}`);
  }
  if (body.usage) countInclusive(reading, fieldsOf(body.usage), "prompt_tokens", "completion_tokens");
  // A server that counts on every chunk has not finished counting.
  if (reading.stage === "open") reading.counted = false;
}

export const CHAT: Dialect = {
  readWhole(reading, body) {
    reading.stage = "answered";
    readChat(reading, body);
    return objectsIn(body.choices).length > 0;
  },
  readEvent: readChat,
  errorEvent: (code, message) => eventText({ error: { message, type: "api_error", code } }),
};

export const EMBEDDINGS: Dialect = {
  ...CHAT,
  readWhole(reading, body) {
    CHAT.readWhole(reading, body);
    return Array.isArray(body.data);
  },
};

function readResponse(reading: Reading, response: Fields): void {
  reading.model ??= textOf(response.model) || undefined;
  countInclusive(reading, fieldsOf(response.usage), "input_tokens", "output_tokens");
  if (response.error || response.status === "failed") reading.problem = problemOf(response.error);
}

export const RESPONSES: Dialect = {
  readWhole(reading, body) {
    readResponse(reading, body);
    reading.generated = lengthOf(body.output);
    return Array.isArray(body.output);
  },
  readEvent(reading, event) {
    reading.generated += textOf(event.delta).length;
    if (event.type === "error" || event.error) reading.problem = problemOf(event.error ?? event);
    if (!/^response\.(completed|incomplete|failed)$/.test(textOf(event.type))) return;
    readResponse(reading, fieldsOf(event.response));
    reading.stage = "over";
  },
  errorEvent: (code, message) => eventText({ type: "error", code, message, error: { code, message } }, "error"),
};

const ANTHROPIC_COUNTS = [
  ["inputTokens", "input_tokens"],
  ["cachedTokens", "cache_read_input_tokens"],
  ["cacheWriteTokens", "cache_creation_input_tokens"],
  ["outputTokens", "output_tokens"],
] as const;

/** Anthropic's counts are running totals, and a later event may leave some out. */
function countExclusive(reading: Reading, usage: Fields, isFinal: boolean): void {
  if (!reading.tokens && amountOf(usage.input_tokens) === undefined) return;
  const tokens = reading.tokens ?? { inputTokens: 0, cachedTokens: 0, cacheWriteTokens: 0, outputTokens: 0 };
  // Compaction is billed, but is not in the totals.
  const compactions = isFinal ? objectsIn(usage.iterations).filter(({ type }) => type === "compaction") : [];
  for (const [ours, theirs] of ANTHROPIC_COUNTS) {
    tokens[ours] = amountOf(usage[theirs]) ?? tokens[ours];
    for (const compaction of compactions) tokens[ours] += amountOf(compaction[theirs]) ?? 0;
  }
  reading.tokens = tokens;
  reading.counted = isFinal && amountOf(usage.output_tokens) !== undefined;
  reading.cost = amountOf(usage.cost);
}

export const MESSAGES: Dialect = {
  readWhole(reading, body) {
    if (body.error) reading.problem = problemOf(body.error);
    reading.model = textOf(body.model);
    reading.generated = lengthOf(body.content);
    countExclusive(reading, fieldsOf(body.usage), true);
    return Array.isArray(body.content);
  },
  readEvent(reading, event) {
    const { type } = event;
    if (type === "content_block_delta") reading.generated += lengthOf(event.delta);
    else if (type === "message_start") {
      const { model, usage } = fieldsOf(event.message);
      reading.model = textOf(model);
      countExclusive(reading, fieldsOf(usage), false);
    } else if (type === "message_delta") countExclusive(reading, fieldsOf(event.usage), true);
    else if (type === "message_stop") reading.stage = "over";
    else if (type === "error") reading.problem = problemOf(event.error);
  },
  errorEvent: (code, message) => eventText({ type: "error", error: { type: "api_error", code, message } }, "error"),
};
