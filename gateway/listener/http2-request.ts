/**
 * Reads an HTTP/2 request's head as the HTTP/1.1 one that it may become. nghttp2 has already refused line breaks in a
 * field, headers that belong to a connection, and misplaced pseudo-headers, and it holds DATA to `content-length`.
 */
import { METHODS } from "node:http";
import type { IncomingHttpHeaders } from "node:http2";
import { type Fault, invalid } from "../http/fault.ts";
import type { RawHeaders } from "../http/headers.ts";
import { neverIndexedIn } from "../http/http2-fields.ts";
import { HEAD_TOO_LARGE, MAX_HEADER_BYTES } from "./request-parser.ts";

const KNOWN_METHODS: ReadonlySet<unknown> = new Set(METHODS);

export interface Http2Head {
  readonly method: string;
  readonly target: string;
  readonly headers: RawHeaders;
  readonly neverIndexed: readonly string[];
  /** Why the request must be refused. */
  readonly fault: Fault | undefined;
}

export function readHead(fields: IncomingHttpHeaders, received: RawHeaders, isInTunnel: boolean): Http2Head {
  const { ":method": method = "", ":scheme": scheme, ":path": path = "", cookie } = fields;
  const authority = fields[":authority"] ?? fields.host ?? "";
  const headers = ["host", authority];
  let bytes = 0;
  let namesTwoHosts = false;
  for (let at = 0; at < received.length; at += 2) {
    const name = received[at] as string;
    const value = received[at + 1] as string;
    bytes += name.length + value.length;
    if (name === "host") namesTwoHosts ||= comparableHost(value, scheme) !== comparableHost(authority, scheme);
    else if (name[0] !== ":" && name !== "cookie") headers.push(name, value);
  }
  // HTTP/2 may split it, and HTTP/1.1 may not. Node has joined the pieces.
  if (cookie !== undefined) headers.push("cookie", cookie);

  // HTTP/2 has no absolute form, so only this header tells a request to the forward proxy from one to the gateway.
  const isForProxy = !isInTunnel && fields["proxy-authorization"] !== undefined;
  const target = method === "CONNECT" ? authority : isForProxy ? `${scheme}://${authority}${path}` : path;
  const flaw = namesTwoHosts ? "its Host differs from its :authority" : flawIn(method, scheme, authority, path);
  const fault = flaw === undefined ? undefined : invalid(`the request is not valid HTTP/2 (${flaw})`);
  const neverIndexed = neverIndexedIn(fields);
  return { method, target, headers, neverIndexed, fault: bytes < MAX_HEADER_BYTES ? fault : HEAD_TOO_LARGE };
}

function comparableHost(authority: string, scheme: string | undefined): string {
  return authority.toLowerCase().replace(scheme === "http" ? /:80$/ : /:443$/, "");
}

/** What an HTTP/1.1 request line could not have held, or would have meant otherwise. */
function flawIn(method: string, scheme: string | undefined, authority: string, path: string): string | undefined {
  if (!KNOWN_METHODS.has(method)) return "its :method is unknown";
  if (!/^[\w.:%~[\]-]+$/.test(authority)) return "its :authority is not a host and port";
  if (method === "CONNECT") return undefined;
  if (scheme !== "https" && scheme !== "http") return "its :scheme is not http or https";
  return /^\/[\x21-\x7e]*$/.test(path) ? undefined : "its :path must start with / and be percent-encoded";
}
