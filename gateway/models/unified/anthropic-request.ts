import { check, describeValidationError } from "../../../proto/validation.ts";
import type { Fields } from "../wire/json.ts";
import { conversationOf } from "./anthropic-conversation.ts";
import { plainSchema } from "./anthropic-json-schema.ts";
import { AnthropicChat, refusal } from "./anthropic-schema.ts";
import { type ModelRules, rulesOf } from "./claude-models.ts";

/** Anthropic demands a limit. Every model of theirs allows this one. */
const DEFAULT_MAX_TOKENS = 4096;
const THINKING_BUDGETS = { minimal: 1024, low: 2048, medium: 8192, high: 16_384, xhigh: 24_576, max: 27_000 };
const MIN_TOP_P_WHILE_THINKING = 0.95;
const MAX_ERRORS_SHOWN = 3;

interface Reasoning {
  readonly thinking?: Fields | undefined;
  readonly effort?: string;
  /** What is added to the default limit, for thinking. */
  readonly room?: number;
}

function forcesTool({ tool_choice: choice = "auto" }: AnthropicChat): boolean {
  return choice !== "auto" && choice !== "none";
}

function outputSchemaOf(schema: Fields, rules: ModelRules): Fields {
  return rules.needsPlainSchema ? plainSchema(schema) : schema;
}

function toolsOf(request: AnthropicChat, rules: ModelRules): Fields {
  const { tools, tool_choice: choice = "auto", parallel_tool_calls: parallel } = request;
  if (!tools?.length && !forcesTool(request)) return {};
  if (forcesTool(request) && !rules.takesForcedTool)
    throw refusal("this model cannot be made to call a tool; use tool_choice: auto");
  const named = typeof choice === "object" && { type: "tool", name: choice.function.name };
  return {
    tools: tools?.map(({ function: { name, description, parameters, strict }, cache_control }) => {
      const schema = { type: "object", ...parameters };
      const input_schema = strict ? outputSchemaOf(schema, rules) : schema;
      return { name, description, input_schema, strict: strict || undefined, cache_control };
    }),
    tool_choice: {
      ...(named || { type: choice === "required" ? "any" : choice }),
      disable_parallel_tool_use: (parallel === false && choice !== "none") || undefined,
    },
  };
}

/** The nearest to `reasoning_effort` that the model takes. */
function reasoningOf(request: AnthropicChat, limit: number | undefined, rules: ModelRules): Reasoning {
  const { reasoning_effort: asked } = request;
  if (asked === undefined) return {};
  if (asked === "none")
    return rules.thinkingOff
      ? { thinking: { type: rules.thinkingOff } }
      : { effort: "low", room: THINKING_BUDGETS.low };
  const room = THINKING_BUDGETS[asked];
  if (!rules.thinksByBudget) {
    const effort = asked === "minimal" ? "low" : asked === "xhigh" && !rules.hasXhighEffort ? "high" : asked;
    return { thinking: { type: "adaptive", display: "summarized" }, effort, room };
  }
  // The budget must be below the limit, and leave room for an answer. It cannot go with a forced tool.
  const most = limit ?? Infinity;
  if (most <= THINKING_BUDGETS.minimal || forcesTool(request)) return {};
  const budget_tokens = Math.max(THINKING_BUDGETS.minimal, Math.min(room, Math.floor(most * 0.8)));
  return { thinking: { type: "enabled", budget_tokens }, room };
}

/** Sampling is a hint, so what the model would refuse is left out. */
function samplingOf(
  { temperature, top_p, top_k }: AnthropicChat,
  thinking: Fields | undefined,
  rules: ModelRules,
): Fields {
  if (rules.sampling === "none") return {};
  if (thinking && thinking.type !== "disabled")
    return { top_p: top_p !== undefined && top_p >= MIN_TOP_P_WHILE_THINKING ? top_p : undefined };
  if (temperature === undefined) return { top_p, top_k };
  return { temperature: Math.min(temperature, 1), top_p: rules.sampling === "both" ? top_p : undefined, top_k };
}

export function toAnthropic(fields: Fields): Fields {
  const checked = check(AnthropicChat, fields);
  if (checked.errors) throw refusal(checked.errors.slice(0, MAX_ERRORS_SHOWN).map(describeValidationError).join("; "));
  const request = checked.value;
  const { model, messages, stream, stop, user, cache_control, response_format: shape } = request;
  const rules = rulesOf(model);
  const limit = request.max_completion_tokens ?? request.max_tokens;
  const { effort, room = 0, ...reasoning } = reasoningOf(request, limit, rules);
  const thinking = request.thinking ?? reasoning.thinking;
  const wanted = shape?.type === "json_schema" ? shape.json_schema : undefined;
  const schema = wanted && outputSchemaOf({ description: wanted.description, ...wanted.schema }, rules);
  return {
    model,
    ...conversationOf(messages, rules),
    ...toolsOf(request, rules),
    max_tokens: limit ?? DEFAULT_MAX_TOKENS + room,
    thinking,
    output_config: (effort || schema) && { effort, format: schema && { type: "json_schema", schema } },
    stream,
    ...samplingOf(request, thinking, rules),
    stop_sequences: stop === undefined ? undefined : [stop].flat(),
    metadata: user === undefined ? undefined : { user_id: user },
    cache_control,
  };
}
