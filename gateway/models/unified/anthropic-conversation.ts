/** From OpenAI's messages to Anthropic's system prompt and turns. */
import { parseObject } from "../../../proto/module/json.ts";
import type { Fields } from "../wire/json.ts";
import { type AnthropicChat, type AssistantMessage, type Part, refusal } from "./anthropic-schema.ts";
import type { ModelRules } from "./claude-models.ts";

const MAX_QUOTED_LENGTH = 100;

function sourceOf(url: string): Fields {
  const [header, written = ""] = /^data:([^;,]+)[^,]*;base64,/.exec(url.slice(0, 200)) ?? [];
  const type = written.toLowerCase().replace("image/jpg", "image/jpeg");
  if (header) {
    const data = url.slice(header.length);
    return type === "text/plain"
      ? { type: "text", media_type: type, data: Buffer.from(data, "base64").toString() }
      : { type: "base64", media_type: type, data };
  }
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

/** Anthropic has no names for speakers, so a user's goes before their words. */
function spokenBy(name: string | null | undefined, blocks: Fields[]): Fields[] {
  const [first, ...rest] = blocks;
  if (!name || !first) return blocks;
  return first.type === "text"
    ? [{ ...first, text: `${name}: ${first.text}` }, ...rest]
    : [{ type: "text", text: `${name}:` }, ...blocks];
}

/**
 * Earlier turns may be another provider's, whose ids can repeat, or hold characters that Anthropic refuses. An id depends
 * only on what came before it, so a growing conversation keeps its cache.
 */
class ToolUseIds {
  readonly #taken = new Set<string>();
  /** By the caller's id: ours for the calls that have no result yet. */
  readonly #unanswered = new Map<string, string[]>();

  ofCall(id: string): string {
    let ours = id.replace(/[^\w-]/g, (other) => `_${other.charCodeAt(0).toString(16)}`) || "call";
    while (this.#taken.has(ours)) ours += `_${this.#taken.size}`;
    this.#taken.add(ours);
    if (!this.#unanswered.get(id)?.push(ours)) this.#unanswered.set(id, [ours]);
    return ours;
  }

  ofResult(id: string): string {
    const waiting = this.#unanswered.get(id);
    const ours = waiting?.shift();
    if (!ours) throw refusal(`the tool result ${id.slice(0, MAX_QUOTED_LENGTH)} answers no call of the turn before it`);
    if (waiting?.length === 0) this.#unanswered.delete(id);
    return ours;
  }

  expectAnswered(): void {
    for (const id of this.#unanswered.keys())
      throw refusal(`the tool call ${id.slice(0, MAX_QUOTED_LENGTH)} has no result in the turn after it`);
  }
}

function assistantBlocks(message: AssistantMessage, ids: ToolUseIds): Fields[] {
  const calls = (message.tool_calls ?? []).map(({ id, function: { name, arguments: json } }) => {
    const input = parseObject(json || "{}");
    if (!input) throw refusal(`the arguments of tool call ${id.slice(0, MAX_QUOTED_LENGTH)} are not a JSON object`);
    return { type: "tool_use", id: ids.ofCall(id), name, input };
  });
  return [...(message.thinking_blocks ?? []), ...blocksOf(message.content ?? message.refusal), ...calls];
}

const isResult = ({ type }: Fields): number => Number(type === "tool_result");

/** The results of parallel tool calls must come in one turn, and first in it, so neighbours of one role are joined. */
export function conversationOf(messages: AnthropicChat["messages"], rules: ModelRules): Fields {
  const ids = new ToolUseIds();
  const system: Fields[] = [];
  const turns: { role: string; content: Fields[] }[] = [];
  const say = (role: string, blocks: Fields[]): void => {
    if (blocks.length > 0 && turns.at(-1)?.role !== role) turns.push({ role, content: [] });
    for (const block of blocks) turns.at(-1)?.content.push(block);
  };
  for (const message of messages) {
    if (message.role === "assistant") {
      if (turns.at(-1)?.role === "user") ids.expectAnswered();
      say("assistant", assistantBlocks(message, ids));
    } else if (message.role === "user") say("user", spokenBy(message.name, blocksOf(message.content)));
    else if (message.role === "tool") {
      const tool_use_id = ids.ofResult(message.tool_call_id);
      say("user", [{ type: "tool_result", tool_use_id, content: blocksOf(message.content) }]);
    } else for (const block of blocksOf(message.content)) system.push(block);
  }
  ids.expectAnswered();
  for (const { content } of turns) content.sort((a, b) => isResult(b) - isResult(a));

  const last = turns.at(-1);
  if (!last) throw refusal("it has no user message with any content");
  if (last.role === "assistant") {
    if (!rules.takesPrefill) throw refusal("this model does not go on from an assistant message; end with a user's");
    const ending = last.content.at(-1) as Fields;
    if (typeof ending.text === "string") ending.text = ending.text.trimEnd();
  }
  return { system: system.length > 0 ? system : undefined, messages: turns };
}
