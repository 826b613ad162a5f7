import { stringifyJson } from "../../../proto/json.ts";
import type { Streaming } from "../asked.ts";
import type { Meter } from "../spending/meter.ts";
import type { ReplyStamper } from "../state/reply-stamper.ts";
import type { ServerEvent } from "../wire/events.ts";
import { type Fields, fieldsOf, objectsIn, textOf } from "../wire/json.ts";
import { ChatRendering } from "./chat-reply.ts";

const FINISH_REASONS: ReadonlyMap<unknown, string> = new Map([
  ["end_turn", "stop"],
  ["stop_sequence", "stop"],
  ["max_tokens", "length"],
  ["model_context_window_exceeded", "length"],
  ["tool_use", "tool_calls"],
  ["refusal", "content_filter"],
]);

const isThinking = ({ type }: Fields): boolean => type === "thinking" || type === "redacted_thinking";

/** A reason that OpenAI has no word for keeps its own, so that it cannot pass for a plain stop. */
function finishReasonOf(reason: unknown): string {
  return FINISH_REASONS.get(reason) ?? (textOf(reason) || "stop");
}

function identityOf({ id, model }: Fields): Fields {
  return { id, model, created: Math.floor(Date.now() / 1000) };
}

function toolCallOf({ id, name }: Fields, json: string): Fields {
  return { id, type: "function", function: { name, arguments: json } };
}

function messageOf(blocks: readonly Fields[]): Fields {
  const joined = (field: string): string => blocks.map((block) => textOf(block[field])).join("");
  const calls = blocks
    .filter(({ type }) => type === "tool_use")
    .map((block) => toolCallOf(block, stringifyJson(block.input)));
  return {
    role: "assistant",
    content: joined("text") || (calls.length > 0 ? null : ""),
    refusal: null,
    ...(calls.length > 0 && { tool_calls: calls }),
    ...(blocks.some(isThinking) && {
      reasoning_content: joined("thinking"),
      thinking_blocks: blocks.filter(isThinking),
    }),
  };
}

/** Puts Anthropic's messages and events into OpenAI's shape. */
export class MessagesRendering extends ChatRendering {
  /** By the index of their content blocks. */
  readonly #calls = new Map<unknown, { readonly index: number; hasArguments: boolean }>();
  /** Anthropic wants them back, signed, with the results of tool calls. */
  readonly #thinking = new Map<unknown, Fields>();
  readonly #stamper: ReplyStamper | undefined;
  #identity: Fields = {};

  constructor(asked: Streaming, stamper?: ReplyStamper) {
    super(asked);
    this.#stamper = stamper;
  }

  override event(event: ServerEvent, data: Fields | undefined): string {
    if (!data || data.type === "ping") return super.event(event, undefined);
    this.#stamper?.stamp(data);
    const delta = this.#deltaOf(data);
    const reason = data.type === "message_delta" ? finishReasonOf(fieldsOf(data.delta).stop_reason) : null;
    return delta
      ? super.event(event, { ...this.#identity, choices: [{ index: 0, delta, finish_reason: reason }] })
      : "";
  }

  override whole(bytes: Buffer, data: Fields, meter: Meter): Buffer {
    this.#stamper?.stamp(data);
    const choice = {
      index: 0,
      message: messageOf(objectsIn(data.content)),
      finish_reason: finishReasonOf(data.stop_reason),
    };
    return super.whole(bytes, { ...identityOf(data), choices: [choice] }, meter);
  }

  #deltaOf(event: Fields): Fields | undefined {
    const call = this.#calls.get(event.index);
    switch (event.type) {
      case "message_start":
        this.#identity = identityOf(fieldsOf(event.message));
        return { role: "assistant", content: "" };
      case "content_block_start":
        return this.#start(event.index, fieldsOf(event.content_block));
      case "content_block_delta":
        return this.#extend(event.index, fieldsOf(event.delta));
      case "content_block_stop":
        // A tool with no arguments gets no JSON at all.
        return call?.hasArguments === false
          ? { tool_calls: [{ index: call.index, function: { arguments: "{}" } }] }
          : undefined;
      case "message_delta":
        return this.#thinking.size > 0 ? { thinking_blocks: [...this.#thinking.values()] } : {};
      default:
        return undefined;
    }
  }

  #start(at: unknown, block: Fields): Fields | undefined {
    if (isThinking(block)) this.#thinking.set(at, block);
    if (block.type !== "tool_use") return block.text ? { content: block.text } : undefined;
    const index = this.#calls.size;
    this.#calls.set(at, { index, hasArguments: false });
    return { tool_calls: [{ index, ...toolCallOf(block, "") }] };
  }

  #extend(at: unknown, { text, partial_json: json, thinking, signature }: Fields): Fields | undefined {
    const call = this.#calls.get(at);
    if (call && json) {
      call.hasArguments = true;
      return { tool_calls: [{ index: call.index, function: { arguments: json } }] };
    }
    const thought = this.#thinking.get(at);
    if (!thought) return text ? { content: text } : undefined;
    thought.thinking = textOf(thought.thinking) + textOf(thinking);
    thought.signature = signature ?? thought.signature;
    return thinking ? { reasoning_content: thinking } : undefined;
  }
}
