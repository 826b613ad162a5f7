/** The requests that pcx itself puts to a provider. Each is held to the same rules as a caller's own. */
import { encodeJson } from "../../../mesh/format.ts";
import { failureOf } from "../../../proto/failure.ts";
import { pairsOf, type RawHeaders } from "../../http/headers.ts";
import type { Exchange } from "../../pipeline/context.ts";
import { upstreamHeaders, upstreamTarget } from "../../pipeline/headers.ts";
import type { Connection } from "../../policy/connection.ts";
import type { Permit } from "../../policy/decision.ts";
import type { OutboundRequest } from "../../upstream/transfer.ts";
import type { ModelsVisit } from "../door.ts";
import type { UnifiedParts } from "./api.ts";
import type { Operation } from "./translate.ts";

const PASSED_ON = /^(anthropic-beta|user-agent)$/i;
const PATHS = { chat: "/chat/completions", embed: "/embeddings", list: "/models" };
const ANTHROPIC_PATHS = { ...PATHS, chat: "/messages" };

export function admitToProvider(
  { documents, outbound }: UnifiedParts,
  { sender, narrow = (decision) => decision }: ModelsVisit,
  exchange: Exchange,
  name: string,
  operation: Operation | "list",
  proceed: (permit: Permit, path: string) => void,
): void {
  const { record } = exchange;
  const { provider, url = "" } = documents.get("connection", record.workspace, name) ?? {};
  const version = /\/v1\/?$/.test(url) ? "" : "/v1";
  const path = provider === "anthropic" ? version + ANTHROPIC_PATHS[operation] : PATHS[operation];
  record.connection = name;
  record.path = path;
  try {
    outbound.admit(exchange, narrow(sender.toConnection(name, [record.method], path)), (permit) =>
      proceed(permit, path),
    );
  } catch (error) {
    exchange.fail(failureOf(error));
  }
}

export function requestTo(connection: Connection, method: string, path: string, callers: RawHeaders): OutboundRequest {
  const isAnthropic = connection.provider?.name === "anthropic";
  const headers = pairsOf(callers).flatMap((pair) => (PASSED_ON.test(pair[0]) ? pair : []));
  if (method === "POST") headers.push("Content-Type", "application/json");
  if (isAnthropic) headers.push("anthropic-version", "2023-06-01");
  return {
    method,
    // Anthropic lists 20 models unless asked for more.
    path: upstreamTarget(connection, path, isAnthropic && method === "GET" ? "limit=1000" : undefined),
    headers: upstreamHeaders(headers, undefined, connection),
    body: null,
  };
}

export function answerWith(exchange: Exchange, status: number, value: object, more: RawHeaders = []): void {
  const body = encodeJson(value);
  const headers = ["Content-Type", "application/json", ...more];
  exchange.head({ status, statusText: "", headers, length: String(body.length), hasBody: true });
  exchange.write(body);
  exchange.end([]);
}
