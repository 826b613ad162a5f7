/** What each provider puts on the wire. Every reply uses 10 input, 3,000 cached and 40 output tokens. */
import type { ProviderRequest } from "./providers.ts";

/** The clouds of provider-clouds.ts carry these same replies. */
export type Provider = "openai" | "anthropic" | "openrouter" | "zai";

const PIECES = ["Grüße", " aus", " 東京"];
export const ANSWER = PIECES.join("");
const THOUGHT = "Let me think.";
const CALLS = [
  { id: "call_1", name: "weather", pieces: ['{"ci', 'ty":"Os', 'lo"}'] },
  { id: "call_2", name: "weather", pieces: ['{"city"', ':"Lima"}'] },
];

const anthropicError = (type: string, message: string): object => ({ type: "error", error: { type, message } });
const error = (code: unknown, message: string, type?: string): object => ({ error: { message, type, code } });

export const ERRORS: Record<Provider, Record<"limited" | "broke" | "down" | "picky", [number, object]>> = {
  openai: {
    limited: [429, error("rate_limit_exceeded", "Slow down", "requests")],
    broke: [429, error("credit_balance_exhausted", "No credits remain", "insufficient_quota")],
    down: [503, error(null, "Overloaded", "server_error")],
    picky: [400, error(null, "Bad messages", "invalid_request_error")],
  },
  anthropic: {
    limited: [429, anthropicError("rate_limit_error", "Slow down")],
    broke: [
      400,
      anthropicError("invalid_request_error", "Your credit balance is too low to access the Anthropic API."),
    ],
    down: [529, anthropicError("overloaded_error", "Overloaded")],
    picky: [400, anthropicError("invalid_request_error", "Bad messages")],
  },
  openrouter: {
    limited: [429, error(429, "Slow down")],
    broke: [402, error(402, "Insufficient credits")],
    down: [502, error(502, "Overloaded")],
    picky: [400, error(400, "Bad messages")],
  },
  zai: {
    limited: [429, error("1302", "Slow down")],
    broke: [429, error("1113", "Insufficient balance")],
    down: [500, error("500", "Overloaded")],
    picky: [400, error("1214", "Bad messages")],
  },
};

const data = (value: object): string => `data: ${JSON.stringify(value)}\n\n`;
const named = (type: string, fields: object = {}): string => `event: ${type}\n${data({ type, ...fields })}`;

function piecesFor({ response_format, output_config }: ProviderRequest): string[] {
  return response_format || (output_config as { format?: object })?.format ? ['{"city":', '"Oslo"}'] : PIECES;
}

function chatUsage(provider: Provider): object {
  const tokens = { prompt_tokens: 3010, completion_tokens: 40, total_tokens: 3050 };
  return {
    ...tokens,
    prompt_tokens_details: { cached_tokens: 3000 },
    ...(provider === "openrouter" && { cost: 0.25 }),
  };
}

function reasoningFor({ reasoning, thinking }: ProviderRequest): object | undefined {
  return reasoning ? { reasoning: THOUGHT } : thinking ? { reasoning_content: THOUGHT } : undefined;
}

export function chatReply(asked: ProviderRequest, provider: Provider): object {
  const tool_calls = CALLS.map(({ id, name, pieces }) => ({
    id,
    type: "function",
    function: { name, arguments: pieces.join("") },
  }));
  const said = asked.tools ? { content: null, tool_calls } : { content: piecesFor(asked).join("") };
  const message = { role: "assistant", ...said, ...reasoningFor(asked) };
  const choices = [{ index: 0, message, finish_reason: asked.tools ? "tool_calls" : "stop" }];
  return {
    id: "chat-1",
    object: "chat.completion",
    created: 1,
    model: asked.model,
    choices,
    usage: chatUsage(provider),
  };
}

