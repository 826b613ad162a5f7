/** What is left out of a request, because its provider would answer 400 to it. */
import { matchesAny } from "../../../access/name-rules.ts";
import type { ConnectionDocument } from "../../../proto/config/documents.ts";
import type { Provider } from "../../../proto/models/providers.ts";
import { isObject } from "../../../proto/module/json.ts";
import type { Fields } from "../wire/json.ts";

/** Anthropic's own hints, and the flags of what only Anthropic serves. A request that uses such a tool is still refused. */
const ANTHROPIC_ALONE = [
  ...["cache_control", "diagnostics", "service_tier", "speed"],
  ...["system.cache_control.scope", "tools.cache_control.scope", "messages.content.cache_control.scope"],
  ...["advanced-tool-use-*", "advisor-tool-*", "cache-diagnosis-*", "code-execution-*", "fast-mode-*", "files-api-*"],
  ...["mcp-client-*", "oauth-*", "prompt-caching-*", "skills-*", "web-fetch-*"],
];

/** An entry is a key, a path of keys that goes through any lists on its way, or a pattern of beta flags. */
const USUALLY_DROPPED: Readonly<Partial<Record<Provider, readonly string[]>>> = {
  bedrock: [...ANTHROPIC_ALONE, "claude-code-*", "web-search-*"],
  vertex: ANTHROPIC_ALONE,
  azure: ["input.internal_chat_message_metadata_passthrough", "input.metadata"],
  gemini: ["store", "metadata", "prediction", "prompt_cache_key", "prompt_cache_retention", "safety_identifier"],
};

/** The clouds know these flags by other names, which are sent in their place. */
const CLOUD_NAMES: ReadonlyMap<string, string> = new Map([
  ["advanced-tool-use-2025-11-20", "tool-search-tool-2025-10-19"],
]);

type Terms = Pick<ConnectionDocument, "provider" | "drop" | "keep">;

const usualAt = ({ provider }: Terms): readonly string[] => (provider && USUALLY_DROPPED[provider]) ?? [];

export function keptBetas(terms: Terms, betas: readonly string[]): string[] {
  const isRefused = (beta: string): boolean => matchesAny(usualAt(terms), beta) && !matchesAny(terms.keep, beta);
  const wanted = (flags: readonly string[]): string[] => flags.filter((beta) => !matchesAny(terms.drop, beta));
  const known = wanted(betas).flatMap((beta) => (isRefused(beta) ? (CLOUD_NAMES.get(beta) ?? []) : beta));
  return wanted([...new Set(known)]);
}

/** Whatever does not change is shared with `fields`. */
export function keptFields(terms: Terms, fields: Fields): Fields {
  const paths = [...usualAt(terms).filter((path) => !matchesAny(terms.keep, path)), ...(terms.drop ?? [])];
  return paths.reduce((kept, path) => without(kept, path.split(".")), fields);
}

/** This visits each block of a conversation, so it copies only what changes. */
function without(fields: Fields, path: readonly string[], depth = 0): Fields {
  const key = path[depth] as string;
  if (!Object.hasOwn(fields, key)) return fields;
  if (depth === path.length - 1) {
    const { [key]: _, ...rest } = fields;
    return rest;
  }
  const value = fields[key];
  const before = Array.isArray(value) ? value : [value];
  const after = before.map((each) => (isObject(each) ? without(each, path, depth + 1) : each));
  if (after.every((each, at) => each === before[at])) return fields;
  return { ...fields, [key]: Array.isArray(value) ? after : after[0] };
}
