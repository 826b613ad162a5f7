import { matchesName } from "../../access/wildcards.ts";
import { amountOf, type Fields, fieldsOf, membersOf, objectsIn } from "./wire/json.ts";

/** The little that is kept of a request while its reply streams. */
export interface Asked {
  /** Every model that it names, its own first. */
  readonly models: readonly string[];
  readonly streamed: boolean;
  readonly wantsUsage: boolean;
  readonly maxOutput: number;
}

export function askedIn(request: Fields): Asked {
  const { model, models, fallbacks, tools } = request;
  // OpenRouter takes `models`, and Anthropic `fallbacks`. Some of the providers' own tools run a model too.
  const others = [...objectsIn(fallbacks), ...objectsIn(tools)].map((each) => each.model);
  const limit = amountOf(request.max_completion_tokens ?? request.max_tokens ?? request.max_output_tokens);
  return {
    models: [model, models, others].flat().filter((name) => typeof name === "string"),
    streamed: request.stream === true,
    wantsUsage: fieldsOf(request.stream_options).include_usage === true,
    maxOutput: limit ?? Infinity,
  };
}

const DECISIVE = new Set(["model", "models", "fallbacks", "tools", "stream", "stream_options", "background"]);

/** Why the provider might read this request otherwise than pcx does. */
export function doubtAbout(request: Fields | undefined, json: Buffer): string | undefined {
  if (!request) return "its body is not a plain JSON object";
  if (typeof request.model !== "string") return "it names no model";
  if (typeof request.fallbacks === "string") return "it leaves its fallbacks to the provider";
  if (typeof (request.stream ?? false) !== "boolean") return "its stream is neither true nor false";
  const seen = new Set<string>();
  for (const { name } of membersOf(json)) {
    // Go's parser ignores letter case, and parsers differ on which of two repeats counts.
    const folded = name.toUpperCase().toLowerCase();
    if (DECISIVE.has(folded) && (folded !== name || seen.has(name))) return `it spells ${folded} oddly, or twice`;
    seen.add(name);
  }
  return undefined;
}

/** A pattern with a slash is for `CONNECTION/MODEL`. One with none is for a model of any connection. */
export function isListed(patterns: readonly string[] | undefined, connection: string, model: string): boolean {
  return patterns?.some((each) => matchesName(each, each.includes("/") ? `${connection}/${model}` : model)) ?? true;
}

export function isOffered(patterns: readonly string[] | undefined, model: string): boolean {
  return patterns?.some((pattern) => matchesName(pattern, model)) ?? true;
}