export function chatEvents(asked: ProviderRequest, provider: Provider): string[] {
  const identity = {
    id: "chat-1",
    object: provider === "zai" ? undefined : "chat.completion.chunk",
    created: 1,
    model: asked.model,
  };
  const chunk = (delta: object, finish_reason: string | null = null, usage?: object): string =>
    data({ ...identity, choices: [{ index: 0, delta, finish_reason }], usage });
  const calls = CALLS.flatMap(({ id, name, pieces }, index) => [
    { tool_calls: [{ index, id, type: "function", function: { name, arguments: "" } }] },
    ...pieces.map((piece) => ({ tool_calls: [{ index, function: { arguments: piece } }] })),
  ]);
  const deltas = [
    reasoningFor(asked) ?? [],
    asked.tools ? calls : piecesFor(asked).map((content) => ({ content })),
  ].flat();
  const finish = asked.tools ? "tool_calls" : "stop";
  const usage = chatUsage(provider);
  const done = "data: [DONE]\n\n";
  if (provider === "zai")
    return [
      ...deltas.map((delta) => chunk({ role: "assistant", ...delta })),
      chunk({ content: "" }, finish, usage),
      done,
    ];
  const body = [...deltas.map((delta) => chunk(delta)), chunk({}, finish)];
  const role = chunk({ role: "assistant", content: "" });
  const comment = ": OPENROUTER PROCESSING\n\n";
  if (provider === "openrouter")
    return [comment, role, ...body.flatMap((each) => [each, comment]), chunk({ content: "" }, null, usage), done];
  return [
    role,
    ...body,
    ...(asked.stream_options?.include_usage ? [data({ ...identity, choices: [], usage })] : []),
    done,
  ];
}

export function responseReply({ model }: ProviderRequest): object {
  const content = [{ type: "output_text", text: ANSWER, annotations: [] }];
  const usage = {
    input_tokens: 3010,
    input_tokens_details: { cached_tokens: 3000 },
    output_tokens: 40,
    total_tokens: 3050,
  };
  const output = [{ id: "msg_1", type: "message", role: "assistant", content }];
  return { id: "resp_1", object: "response", model, status: "completed", error: null, output, usage };
}

export function responseEvents(asked: ProviderRequest): string[] {
  const response = responseReply(asked);
  return [
    named("response.created", { response: { ...response, status: "in_progress", output: [], usage: null } }),
    ...PIECES.map((delta) => named("response.output_text.delta", { item_id: "msg_1", delta })),
    named("response.completed", { response }),
  ];
}

const MESSAGE_USAGE = {
  input_tokens: 10,
  cache_creation_input_tokens: 0,
  cache_read_input_tokens: 3000,
  output_tokens: 40,
};

/** Each block whole, as it starts in a stream, and its deltas. */
function blocksFor(asked: ProviderRequest): [whole: object, start: object, deltas: object[]][] {
  const pieces = piecesFor(asked);
  const blocks: ReturnType<typeof blocksFor> = [];
  if (asked.thinking) {
    const deltas = [
      { type: "thinking_delta", thinking: THOUGHT },
      { type: "signature_delta", signature: "c2ln" },
    ];
    blocks.push([
      { type: "thinking", thinking: THOUGHT, signature: "c2ln" },
      { type: "thinking", thinking: "", signature: "" },
      deltas,
    ]);
  }
  blocks.push([
    { type: "text", text: pieces.join("") },
    { type: "text", text: "" },
    pieces.map((text) => ({ type: "text_delta", text })),
  ]);
  for (const { id, name, pieces: json } of asked.tools ? CALLS : []) {
    const start = { type: "tool_use", id, name, input: {} };
    const deltas = ["", ...json].map((partial_json) => ({ type: "input_json_delta", partial_json }));
    blocks.push([{ ...start, input: JSON.parse(json.join("")) }, start, deltas]);
  }
  return blocks;
}

export function messageReply(asked: ProviderRequest): object {
  const content = blocksFor(asked).map(([whole]) => whole);
  const stop = { stop_reason: asked.tools ? "tool_use" : "end_turn", stop_sequence: null };
  return {
    id: "msg_1",
    type: "message",
    role: "assistant",
    model: asked.model,
    content,
    ...stop,
    usage: MESSAGE_USAGE,
  };
}

export function messageEvents(asked: ProviderRequest): string[] {
  const message = {
    ...messageReply(asked),
    content: [],
    stop_reason: null,
    usage: { ...MESSAGE_USAGE, output_tokens: 1 },
  };
  const stop = { stop_reason: asked.tools ? "tool_use" : "end_turn", stop_sequence: null };
  return [
    named("message_start", { message }),
    named("ping"),
    ...blocksFor(asked).flatMap(([, content_block, deltas], index) => [
      named("content_block_start", { index, content_block }),
      ...deltas.map((delta) => named("content_block_delta", { index, delta })),
      named("content_block_stop", { index }),
    ]),
    named("message_delta", { delta: stop, usage: { input_tokens: null, output_tokens: 40 } }),
    named("message_stop"),
  ];
}
