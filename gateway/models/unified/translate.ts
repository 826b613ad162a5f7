/** From the one shape, which is OpenAI's, to each provider's own. What a provider cannot do is refused here. */
import { PcxError } from "../../../proto/failure.ts";
import type { Provider } from "../../../proto/models/providers.ts";
import type { Connection } from "../../policy/connection.ts";
import { streamingIn } from "../asked.ts";
import type { Rendering } from "../metered-reply.ts";
import type { ReplyStamper } from "../state/reply-stamper.ts";
import { type Fields, fieldsOf, objectsIn, textOf } from "../wire/json.ts";
import { MessagesRendering } from "./anthropic-reply.ts";
import { toAnthropic } from "./anthropic-request.ts";
import { ChatRendering, EmbeddingsRendering } from "./chat-reply.ts";
import type { Operation } from "./operations.ts";

export interface Translation {
  readonly fields: Fields;
  readonly rendering: Rendering;
}

/** Clients send these whether or not they were asked to, and they ask for nothing. */
const IDLE_VALUES: Readonly<Fields> = {
  n: 1,
  frequency_penalty: 0,
  presence_penalty: 0,
  logprobs: false,
  parallel_tool_calls: true,
  store: false,
};

/** These label a request, or make it quicker, and cannot change what it means. */
const HINTS: ReadonlySet<string> = new Set([
  "metadata",
  "prediction",
  "prompt_cache_key",
  "prompt_cache_options",
  "prompt_cache_retention",
]);

/** With those of its regions, such as eu.api.openai.com. */
const OPENAI_HOST = /(^|\.)api\.openai\.com$/;

const ZAI_KEYS: ReadonlySet<string> = new Set([
  ...["model", "messages", "stream", "temperature", "top_p", "max_tokens", "stop", "tools", "tool_choice"],
  ...["response_format", "thinking", "do_sample", "tool_stream", "request_id", "user_id"],
]);

function withoutIdleValues(request: Fields): Fields {
  return Object.fromEntries(
    Object.entries(request).filter(([key, value]) => value !== null && value !== IDLE_VALUES[key]),
  );
}

/** For a provider that has none of OpenAI's hints. The end user's id is carried over. */
function withoutHints({ safety_identifier, ...request }: Fields): Fields {
  const user = safety_identifier ?? request.user ?? (textOf(fieldsOf(request.metadata).user_id) || undefined);
  const isHint = ([key, value]: [string, unknown]): boolean =>
    HINTS.has(key) ||
    (key === "service_tier" && (value === "auto" || value === "default")) ||
    (key === "modalities" && String(value) === "text");
  return withoutIdleValues({ ...Object.fromEntries(Object.entries(request).filter((entry) => !isHint(entry))), user });
}

function cannot(provider: Provider, what: string): PcxError {
  return new PcxError("invalid", `${provider} cannot take ${what}; leave it out, or use another provider`);
}

/** OpenAI's reasoning models refuse the limit's old name. */
function withNewLimit({ max_tokens: limit, ...rest }: Fields): Fields {
  return { max_completion_tokens: limit, ...rest };
}

function toOpenAi(request: Fields, { destination }: Connection): Fields {
  // Other servers may ignore the new name.
  return OPENAI_HOST.test(destination.host) ? withNewLimit(request) : request;
}

function toOpenRouter({ reasoning_effort: effort, stream_options: _, ...request }: Fields): Fields {
  const { max_completion_tokens: limit, ...rest } = withoutIdleValues(request);
  return {
    max_tokens: limit,
    ...rest,
    ...(effort ? { reasoning: { effort, ...fieldsOf(rest.reasoning) } } : {}),
    // Or it would pick a host that ignores some of them.
    provider: { require_parameters: true, ...fieldsOf(rest.provider) },
  };
}

function toZai(request: Fields): Fields {
  const { reasoning_effort: effort, max_completion_tokens: limit, user, ...rest } = withoutHints(request);
  const { stream_options: _, parallel_tool_calls: parallel, ...own } = rest;
  const unknown = Object.keys(own).find((key) => !ZAI_KEYS.has(key));
  if (unknown) throw cannot("zai", unknown.slice(0, 100));
  if (parallel === false) throw cannot("zai", "parallel_tool_calls: false");
  if ((own.tool_choice ?? "auto") !== "auto") throw cannot("zai", "a tool_choice other than auto");
  if (fieldsOf(own.response_format).type === "json_schema") throw cannot("zai", "a JSON schema, only json_object");
  return {
    max_tokens: limit,
    user_id: user,
    thinking: effort && { type: effort === "none" ? "disabled" : "enabled" },
    ...own,
    stop: own.stop && [own.stop].flat(),
    messages: (own.messages as Fields[]).map((each) =>
      each?.role === "developer" ? { ...each, role: "system" } : each,
    ),
  };
}

/** Gemini refuses a turn whose first tool call it did not sign, as after a fallback, unless that carries this mark. */
const NOT_SIGNED = { google: { thought_signature: "skip_thought_signature_validator" } };
const BEFORE_SIGNATURES = /gemini-[12]\./;

function toGemini(request: Fields): Fields {
  if (BEFORE_SIGNATURES.test(textOf(request.model))) return withoutIdleValues(request);
  const messages = (request.messages as unknown[]).map((message) => {
    const [first, ...others] = objectsIn(fieldsOf(message).tool_calls);
    if (!first || first.extra_content) return message;
    return { ...fieldsOf(message), tool_calls: [{ ...first, extra_content: NOT_SIGNED }, ...others] };
  });
  return withoutIdleValues({ ...request, messages });
}

/** Claude's providers have none: they get Anthropic's Messages. */
const TO_CHAT_PROVIDER: Record<Provider, typeof toOpenAi | undefined> = {
  ...{ openai: toOpenAi, openrouter: toOpenRouter, zai: toZai, azure: withNewLimit, gemini: toGemini },
  ...{ anthropic: undefined, bedrock: undefined, vertex: undefined },
};

/** Anthropic's signed reasoning means nothing to any other provider, and some refuse it. */
function withoutThinkingBlocks(message: unknown): unknown {
  return fieldsOf(message).thinking_blocks ? { ...fieldsOf(message), thinking_blocks: undefined } : message;
}

/** `stamper` is for Claude's thinking blocks. */
export function translate(
  connection: Connection,
  operation: Operation,
  request: Fields,
  stamper?: ReplyStamper,
): Translation {
  const asked = streamingIn(request);
  if (operation === "embed") return { fields: request, rendering: new EmbeddingsRendering(asked) };
  if (!Array.isArray(request.messages))
    throw new PcxError("invalid", "the request has no messages; give a list of them");
  const toProvider = TO_CHAT_PROVIDER[connection.provider?.name as Provider];
  if (!toProvider)
    return { fields: toAnthropic(withoutHints(request)), rendering: new MessagesRendering(asked, stamper) };
  const messages = request.messages.map(withoutThinkingBlocks);
  return { fields: toProvider({ ...request, messages }, connection), rendering: new ChatRendering(asked) };
}
