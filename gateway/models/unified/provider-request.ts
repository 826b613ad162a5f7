/** The requests that pcx itself puts to a provider. Each is held to the same rules as a caller's own. */

import { encodeJson } from "../../../mesh/format.ts";
import type { Fleet } from "../../../mesh/presence.ts";
import type { Documents } from "../../../proto/config/documents.ts";
import { pairsOf, type RawHeaders } from "../../http/headers.ts";
import type { BodyBudget } from "../../pipeline/body-buffer.ts";
import type { RequestContext, RequestOptions } from "../../pipeline/context.ts";
import type { Fetcher, WholeRequest } from "../../pipeline/fetch.ts";
import type { Pipeline } from "../../pipeline/pipeline.ts";
import { toConnection } from "../../pipeline/route.ts";
import type { Policy } from "../../policy/policy.ts";
import type { IdSealer } from "../state/stamps.ts";
import type { Fallbacks } from "./fallbacks.ts";
import type { Envelope } from "./providers.ts";

/** Beta flags, and what clients say of themselves. Any other header might choose another account or project. */
const PASSED_ON = /^(user-agent|openai-beta|originator|session[_-]id|x-app|x-(claude-code|codex|openai)-.*)$/i;

export interface UnifiedDeps {
  readonly documents: Documents;
  readonly fleet: Fleet;
  readonly policy: Policy;
  readonly pipeline: Pipeline;
  readonly fetcher: Fetcher;
  readonly bodies: BodyBudget;
  readonly ids: IdSealer;
  readonly fallbacks: Fallbacks;
}

/** What `parent` asks of one connection, with no body yet. */
export function providerRequest(
  parent: RequestContext,
  connection: string,
  { target, headers: own }: Envelope,
): { request: WholeRequest; options: RequestOptions } {
  const { principal } = parent;
  const { id, client, method, headers: callers } = parent.request;
  const headers = [...pairsOf(callers).flatMap((pair) => (PASSED_ON.test(pair[0]) ? pair : [])), ...own];
  if (method === "POST") headers.push("Content-Type", "application/json", "Accept", "application/json");
  const { token, narrow, transport, isDryRun } = parent.options;
  const options = { principal, parent, router: toConnection(connection), token, narrow, transport, isDryRun };
  return { request: { id, client, method, target, headers }, options };
}

export function answerWith(context: RequestContext, status: number, value: object, more: RawHeaders = []): void {
  const body = encodeJson(value);
  const headers = ["Content-Type", "application/json", ...more];
  context.head({ status, statusText: "", headers, length: String(body.length), hasBody: true });
  context.write(body);
  context.end([]);
}
