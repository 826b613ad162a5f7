import { encodeJson } from "../../../mesh/format.ts";
import { totalOf } from "../../../proto/models/usage.ts";
import { parseObject } from "../../../proto/module/json.ts";
import type { Streaming } from "../asked.ts";
import type { Rendering } from "../metered-reply.ts";
import type { Meter } from "../spending/meter.ts";
import { CHAT } from "../wire/dialects.ts";
import { eventText, type ServerEvent } from "../wire/events.ts";
import { type Fields, fieldsOf, membersOf, objectsIn, parseRounded, withMember } from "../wire/json.ts";

const KEEP_ALIVE = ": keep-alive\n\n";

/** Z.AI's words for two of OpenAI's. */
const FINISH_REASONS: ReadonlyMap<unknown, string> = new Map([
  ["sensitive", "content_filter"],
  ["model_context_window_exceeded", "length"],
]);

function isAtMostRole(delta: Fields): boolean {
  return Object.entries(delta).every(([key, value]) => key === "role" || !value);
}

function useCommonNames(choice: Fields): void {
  const part: Fields = fieldsOf(choice.delta ?? choice.message);
  // OpenRouter calls it `reasoning`, and Z.AI `reasoning_content`.
  if (typeof part.reasoning === "string") part.reasoning_content ??= part.reasoning;
  choice.finish_reason = FINISH_REASONS.get(choice.finish_reason) ?? choice.finish_reason;
}

/** Puts a reply that is already in OpenAI's shape, more or less, exactly into it. */
export class ChatRendering implements Rendering {
  readonly verbatim = false;
  readonly streamed: boolean;
  readonly errorEvent = CHAT.errorEvent;
  readonly #wantsUsage: boolean;
  #identity: Fields | undefined;
  #providersUsage: Fields = {};
  /** By the index of their choice. */
  readonly #callsBegun = new Map<unknown, number>();
  /** An error often follows the role at once, and until the role is sent a fallback can still answer. */
  #heldBack: string | undefined = "";

  constructor({ streamed, wantsUsage }: Streaming) {
    this.streamed = streamed;
    this.#wantsUsage = wantsUsage;
  }

  event(event: ServerEvent, data: Fields | undefined): string {
    if (!this.streamed) throw new Error("it is a stream, and none was asked for");
    if (!data) return event.data === "[DONE]" || this.#heldBack !== undefined ? "" : KEEP_ALIVE;
    const { usage, ...chunk } = data;
    const choices = objectsIn(chunk.choices);
    // OpenAI's verdict on a request with `moderation` comes in a chunk of its own.
    const isEmpty =
      !chunk.moderation && choices.every(({ delta, finish_reason }) => !finish_reason && isAtMostRole(fieldsOf(delta)));
    if (usage) this.#providersUsage = fieldsOf(usage);
    if (isEmpty && (choices.length === 0 || (usage && this.#heldBack === undefined))) return "";
    for (const choice of choices) {
      useCommonNames(choice);
      this.#numberCalls(choice);
    }
    this.#identity ??= { id: chunk.id, object: "chat.completion.chunk", created: chunk.created, model: chunk.model };
    const text = eventText({ ...this.#identity, ...chunk });
    if (this.#heldBack === undefined) return text;
    const first = this.#heldBack || (isEmpty ? text : "");
    this.#heldBack = isEmpty ? first : undefined;
    return isEmpty ? "" : first + text;
  }

  ending(meter: Meter): string {
    const usage = this.#wantsUsage && {
      ...this.#identity,
      choices: [],
      usage: this.usageOf(meter, this.#providersUsage),
    };
    return `${this.#heldBack ?? ""}${usage ? eventText(usage) : ""}data: [DONE]\n\n`;
  }

  whole(_: Buffer, data: Fields, meter: Meter): Buffer {
    if (this.streamed) throw new Error("it is not the stream that was asked for");
    for (const choice of objectsIn(data.choices)) useCommonNames(choice);
    return encodeJson({ object: "chat.completion", ...data, usage: this.usageOf(meter, fieldsOf(data.usage)) });
  }

  /** Gemini gives a streamed tool call no index, and OpenAI's SDK then loses the call. */
  #numberCalls({ index: choice, delta }: Fields): void {
    const calls = fieldsOf(delta).tool_calls;
    if (!calls) return;
    for (const call of objectsIn(calls)) {
      if (call.index !== undefined) continue;
      const begun = (this.#callsBegun.get(choice) ?? 0) + Number(Boolean(fieldsOf(call.function).name));
      this.#callsBegun.set(choice, begun);
      call.index = Math.max(0, begun - 1);
    }
  }

  protected usageOf(meter: Meter, providers: Fields): Fields {
    const { tokens, cost, estimated } = meter.bill();
    const { cachedTokens, cacheWriteTokens, outputTokens } = tokens;
    return {
      ...providers,
      prompt_tokens: totalOf(tokens) - outputTokens,
      completion_tokens: outputTokens,
      total_tokens: totalOf(tokens),
      prompt_tokens_details: {
        ...fieldsOf(providers.prompt_tokens_details),
        cached_tokens: cachedTokens,
        cache_write_tokens: cacheWriteTokens,
      },
      cost,
      ...(estimated && { estimated }),
    };
  }
}

/** Embeddings go on as the provider wrote them, since reading and writing each number exactly is slow. */
export class EmbeddingsRendering extends ChatRendering {
  readonly parse = (text: string): Fields | undefined => {
    const reply = parseRounded(text);
    return Array.isArray(reply?.data) ? reply : parseObject(text);
  };

  override whole(bytes: Buffer, data: Fields, meter: Meter): Buffer {
    if (this.streamed) throw new Error("it is not the stream that was asked for");
    const members = membersOf(bytes);
    const usage = members.findLast(({ name }) => name === "usage");
    const providers = fieldsOf(usage && parseObject(bytes.toString("utf8", usage.start, usage.end)));
    const billed = withMember(bytes, "usage", this.usageOf(meter, providers), members);
    return data.object === undefined ? withMember(billed, "object", "list") : billed;
  }
}
