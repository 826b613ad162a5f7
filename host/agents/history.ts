/** What a model is sent of a conversation's earlier turns. */
import type { JsonObject } from "../../proto/module/json.ts";
import type { StoredEntry } from "./conversation.ts";

/**
 * Anthropic signs a model's reasoning together with the instructions and tools, and refuses it under any others. It may
 * be left out from the start of a conversation, but not from the middle, so all up to the last change goes.
 */
export function historyOf(entries: readonly StoredEntry[], setup: string): JsonObject[] {
  const lastChange = entries.findLastIndex((entry) => entry.message?.role === "assistant" && entry.setup !== setup);
  const history: JsonObject[] = [];
  for (const [at, { message, refused }] of entries.entries()) {
    // A provider goes on refusing while the message is there. One that led to calls stays, or they might be made again.
    if (refused && history.at(-1)?.role === "user") history.pop();
    if (message) history.push(at <= lastChange ? withoutSignedReasoning(message) : message);
  }
  return history;
}

/** As it comes from Anthropic, and through OpenRouter. */
function withoutSignedReasoning({ thinking_blocks: _, reasoning_details: __, ...message }: JsonObject): JsonObject {
  return message;
}
