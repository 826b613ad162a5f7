import { PcxError } from "../../proto/failure.ts";
import { splitTarget } from "./query.ts";

const PREFIX = "/c/";
const MAX_NAME_LENGTH = 100;

export interface ConnectionRoute {
  readonly name: string;
  /** What stands for the connection's URL in the caller's path: `/c/NAME`, or nothing. */
  readonly prefix: string;
  /** Below the connection's URL: empty, or starting with a slash. */
  readonly path: string;
}

/** `/c/NAME/PATH`, or any path when the key was `TOKEN@NAME`. */
export function routeToConnection(fullPath: string, namedByKey: string | undefined): ConnectionRoute {
  const slash = fullPath.indexOf("/", PREFIX.length);
  const prefix = slash < 0 ? fullPath : fullPath.slice(0, slash);
  const namedByPath = prefix.startsWith(PREFIX) ? prefix.slice(PREFIX.length) : undefined;
  const name = namedByKey ?? namedByPath;
  if (!name || name.length > MAX_NAME_LENGTH) {
    throw new PcxError(
      "invalid",
      "the request names no connection; use the path /c/CONNECTION/…, or the key TOKEN@CONNECTION",
    );
  }
  return name === namedByPath
    ? { name, prefix, path: fullPath.slice(prefix.length) }
    : { name, prefix: "", path: fullPath };
}

function parseOrigin(scheme: string, authority: string): URL | null {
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
