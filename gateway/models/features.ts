/** What is known to be safe in a request: it runs no model that the request does not name, and its cost is counted. */
import type { Api } from "../policy/provider-endpoints.ts";
import { type Fields, fieldsOf, objectsIn, textOf } from "./wire/json.ts";

const words = (...lines: string[]): ReadonlySet<string> => new Set(lines.join(" ").split(" "));

const COMMON = "model models fallbacks user metadata provider session_id trace request_id user_id";
const GENERATING = [
  COMMON,
  "stream stream_options tools tool_choice temperature top_p top_k service_tier cache_control context_management",
].join(" ");
const OPENAI = [
  GENERATING,
  "frequency_penalty presence_penalty top_logprobs parallel_tool_calls reasoning store modalities moderation",
  "prompt_cache_key prompt_cache_options prompt_cache_retention safety_identifier",
].join(" ");

const SAFE_KEYS: Readonly<Record<Api, ReadonlySet<string>>> = {
  chat: words(
    OPENAI,
    "messages prompt suffix echo n best_of max_tokens max_completion_tokens stop seed logit_bias logprobs audio",
    "functions function_call response_format reasoning_effort verbosity prediction",
    // Those of OpenRouter, Z.AI, vLLM, llama.cpp and their like.
    "usage route transforms include_reasoning thinking enable_thinking thinking_budget reasoning_format do_sample",
    "tool_stream min_p top_a typical_p min_tokens repetition_penalty repeat_penalty random_seed stop_token_ids",
    "chat_template_kwargs structured_outputs guided_json guided_regex guided_choice guided_grammar grammar cache_prompt",
  ),
  responses: words(
    OPENAI,
    "input instructions include text truncation max_output_tokens max_tool_calls previous_response_id conversation",
    "background client_metadata",
  ),
  messages: words(
    GENERATING,
    "messages system max_tokens stop_sequences thinking output_config output_format speed inference_geo compaction",
    "thread resumption server_timeout_minutes diagnostics fallback_credit_token safeguards",
    "anthropic_version anthropic_beta",
  ),
  converse: words(
    "messages system inferenceConfig toolConfig outputConfig requestMetadata additionalModelResponseFieldPaths",
    // Those that Claude takes among the additional fields.
    "thinking reasoning_config output_config top_k anthropic_beta",
  ),
  embeddings: words(COMMON, "input dimensions encoding_format input_type output_dimension truncate truncation task"),
};

/** Tools that the caller runs, and those of the provider's whose whole cost is in the reply. */
const SAFE_TOOLS: Readonly<Record<Api, ReadonlySet<string>>> = {
  chat: words("function custom"),
  responses: words(
    "function custom namespace local_shell apply_patch computer computer_use_preview tool_search web_search",
  ),
  messages: words(
    "custom bash text_editor memory computer computer_toolset browser_toolset wait",
    "tool_search_tool_regex tool_search_tool_bm25 web_search web_fetch advisor",
  ),
  embeddings: new Set(),
  converse: words("toolSpec cachePoint"),
};

/** A tool's type, less the date of its version. */
function toolNameOf(tool: Fields, api: Api): string {
  if (tool.type === "shell" && (fieldsOf(tool.environment).type ?? "local") === "local") return "local_shell";
  const type = tool.type ?? (api === "messages" ? "custom" : Object.keys(tool)[0]);
  return textOf(type).replace(/_\d{4}_?\d\d_?\d\d$/, "") || "a tool with no type";
}

function asksForNothing(value: unknown): boolean {
  return value === undefined || value === null || value === false || (Array.isArray(value) && value.length === 0);
}

/** Converse has its tools in a place of their own, and passes `additionalModelRequestFields` to the model. */
function featuresInConverse({ additionalModelRequestFields: additional, ...request }: Fields): string[] {
  const tools = objectsIn(fieldsOf(request.toolConfig).tools).flatMap((tool) => Object.keys(tool));
  return [
    ...[request, fieldsOf(additional)].flatMap((fields) => unsafeKeysOf("converse", fields)),
    ...tools.filter((name) => !SAFE_TOOLS.converse.has(name)),
  ];
}

function unsafeKeysOf(api: Api, request: Fields): string[] {
  return Object.keys(request).filter((key) => !SAFE_KEYS[api].has(key) && !asksForNothing(request[key]));
}

/** The names of all that is not known to be safe. `models` are all that the request names. */
export function featuresIn(api: Api, request: Fields, tools: readonly Fields[], models: readonly string[]): string[] {
  if (api === "converse") return featuresInConverse(request);
  const features = [
    ...unsafeKeysOf(api, request),
    ...tools.map((tool) => toolNameOf(tool, api)).filter((name) => !SAFE_TOOLS[api].has(name)),
  ];
  if (typeof request.fallbacks === "string") features.push("fallbacks");
  if ([request.modalities ?? []].flat().some((kind) => kind !== "text" && kind !== "audio"))
    features.push("modalities");
  // OpenRouter takes these two in a model's name too.
  if (models.some((model) => /@preset\//i.test(model))) features.push("preset");
  if (models.some((model) => /:online\b/i.test(model))) features.push("plugins");
  return features;
}
