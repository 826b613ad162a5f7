/** OpenAI counts a chat stream only if `stream_options` asks it to. Some servers that copy its API refuse that key. */
import type { ReplySink } from "../http/reply.ts";
import type { ProviderTerms } from "../policy/connection.ts";
import type { Asked } from "./asked.ts";
import type { RequestBody } from "./request-body.ts";
import type { Endpoint } from "./wire/endpoints.ts";
import { fieldsOf, withMember } from "./wire/json.ts";

export function addsUsageOption(provider: ProviderTerms, { api }: Endpoint, asked: Asked): boolean {
  return api === "chat" && provider.name === "openai" && asked.streamed && !asked.wantsUsage;
}

export function withUsageOption({ json, fields }: RequestBody): Buffer {
  return withMember(json, "stream_options", { ...fieldsOf(fields?.stream_options), include_usage: true });
}

/**
 * Takes a 400 or 422 in the caller's place, and has the request sent as the caller wrote it. A refused request was not
 * run, so nothing is billed twice. The refusal is not remembered, or one caller could turn counting off for all.
 */
export function onOptionRefused(resend: () => void): (status: number) => ReplySink | undefined {
  return (status) =>
    status === 400 || status === 422 ? { head() {}, write: () => true, onDrain() {}, end: resend } : undefined;
}
