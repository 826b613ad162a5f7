/** The requests that pcx itself puts to a provider. Each is held to the same rules as a caller's own. */
import { encodeJson } from "../../../mesh/format.ts";
import type { Documents } from "../../../proto/config/documents.ts";
import { pairsOf, type RawHeaders } from "../../http/headers.ts";
import type { BodyBudget } from "../../pipeline/body-buffer.ts";
import type { RequestContext, RequestOptions } from "../../pipeline/context.ts";
import type { Fetcher, WholeRequest } from "../../pipeline/fetch.ts";
import type { Pipeline } from "../../pipeline/pipeline.ts";
import { toConnection } from "../../pipeline/route.ts";
import type { Policy } from "../../policy/policy.ts";
import type { Operation } from "./translate.ts";

const PASSED_ON = /^(anthropic-beta|user-agent)$/i;
const PATHS = { chat: "/chat/completions", embed: "/embeddings", list: "/models" };
// Anthropic lists 20 models unless asked for more.
const ANTHROPIC_PATHS = { ...PATHS, chat: "/messages", list: "/models?limit=1000" };

export interface UnifiedDeps {
  readonly documents: Documents;
  readonly policy: Policy;
  readonly pipeline: Pipeline;
  readonly fetcher: Fetcher;
  readonly bodies: BodyBudget;
}

/** What `parent` asks of one connection, with no body yet. */
export function providerRequest(
  parent: RequestContext,
  connection: string,
  operation: Operation | "list",
  { documents }: UnifiedDeps,
): { request: WholeRequest; options: RequestOptions } {
  const { principal } = parent;
  const { id, client, method, headers: callers } = parent.request;
  const { provider, url = "" } = documents.get("connection", principal.workspace, connection) ?? {};
  const headers = pairsOf(callers).flatMap((pair) => (PASSED_ON.test(pair[0]) ? pair : []));
  if (method === "POST") headers.push("Content-Type", "application/json");
  let target: string = PATHS[operation];
  if (provider === "anthropic") {
    headers.push("anthropic-version", "2023-06-01");
    target = (/\/v1\/?$/.test(url) ? "" : "/v1") + ANTHROPIC_PATHS[operation];
  }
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
