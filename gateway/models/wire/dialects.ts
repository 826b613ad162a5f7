/** Reads each API's replies for what pcx must know: what was used, and whether the reply is whole. */
import type { Api } from "../../policy/provider-endpoints.ts";
import { eventText, type Output } from "./events.ts";
import { amountOf, type Fields, fieldsOf, objectsIn, textOf } from "./json.ts";
import { type ProviderProblem, problemOf } from "./problems.ts";
import {
  anthropicCount,
  anthropicRuns,
  type Count,
  chatUsageIn,
  converseCount,
  costIn,
  type Modes,
  modesIn,
  openAiCount,
} from "./usage.ts";

/** What has been learnt of one reply so far. */
export interface Reading {
  model: string | undefined;
  tokens: Count | undefined;
  /** `tokens` is the provider's final count. */
  counted: boolean;
  /** Where a call may run models several times: each run. They replace `tokens` in the bill. */
  runs: Count[] | undefined;
  /** How often a stream has shown another model at work, as an advisor or a fallback. */
  handovers: number;
  cost: number | undefined;
  modes: Modes;
  /** How often the provider ran each of its own tools that has a fee. */
  toolUses: Record<string, number>;
  /** Bytes of output. */
  generated: number;
  /** At `answered` the stream may end. At `over`, its last event has come. */
  stage: "open" | "answered" | "over";
  problem: ProviderProblem | undefined;
}

export function newReading(): Reading {
  return {
    model: undefined,
    tokens: undefined,
    counted: false,
    runs: undefined,
    handovers: 0,
    cost: undefined,
    modes: {},
    toolUses: {},
    generated: 0,
    stage: "open",
    problem: undefined,
  };
}

export interface Dialect {
  /** False if the body is not a reply of this API. */
  readWhole(reading: Reading, body: Fields): boolean;
  readEvent(reading: Reading, event: Fields): void;
  /** An event at which this API's SDKs throw. */
  errorEvent(code: string, message: string): Output;
}

function countOpenAi(reading: Reading, usage: Fields): void {
  const count = openAiCount(usage);
  if (!count) return;
  reading.tokens = count;
  reading.counted = true;
  reading.cost = costIn(usage);
}

const TOOL_WITH_FEE = /^(web_search|file_search|image_generation|code_interpreter|code_execution)(_call|_requests)?$/;

function noteToolUse({ toolUses }: Reading, name: unknown): void {
  const tool = TOOL_WITH_FEE.exec(textOf(name))?.[1];
  if (tool) toolUses[tool] = (toolUses[tool] ?? 0) + 1;
}

