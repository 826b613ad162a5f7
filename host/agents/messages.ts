/** What a model is sent, and what it sends back, in the shape of OpenAI's chat API. */
import { PcxError } from "../../proto/failure.ts";
import { stringifyJson } from "../../proto/json.ts";
import { isObject, type JsonObject, parseObject } from "../../proto/module/json.ts";

export const MAX_RESULT_LENGTH = 40_000;
const QUOTED_LENGTH = 200;
const NO_RESULT = "outcome_unknown: the turn ended before this call had a result; it may or may not have taken effect";

export interface ToolCall {
  readonly id: string;
  readonly name: string;
  /** As the model wrote them. */
  readonly arguments: string;
}

export function toolCallsOf({ tool_calls: calls }: JsonObject): ToolCall[] {
  return (Array.isArray(calls) ? calls : []).map((call) => {
    const { id = "", function: called } = isObject(call) ? call : {};
    const { name = "", arguments: given } = isObject(called) ? called : {};
    const written = typeof given === "string" ? given : stringifyJson(given ?? {});
    return { id: String(id), name: String(name), arguments: written.trim() || "{}" };
  });
}

export function inputOf(call: ToolCall): JsonObject {
  const input = parseObject(call.arguments);
  if (input) return input;
  throw new PcxError("invalid", `the arguments are not a JSON object: ${call.arguments.slice(0, QUOTED_LENGTH)}`);
}

/** Providers refuse a history that holds broken arguments, an impossible name or an empty answer. */
export function repeatable(message: JsonObject, calls: readonly ToolCall[]): JsonObject {
  const { tool_calls: given, ...rest } = message;
  if (calls.length === 0) return { ...rest, role: "assistant", content: rest.content || "(no answer)" };
  const repaired = calls.map(({ id, name, arguments: written }, at) => ({
    ...(given as JsonObject[])[at],
    id,
    type: "function",
    function: {
      name: name.replace(/[^\w-]/g, "_").slice(0, 64) || "_",
      arguments: parseObject(written) ? written : "{}",
    },
  }));
  return { ...rest, role: "assistant", tool_calls: repaired };
}

export function resultMessage({ id }: ToolCall, content: string): JsonObject {
  return { role: "tool", tool_call_id: id, content };
}

export function shortened(text: string): string {
  if (text.length <= MAX_RESULT_LENGTH) return text;
  const kept = text.slice(0, MAX_RESULT_LENGTH).replace(/\p{Surrogate}$/u, "");
  return `${kept}\n[cut: this had ${text.length} characters; ask for less at a time]`;
}

/** The calls that an earlier turn left without a result, each with the one that stands for it. */
export function unanswered(history: readonly JsonObject[]): [ToolCall, string][] {
  const last = history.findLastIndex(({ role }) => role !== "tool");
  const calls = toolCallsOf(history[last] ?? {});
  return calls.slice(history.length - last - 1).map((call) => [call, NO_RESULT]);
}
