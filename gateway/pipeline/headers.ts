import { HOP_BY_HOP_HEADERS, PROXY_HEADERS } from "../../proto/http.ts";
import { headersOfTrace } from "../../proto/telemetry/trace.ts";
import { comparableName, headerValue, hopHeadersNamedIn, type RawHeaders } from "../http/headers.ts";
import { holdsToken } from "../http/token.ts";
import { readableOffers } from "../masking/codings.ts";
import type { Connection } from "../policy/connection.ts";
import { dropClientCredentials } from "./client-credentials.ts";
import type { RequestContext } from "./context.ts";

/** undici sets `Host`: a caller's would choose the name that TLS verifies. The request's own trace is added afresh. */
const NEVER_SENT = [...HOP_BY_HOP_HEADERS, "host", "expect", "traceparent", "tracestate"];

/** A second credential, and headers by which some servers route in place of the URL. */
const NEVER_SENT_ON_CONNECTION = [
  "authorization",
  "x-api-key",
  "x-forwarded-prefix",
  "x-forwarded-uri",
  "x-host",
  "x-http-host-override",
  "x-original-host",
  "x-original-uri",
  "x-original-url",
  "x-rewrite-url",
];

/** These do both: they route, and they name what lies inside. */
const ROUTING_PROXY_HEADERS = ["forwarded", "x-forwarded-host"];

const DROPPED = new Map<string, "always" | "on a connection" | "unless passed">([
  ...[...NEVER_SENT, ...ROUTING_PROXY_HEADERS].map((name) => [name, "always"] as const),
  ...NEVER_SENT_ON_CONNECTION.map((name) => [name, "on a connection"] as const),
  ...PROXY_HEADERS.map((name) => [name, "unless passed"] as const),
]);

function isDropped(name: string, connection: Connection | undefined): boolean {
  const when = DROPPED.get(name);
  if (!connection) return when === "always" || when === "unless passed";
  const isPassed = when === undefined || (when === "unless passed" && connection.passedHeaders.has(name));
  return !isPassed || connection.ownHeaders.has(name);
}

/** Stage: keeps the caller's end-to-end headers, less any that holds its token, and adds the connection's fixed ones. */
export function filterHeaders(context: RequestContext): undefined {
  // A held request keeps the headers that were approved.
  if (context.yes) return;
  const { request, route, trace, options } = context;
  const { connection } = context.permit;
  const { token } = options;
  const received = request.headers;
  const hopHeaders = hopHeadersNamedIn(headerValue(received, "connection"));
  const isScanned = connection?.masker ?? connection?.credential.grant;
  let headers: RawHeaders = [];
  for (let at = 0; at < received.length; at += 2) {
    const name = received[at] as string;
    const value = received[at + 1] as string;
    const comparable = comparableName(name);
    if (isDropped(comparable, connection) || (hopHeaders.length > 0 && hopHeaders.includes(name.toLowerCase())))
      continue;
    if (token !== undefined && holdsToken(value, token)) continue;
    // Compression, in a body or in WebSocket frames, would hide an echoed credential from the scan.
    if (isScanned && comparable === "sec-websocket-extensions") continue;
    const isOffer = comparable === "accept-encoding" || comparable === "grpc-accept-encoding";
    headers.push(name, isScanned && isOffer ? readableOffers(value) : value);
  }
  if (connection && route.kind === "connection" && route.isIntercepted)
    headers = dropClientCredentials(context, headers, connection);
  headers.push("Via", "1.1 pcx");
  if (connection) for (const text of connection.fixedHeaders) headers.push(text);
  if (trace) headers.push(...Object.entries(headersOfTrace(trace)).flat());
  context.headers = headers;
}