/** The bytes of all the text in a delta or message, whatever its kind. */
function lengthOf(value: unknown, depth = 0): number {
  if (typeof value === "string") return Buffer.byteLength(value);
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
  if (body.service_tier) reading.modes = modesIn(body);
  const usage = chatUsageIn(body);
  if (usage) countOpenAi(reading, usage);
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

const EMBEDDINGS: Dialect = {
  ...CHAT,
  readWhole(reading, body) {
    const usage = fieldsOf(body.usage);
    // Voyage and Jina give only the total.
    CHAT.readWhole(reading, { ...body, usage: { prompt_tokens: usage.total_tokens, ...usage } });
    return Array.isArray(body.data);
  },
};

function readResponse(reading: Reading, response: Fields): void {
  reading.model ??= textOf(response.model) || undefined;
  reading.modes = modesIn(response);
  countOpenAi(reading, fieldsOf(response.usage));
  const output = objectsIn(response.output);
  // A stream's last event may repeat the items that came before it, or list none.
  if (output.length > 0) reading.toolUses = {};
  for (const { type } of output) noteToolUse(reading, type);
  if (response.error || response.status === "failed") reading.problem = problemOf(response.error);
}

const RESPONSES: Dialect = {
  readWhole(reading, body) {
    readResponse(reading, body);
    reading.generated = lengthOf(body.output);
    return Array.isArray(body.output);
  },
  readEvent(reading, event) {
    reading.generated += lengthOf(textOf(event.delta));
    if (event.type === "response.output_item.added") noteToolUse(reading, fieldsOf(event.item).type);
    if (event.type === "error" || event.error) reading.problem = problemOf(event.error ?? event);
    if (!/^response\.(completed|incomplete|failed)$/.test(textOf(event.type))) return;
    readResponse(reading, fieldsOf(event.response));
    reading.stage = "over";
  },
  errorEvent: (code, message) => eventText({ type: "error", code, message, error: { code, message } }, "error"),
};

function countAnthropic(reading: Reading, usage: Fields, isFinal: boolean): void {
  if (!reading.tokens && amountOf(usage.input_tokens) === undefined) return;
  reading.tokens = anthropicCount(usage, reading.tokens);
  reading.counted = isFinal && amountOf(usage.output_tokens) !== undefined;
  reading.runs = objectsIn(usage.iterations).length > 0 ? anthropicRuns(usage, reading.tokens) : undefined;
  reading.cost = costIn(usage);
  Object.assign(reading.modes, modesIn(usage));
  for (const [name, uses] of Object.entries(fieldsOf(usage.server_tool_use))) {
    const tool = TOOL_WITH_FEE.exec(name)?.[1];
    if (tool) reading.toolUses[tool] = amountOf(uses) ?? 0;
  }
}

function noteBlock(reading: Reading, { type, name, to }: Fields): void {
  if (type === "fallback") reading.model = textOf(fieldsOf(to).model);
  if (type === "fallback" || (type === "server_tool_use" && name === "advisor")) reading.handovers++;
  else if (type === "server_tool_use") noteToolUse(reading, textOf(name).replace(/^(bash|text_editor)_/, ""));
}

const MESSAGES: Dialect = {
  readWhole(reading, body) {
    if (body.error) reading.problem = problemOf(body.error);
    for (const block of objectsIn(body.content)) noteBlock(reading, block);
    reading.model = textOf(body.model);
    reading.generated = lengthOf(body.content);
    countAnthropic(reading, fieldsOf(body.usage), true);
    return Array.isArray(body.content);
  },
  readEvent(reading, event) {
    const { type } = event;
    if (type === "content_block_delta") reading.generated += lengthOf(event.delta);
    else if (type === "content_block_start") noteBlock(reading, fieldsOf(event.content_block));
    else if (type === "message_start") {
      const { model, usage } = fieldsOf(event.message);
      reading.model = textOf(model);
      countAnthropic(reading, fieldsOf(usage), false);
    } else if (type === "message_delta") countAnthropic(reading, fieldsOf(event.usage), true);
    else if (type === "message_stop") reading.stage = "over";
    else if (type === "error") reading.problem = problemOf(event.error);
  },
  errorEvent: (code, message) => eventText({ type: "error", error: { type: "api_error", code, message } }, "error"),
};

function countConverse(reading: Reading, usage: unknown): void {
  reading.tokens = converseCount(fieldsOf(usage));
  reading.counted = reading.tokens !== undefined;
}

const CONVERSE: Dialect = {
  ...MESSAGES,
  readWhole(reading, { output, usage }) {
    reading.generated = lengthOf(output);
    countConverse(reading, usage);
    return output !== undefined;
  },
  readEvent(reading, { contentBlockDelta, messageStop, metadata, error }) {
    reading.generated += lengthOf(fieldsOf(contentBlockDelta).delta);
    if (error) reading.problem = problemOf(error);
    if (messageStop) reading.stage = "answered";
    if (!metadata) return;
    countConverse(reading, fieldsOf(metadata).usage);
    reading.stage = "over";
  },
};

/** The reply to a request that only counts its own tokens. */
export const COUNT: Dialect = {
  ...MESSAGES,
  readWhole: (_, body) => amountOf(body.input_tokens ?? body.inputTokens) !== undefined,
  readEvent() {
    throw new Error("it is a stream, and none was asked for");
  },
};

export const DIALECTS: Readonly<Record<Api, Dialect>> = {
  chat: CHAT,
  embeddings: EMBEDDINGS,
  responses: RESPONSES,
  messages: MESSAGES,
  converse: CONVERSE,
};
