import { withoutKey } from "../credentials/credential.ts";
import { joinTarget, splitTarget } from "../http/query.ts";
import { type Connection, pathBelow } from "../policy/connection.ts";
import type { RequestContext } from "./context.ts";
import type { ReplyStage } from "./stage.ts";

interface LinkContext {
  readonly connection: Connection;
  /** The path that was sent upstream, which relative URLs are read against. */
  readonly upstreamPath: string;
  /** What the caller uses in place of the connection's URL. */
  readonly gatewayBase: string;
}

/** Points `Location`, `Content-Location` and `Link` at the gateway where they are below the connection's URL. */
export const rewriteLinks: ReplyStage = (context, { headers }) => {
  for (let at = 0; at < headers.length; at += 2) {
    const name = headers[at] as string;
    if (name.length !== 4 && name.length !== 8 && name.length !== 16) continue;
    const rewrite = REWRITERS.get(name.toLowerCase());
    const links = rewrite && linkContextOf(context);
    if (links) headers[at + 1] = rewrite(headers[at + 1] as string, links);
  }
  return undefined;
};

const REWRITERS: ReadonlyMap<string, typeof rewriteUrl> = new Map([
  ["location", rewriteUrl],
  ["content-location", rewriteUrl],
  ["link", rewriteLinkList],
]);

function linkContextOf({ route, permit: { connection }, options }: RequestContext): LinkContext | undefined {
  if (!connection || route.kind !== "connection" || route.isIntercepted) return undefined;
  const gatewayBase = (options.linkOrigin?.() ?? "") + route.prefix;
  return { connection, upstreamPath: connection.basePath + route.path, gatewayBase };
}

function rewriteLinkList(list: string, context: LinkContext): string {
  // Quoted parameters are matched too, so that angle brackets inside a title are stepped over. One that is never
  // closed takes the rest, or each quote in it would start another search to the end.
  return list.replace(/"(?:[^"\\]|\\.)*"?|<([^<>]*)>/g, (whole, url?: string) =>
    url === undefined ? whole : `<${rewriteUrl(url, context)}>`,
  );
}

function rewriteUrl(written: string, { connection, upstreamPath, gatewayBase }: LinkContext): string {
  const { origin } = connection.destination;
  // `URL` would read each raw byte as a character of its own, and encode it twice.
  const ascii = written.replace(/[\x80-\xff]/g, (byte) => `%${byte.charCodeAt(0).toString(16).toUpperCase()}`);
  const url = URL.parse(ascii, origin + upstreamPath);
  if (!url) return written;
  const path = pathBelow({ origin, basePath: connection.basePath }, url);
  // Read against the gateway's address, a relative URL would lead somewhere that the upstream did not mean.
  if (path === undefined) return URL.canParse(ascii) ? written : url.href;
  const [writtenPath, query] = splitTarget(ascii.split("#", 1)[0] as string);
  // `URL` escapes the braces of a template, such as GitHub's `/users{?since}`.
  const spelled = writtenPath.includes("{") ? path.replaceAll("%7B", "{").replaceAll("%7D", "}") : path;
  return gatewayBase + joinTarget(spelled, withoutKey(connection.credential, query)) + url.hash;
}
