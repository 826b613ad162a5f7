import { matchesName } from "../../access/wildcards.ts";
import type { Endpoint } from "../policy/provider-endpoints.ts";
import { type Outline, outlineOf } from "./outline.ts";
import { amountOf, type Fields, fieldsOf, objectsIn } from "./wire/json.ts";
import { type Modes, modesIn } from "./wire/usage.ts";

/** The little that is kept of a request while its reply streams. */
export interface Asked {
  /** The models that may answer, its own first. */
  readonly models: readonly string[];
  /** The models that the provider's tools may run, such as an advisor. */
  readonly toolModels: readonly string[];
  readonly streamed: boolean;
  readonly wantsUsage: boolean;
  readonly background: boolean;
  /** How many answers the model writes, and the most tokens of each. */
  readonly choices: number;
  readonly maxOutput: number;
  /** Its own, and then those of its fallbacks. */
  readonly modes: readonly Modes[];
  readonly audioInput: boolean;
  readonly audioOutput: boolean;
  /** Input that is billed and is not in the request: a stored conversation, and files or items given by id or URL. */
  readonly continues: boolean;
  readonly references: number;
}

function namesIn(values: readonly unknown[]): string[] {
  return [...new Set(values.filter((name) => typeof name === "string"))];
}

function isReference({ type, id, role, file_id, file_url, file, source }: Fields): boolean {
  const isItem = type === "item_reference" || (id && !type && !role);
  const isLink = ["file", "url"].includes(fieldsOf(source).type as string) && type !== "image";
  return Boolean(isItem || isLink || file_url || fieldsOf(file).file_id || (file_id && type !== "input_image"));
}

export type Streaming = Pick<Asked, "streamed" | "wantsUsage">;

export function streamingIn({ stream, stream_options }: Fields): Streaming {
  return { streamed: stream === true, wantsUsage: fieldsOf(stream_options).include_usage === true };
}

export function askedIn(
  request: Fields,
  { api, deployment, isAwsStream }: Partial<Endpoint> = {},
  { nodes, tools }: Outline = outlineOf(request),
): Asked {
  const { streamed, wantsUsage } = streamingIn(request);
  // OpenRouter takes `models`, and Anthropic `fallbacks`.
  const others = [request.models, request.fallbacks === "default" ? [] : request.fallbacks].flat();
  // Providers differ in which of these they obey.
  const limits = [
    request.max_completion_tokens,
    request.max_tokens,
    request.max_output_tokens,
    fieldsOf(request.inferenceConfig).maxTokens,
  ].flatMap((each) => amountOf(each) ?? []);
  const limit = limits.length > 0 ? Math.max(...limits) : Infinity;
  return {
    models: namesIn([deployment, request.model, ...others.map((each) => fieldsOf(each).model ?? each)]),
    toolModels: namesIn(
      tools.flatMap(({ model, parameters }) => {
        const { model: own, analysis_models: panel } = fieldsOf(parameters);
        return [model, own, panel].flat();
      }),
    ),
    streamed: isAwsStream || streamed,
    wantsUsage,
    background: Boolean(request.background) && api === "responses",
    choices: Math.max(1, amountOf(request.n) ?? 1, amountOf(request.best_of) ?? 1),
    maxOutput: api === "embeddings" ? 0 : limit,
    modes: [request, ...objectsIn(request.fallbacks)].map(modesIn),
    audioInput: nodes.some(({ type }) => type === "input_audio"),
    audioOutput: [request.modalities].flat().includes("audio"),
    continues: Boolean(
      request.previous_response_id || request.conversation || fieldsOf(request.thread).previous_message_id,
    ),
    references: nodes.filter(isReference).length,
  };
}

export function isOffered(patterns: readonly string[] | undefined, model: string): boolean {
  return patterns?.some((pattern) => matchesName(pattern, model)) ?? true;
}
