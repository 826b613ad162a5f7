/** Between the tool's messages and the gateway's one API. */
import { ModuleError } from "../../bindings/typescript/index.ts";
import { parseJson } from "../../proto/json.ts";
import { endingOf, failureOfEnding } from "../../proto/models/finish-reasons.ts";
import { isObject, type JsonObject } from "../../proto/module/json.ts";

const CHOICE_WORDS = ["auto", "none", "required"];

export interface ChatRequest {
  readonly model: string;
  readonly system: string;
  readonly messages: readonly JsonObject[];
  readonly prompt: string;
  readonly images: readonly string[];
  readonly tools: readonly { name: string; description: string; parameters?: JsonObject }[];
  readonly toolChoice: string;
  readonly schema?: JsonObject;
  readonly reasoning: string;
  readonly maxTokens?: number;
  readonly temperature?: number;
  readonly options?: JsonObject;
  readonly rawToolCalls: boolean;
}

export interface Choice {
  readonly finish_reason?: string | null;
  /** From OpenRouter: the finish reason of the provider behind it. */
  readonly native_finish_reason?: string | null;
  readonly message?: {
    readonly content?: string | null;
    readonly refusal?: string | null;
    readonly reasoning_content?: string | null;
    readonly tool_calls?: readonly { id: string; function?: { name: string; arguments: string } }[] | null;
  };
}

function messagesOf({ system, messages, prompt, images }: ChatRequest): object[] {
  const parts = images.map((url) => ({ type: "image_url", image_url: { url } }));
  const content = parts.length > 0 ? [...(prompt ? [{ type: "text", text: prompt }] : []), ...parts] : prompt;
  if (!content && messages.length === 0) throw new ModuleError("invalid", 'models.chat: give "prompt" or "messages"');
  return [
    ...(system ? [{ role: "system", content: system }] : []),
    ...messages,
    ...(content ? [{ role: "user", content }] : []),
  ];
}

export function completionRequestOf(request: ChatRequest): object {
  const { model, tools, toolChoice: name, schema, reasoning, maxTokens, temperature, options = {} } = request;
  const stray = ["model", "messages", "stream"].find((key) => key in options);
  if (stray) throw new ModuleError("invalid", `models.chat: "options" may not hold ${stray}`);
  const choice = CHOICE_WORDS.includes(name) ? name : { type: "function", function: { name } };
  return {
    model,
    messages: messagesOf(request),
    tools: tools.length > 0 ? tools.map((tool) => ({ type: "function", function: tool })) : undefined,
    tool_choice: name ? choice : undefined,
    response_format: schema && { type: "json_schema", json_schema: { name: "answer", schema, strict: true } },
    reasoning_effort: reasoning || undefined,
    max_tokens: maxTokens,
    temperature,
    ...options,
  };
}

/** OpenAI ends a refusal with `stop`, and OpenRouter may end a call that was cut short with `tool_calls`. */
function finishReasonOf({ finish_reason: given, native_finish_reason: native, message }: Choice): string {
  const endings = [endingOf(given ?? ""), endingOf(native ?? "")];
  if (message?.refusal || endings.includes("refused")) return "content_filter";
  return endings.includes("cut_short") ? "length" : (given ?? "");
}

export function answerOf(choice: Choice | undefined, request: ChatRequest): object {
  if (!choice) throw new ModuleError("upstream_failed", "the provider's reply holds no answer; ask again");
  const message = choice.message ?? {};
  const finishReason = finishReasonOf(choice);
  const text = message.content ?? message.refusal ?? "";
  const calls = message.tool_calls ?? [];
  // Plain text that met maxTokens is what was asked for. Half a call, or half a value, is not.
  const isCutText = finishReason === "length" && calls.length === 0 && !request.schema;
  const failure = request.rawToolCalls || isCutText ? undefined : failureOfEnding(finishReason, message.refusal);
  if (failure)
    throw new ModuleError(failure.code, `${failure.message}. To get such an answer as it is, set rawToolCalls`);

  const unusable = (what: string): ModuleError =>
    new ModuleError(
      "upstream_failed",
      `the model gave ${what} (finish reason: ${finishReason}); ask again, or raise maxTokens`,
    );
  const toolCalls = (request.rawToolCalls ? [] : calls).map(({ id, function: called }) => {
    const given = parsed(called?.arguments || "{}");
    if (!isObject(given)) throw unusable("a tool call whose arguments are not a JSON object");
    return { id, name: called?.name, arguments: given };
  });
  const json = request.schema && calls.length === 0 ? parsed(text) : null;
  if (json === undefined) throw unusable("an answer that is not JSON");
  return {
    text,
    json: json ?? undefined,
    toolCalls,
    reasoning: message.reasoning_content ?? "",
    finishReason,
    message,
  };
}

function parsed(text: string): unknown {
  try {
    return parseJson(text);
  } catch {
    return undefined;
  }
}
