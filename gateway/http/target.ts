import { PcxError } from "../../proto/failure.ts";
import { splitTarget } from "./query.ts";

export function parseOrigin(scheme: string, authority: string): URL | null {
  // With a user name or a backslash, two parsers can disagree on which part is the host.
  return /^[^@\\/?#]{1,260}$/.test(authority) ? URL.parse(`${scheme}://${authority}`) : null;
}

/** A forward-proxy request. `URL` reads only its origin, so the path keeps its bytes. */
export function parseAbsoluteTarget(target: string): { origin: URL; path: string; query: string | undefined } {
  const [, scheme = "", authority = "", rest = ""] = /^(https?):\/\/([^/?]*)(.*)$/i.exec(target) ?? [];
  const origin = parseOrigin(scheme, authority);
  if (!origin)
    throw new PcxError("invalid", "the request's target is not an http:// or https:// URL with a plain host");
  const [path, query] = splitTarget(rest);
  return { origin, path: path || "/", query };
}

/** The target of a CONNECT. */
export function parseAuthority(target: string): URL {
  const origin = /:\d+$/.test(target) ? parseOrigin("http", target) : null;
  if (!origin) throw new PcxError("invalid", "the target of a CONNECT is HOST:PORT");
  return origin;
}
