import { unescape as percentDecode } from "node:querystring";
import { HOP_BY_HOP_HEADERS } from "../../proto/http.ts";
import { headerValue, hopHeadersNamedIn, type RawHeaders } from "../http/headers.ts";
import { joinTarget, nameOfPair, valueOfPair, withoutPairs, withoutValues } from "../http/query.ts";
import { readableOffers } from "../masking/codings.ts";
import { type Connection, comparableName } from "../policy/connection.ts";

const MAX_LOGGED_PATH_LENGTH = 2048;

/** undici sets `Host`: a caller's would choose the name that TLS verifies. The exchange's trace is added last. */
const NEVER_SENT: ReadonlySet<string> = new Set([...HOP_BY_HOP_HEADERS, "host", "expect", "traceparent", "tracestate"]);

/** On a connection: a second credential, and headers by which some servers route in place of the URL. */
const NEVER_SENT_WITH_CREDENTIAL: ReadonlySet<string> = new Set([
  "authorization",
  "x-api-key",
  "forwarded",
  "x-forwarded-host",
  "x-forwarded-prefix",
  "x-forwarded-uri",
  "x-host",
  "x-http-host-override",
  "x-original-host",
  "x-original-uri",
  "x-original-url",
  "x-rewrite-url",
]);

const METHOD_OVERRIDES: ReadonlySet<string> = new Set(["x-http-method-override", "x-http-method", "x-method-override"]);

/** The request's method, then every other that an upstream might take it for. */
export function methodsOf(method: string, headers: RawHeaders, query: string | undefined): string[] {
  const methods = [method];
  for (let at = 0; at < headers.length; at += 2) {
    const name = headers[at] as string;
    if ((name[0] === "x" || name[0] === "X") && METHOD_OVERRIDES.has(comparableName(name))) {
      methods.push(...(headers[at + 1] as string).split(",").map((named) => named.trim().toUpperCase()));
    }
  }
  if (query && /method|%/i.test(query)) {
    // Some servers also split a query at `;`, and PHP reads a dot in a name as `_`.
    const overrides = query.split(/[&;]/).filter((pair) => /^ *[_.]method$/.test(nameOfPair(pair)));
    methods.push(...overrides.map((pair) => valueOfPair(pair).toUpperCase()));
  }
  return methods;
}

/** As it is, percent-encoded, or as a Basic credential. */
export function holdsToken(text: string, token: string): boolean {
  if (text.length < token.length) return false;
  if (text.includes(token) || (text.includes("%") && percentDecode(text).includes(token))) return true;
  return /^basic /i.test(text) && Buffer.from(text.slice("basic ".length), "base64").includes(token);
}

/** The caller's end-to-end headers, less any that holds its `token`, and then the connection's own. */
export function upstreamHeaders(received: RawHeaders, token: string | undefined, connection?: Connection): RawHeaders {
  const hopHeaders = hopHeadersNamedIn(headerValue(received, "connection"));
  const scanned = connection?.masker ?? connection?.credential.varies === "token";
  const headers: RawHeaders = [];
  for (let at = 0; at < received.length; at += 2) {
    const name = received[at] as string;
    const value = received[at + 1] as string;
    const comparable = comparableName(name);
    if (NEVER_SENT.has(comparable) || hopHeaders.includes(name.toLowerCase())) continue;
    if (connection && (NEVER_SENT_WITH_CREDENTIAL.has(comparable) || connection.ownHeaders.has(comparable))) continue;
    if (token !== undefined && holdsToken(value, token)) continue;
    // Compression, in a body or in WebSocket frames, would hide an echoed credential from the scan.
    if (scanned && comparable === "sec-websocket-extensions") continue;
    headers.push(name, scanned && comparable === "accept-encoding" ? readableOffers(value) : value);
  }
  headers.push("Via", "1.1 pcx");
  if (connection) headers.push(...connection.credential.headers);
  return headers;
}

/** The caller's path below the connection's, and its query with the connection's key in place of any of its own. */
export function upstreamTarget(connection: Connection, path: string, query: string | undefined): string {
  const fullPath = path === "" ? connection.ownPath : connection.basePath + path;
  const key = connection.credential.query;
  if (!key) return joinTarget(fullPath, query);
  const callers = withoutKey(connection, query);
  return `${fullPath}?${callers ? `${callers}&` : ""}${key.pair}`;
}

export function withoutKey({ credential }: Connection, query: string | undefined): string | undefined {
  const name = credential.query?.name.toLowerCase();
  return name === undefined ? query : withoutPairs(query, (pair) => nameOfPair(pair) === name);
}

export function loggedPath(path: string, query: string | undefined): string {
  return joinTarget(path || "/", query && withoutValues(query)).slice(0, MAX_LOGGED_PATH_LENGTH);
}
