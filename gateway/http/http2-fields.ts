import { constants, sensitiveHeaders } from "node:http2";
import { type RawHeaders, withoutOuterBlanks } from "./headers.ts";

/** Headers as `node:http2` takes them. */
export type Http2Fields = Record<string, string | string[]>;

/** Those that HTTP/2 forbids, and the length, which whoever frames the message sets. */
const LEFT_OUT: ReadonlySet<string> = new Set([
  ...["connection", "http2-settings", "keep-alive", "proxy-connection", "te", "transfer-encoding", "upgrade"],
  "content-length",
]);

/** Node refuses to repeat many of the headers that it knows by name. HTTP allows joining any but `Set-Cookie`. */
const JOINED: ReadonlySet<unknown> = new Set(
  Object.entries(constants).flatMap(([key, name]) =>
    key.startsWith("HTTP2_HEADER_") && name !== "set-cookie" ? name : [],
  ),
);

/** Other repeats stay apart, since gRPC's metadata is not split at commas. */
export function http2FieldsOf(headers: RawHeaders): Http2Fields {
  const fields: Http2Fields = Object.create(null);
  for (let at = 0; at < headers.length; at += 2) {
    const name = (headers[at] as string).toLowerCase();
    if (LEFT_OUT.has(name)) continue;
    const value = withoutOuterBlanks(headers[at + 1] as string);
    const earlier = fields[name];
    if (earlier === undefined) fields[name] = value;
    else if (Array.isArray(earlier)) earlier.push(value);
    else fields[name] = JOINED.has(name) ? `${earlier}${name === "cookie" ? ";" : ","} ${value}` : [earlier, value];
  }
  return fields;
}

/** The names that a peer kept out of its table of headers. HPACK has every later hop do the same. */
export function neverIndexedIn(received: object): readonly string[] {
  return Reflect.get(received, sensitiveHeaders);
}

/** nghttp2 has checked that the pseudo-headers come first. */
export function withoutPseudoHeaders(received: RawHeaders): RawHeaders {
  let at = 0;
  while (received[at]?.[0] === ":") at += 2;
  return received.slice(at);
}
