import { PcxError } from "../../../proto/failure.ts";
import { check, describeMistake } from "../../../proto/mistakes.ts";
import { parseObject } from "../../../proto/module/json.ts";
import type { Fields } from "../wire/json.ts";
import { AnthropicChat, type AssistantMessage, type Part } from "./anthropic-schema.ts";

/** Anthropic demands a limit. Every model of theirs allows this one. */
const DEFAULT_MAX_TOKENS = 4096;
/** Models up to 4.5 take a number of tokens to think with. Later ones take an effort. */
const THINKS_BY_BUDGET = /claude-(3|[a-z]+-4(-[015])?(-\d{8}|-latest)?$)/;
const THINKING_BUDGETS = { minimal: 1024, low: 2048, medium: 8192, high: 16_384, xhigh: 24_576, max: 27_000 };
const MAX_MISTAKES_TOLD = 3;

function refusal(why: string): PcxError {
  return new PcxError("invalid", `anthropic cannot take this request: ${why}`);
}

function sourceOf(url: string): Fields {
  const [header, type] = /^data:([^;,]+)[^,]*;base64,/.exec(url.slice(0, 200)) ?? [];
  if (header) return { type: "base64", media_type: type, data: url.slice(header.length) };
  if (/^https?:/i.test(url)) return { type: "url", url };
  throw refusal("an image or file must be an http(s) URL, or a data: URL in base64");
}

function blockOf(part: Part): Fields {
  const { cache_control } = part;
  if (part.type === "text") return part;
  if (part.type === "image_url") return { type: "image", source: sourceOf(part.image_url.url), cache_control };
  return { type: "document", source: sourceOf(part.file.file_data), title: part.file.filename, cache_control };
}

/** Anthropic refuses text that is empty or all white space, which other models often put before a tool call. */
function blocksOf(content: string | readonly Part[] | null | undefined): Fields[] {
  const parts = typeof content === "string" ? [{ type: "text", text: content } as const] : (content ?? []);
  return parts.filter((part) => part.type !== "text" || /\S/.test(part.text)).map(blockOf);
}

/** Earlier turns may be another provider's, whose ids can hold characters that Anthropic refuses. */
function toolUseId(id: string): string {
  return id.replace(/[^\w-]/g, (other) => `_${other.charCodeAt(0).toString(16)}`);
}

function assistantBlocks({ thinking_blocks, content, refusal: declined, tool_calls }: AssistantMessage): Fields[] {
  const calls = (tool_calls ?? []).map(({ id, function: { name, arguments: json } }) => {
    const input = parseObject(json || "{}");
    if (!input) throw refusal(`the arguments of tool call ${id.slice(0, 100)} are not a JSON object`);
    return { type: "tool_use", id: toolUseId(id), name, input };
  });
  return [...(thinking_blocks ?? []), ...blocksOf(content ?? declined), ...calls];
}

/** The results of parallel tool calls must come in one turn, so neighbours of one role are joined. */
function conversationOf(messages: AnthropicChat["messages"]): Fields {
  const system: Fields[] = [];
  const turns: { role: string; content: Fields[] }[] = [];
  const say = (role: string, blocks: Fields[]): void => {
    if (blocks.length > 0 && turns.at(-1)?.role !== role) turns.push({ role, content: [] });
    for (const block of blocks) turns.at(-1)?.content.push(block);
  };
  for (const message of messages) {
    if (message.role === "assistant") say("assistant", assistantBlocks(message));
    else if (message.role === "user") say("user", blocksOf(message.content));
    else if (message.role === "tool")
      say("user", [
        { type: "tool_result", tool_use_id: toolUseId(message.tool_call_id), content: blocksOf(message.content) },
      ]);
    else for (const block of blocksOf(message.content)) system.push(block);
  }
  return { system: system.length > 0 ? system : undefined, messages: turns };
}

function toolsOf({ tools, tool_choice: choice = "auto", parallel_tool_calls: parallel }: AnthropicChat): Fields {
  if (!tools?.length && (choice === "auto" || choice === "none")) return {};
  const named = typeof choice === "object" && { type: "tool", name: choice.function.name };
  return {
    tools: tools?.map(({ function: { name, description, parameters, strict }, cache_control }) => ({
      name,
      description,
      input_schema: { type: "object", ...parameters },
      strict: strict || undefined,
      cache_control,
    })),
    tool_choice: {
      ...(named || { type: choice === "required" ? "any" : choice }),
      disable_parallel_tool_use: (parallel === false && choice !== "none") || undefined,
    },
  };
}

function outputOf(request: AnthropicChat): Fields {
  const { model, reasoning_effort: asked, response_format: shape } = request;
  const limit = request.max_completion_tokens ?? request.max_tokens;
  const wanted = shape?.type === "json_schema" ? shape.json_schema : undefined;
  const format = wanted && { type: "json_schema", schema: { description: wanted.description, ...wanted.schema } };
  if (asked === undefined || asked === "none") {
    const thinking = request.thinking ?? (asked && { type: "disabled" });
    return { max_tokens: limit ?? DEFAULT_MAX_TOKENS, thinking, output_config: format && { format } };
  }
  const max_tokens = limit ?? DEFAULT_MAX_TOKENS + THINKING_BUDGETS[asked];
  if (!THINKS_BY_BUDGET.test(model)) {
    const effort = asked === "minimal" ? "low" : asked;
    const thinking = request.thinking ?? { type: "adaptive", display: "summarized" };
    return { max_tokens, thinking, output_config: { effort, format } };
  }
  // The budget must be below the limit, and leave room for an answer.
  const budget_tokens = Math.max(
    THINKING_BUDGETS.minimal,
    Math.min(THINKING_BUDGETS[asked], Math.floor(max_tokens * 0.8)),
  );
  return {
    max_tokens,
    thinking: request.thinking ?? { type: "enabled", budget_tokens },
    output_config: format && { format },
  };
}

export function toAnthropic(fields: Fields): Fields {
  const checked = check(AnthropicChat, fields);
  if (checked.mistakes) throw refusal(checked.mistakes.slice(0, MAX_MISTAKES_TOLD).map(describeMistake).join("; "));
  const { model, messages, stream, temperature, top_p, top_k, stop, user, cache_control } = checked.value;
  return {
    model,
    ...conversationOf(messages),
    ...toolsOf(checked.value),
    ...outputOf(checked.value),
    stream,
    temperature,
    top_p,
    top_k,
    stop_sequences: stop === undefined ? undefined : [stop].flat(),
    metadata: user === undefined ? undefined : { user_id: user },
    cache_control,
  };
}
