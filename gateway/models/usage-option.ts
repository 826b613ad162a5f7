/** OpenAI counts a chat stream only if `stream_options` asks it to. Some servers that copy its API refuse that key. */
import type { ProviderTerms } from "../policy/connection.ts";
import type { Endpoint } from "../policy/provider-endpoints.ts";
import type { Asked } from "./asked.ts";
import type { ModelRequestBody } from "./request-body.ts";
import { fieldsOf, withMember } from "./wire/json.ts";

const COUNTS_IF_ASKED: ReadonlySet<string> = new Set(["openai", "azure", "gemini", "bedrock"]);

export function addsUsageOption(provider: ProviderTerms, { api }: Endpoint, asked: Asked): boolean {
  return api === "chat" && COUNTS_IF_ASKED.has(provider.name) && asked.streamed && !asked.wantsUsage;
}

export function withUsageOption({ json, fields }: ModelRequestBody): Buffer {
  return withMember(json, "stream_options", { ...fieldsOf(fields?.stream_options), include_usage: true });
}

/** A refused request was not run. The refusal is not remembered, or one caller could turn counting off for all. */
export function mayRefuseOption(status: number): boolean {
  return status === 400 || status === 422;
}
