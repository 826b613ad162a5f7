import { comparableName, type RawHeaders } from "../http/headers.ts";
import { nameOfPair, withoutPairs } from "../http/query.ts";
import type { Connection } from "../policy/connection.ts";
import type { RequestContext } from "./context.ts";

/** Besides `Authorization`, `X-Api-Key` and the connection's own header, which never pass. */
const KEY_HEADERS = new Set(["api-key", "private-token", "x-auth-token", "x-goog-api-key"]);
const KEY_PARAMETERS = new Set(["access_token", "private_token"]);
const PRESIGNED = /^x-amz-(algorithm|credential|date|expires|security-token|signature|signedheaders)$/;

/**
 * A client that does not know of pcx sends a key of its own, or a placeholder, and perhaps not where the connection
 * puts the real one. An upstream could prefer it, so it is dropped from the other usual places too.
 */
export function dropClientCredentials(
  { route }: RequestContext,
  headers: RawHeaders,
  connection: Connection,
): RawHeaders {
  if (!connection.secret.auth) return headers;
  const isKey = (name: string): boolean =>
    KEY_PARAMETERS.has(name) || (connection.credential.sign !== undefined && PRESIGNED.test(name));
  if (route.query) route.query = withoutPairs(route.query, (pair) => isKey(nameOfPair(pair)));
  return headers.filter((_, at) => !KEY_HEADERS.has(comparableName(headers[at - (at % 2)] as string)));
}
