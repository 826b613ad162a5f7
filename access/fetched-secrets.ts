/** What gateways fetch from secret managers, as the fleet stores it. Hosts read it to show and to sweep. */
import { hash } from "node:crypto";
import { type ConnectionSecret, type ConnectionSpec, originOf } from "../proto/config/connection.ts";
import type { ConnectionDocument } from "../proto/config/documents.ts";
import { type Resolved, referencesIn, withValues } from "../proto/config/secret-reference.ts";

/** The values of all of a connection's references. They change together, so a key never meets another key's id. */
export interface Fetched {
  /** In the order of `referencesIn`. */
  readonly values: readonly string[];
  /** Those before the last change, which are still masked. */
  readonly previous?: readonly string[] | undefined;
  readonly fetchedAt: number;
  readonly changedAt: number;
}

interface FetchAttempt {
  readonly beganAt: number;
  readonly endedAt: number;
  /** A hash of the managers' connections. Once they change, the values are fetched again. */
  readonly terms: string;
  readonly failure?: { readonly detail: string; readonly count: number; readonly retryAt: number } | undefined;
}

export interface StoredSecrets {
  readonly fetched?: Fetched | undefined;
  readonly attempt?: FetchAttempt | undefined;
  /** A gateway is fetching, and the others wait for it until then. */
  readonly leasedUntil?: number | undefined;
}

/** The secret under the keys that it was written with. */
export function secretKeysOf(
  { tls }: ConnectionDocument,
  { auth, headers, tlsCert, tlsKey }: ConnectionSecret,
): Pick<ConnectionSpec, "auth" | "headers" | "tls"> {
  return { auth, headers, tls: tls && { cert: tlsCert ?? tls.cert, key: tlsKey } };
}

export function resolveSecret(
  document: ConnectionDocument,
  secret: ConnectionSecret,
  values: readonly string[],
): Resolved<ConnectionSecret> {
  const { auth, headers, tls } = withValues(secretKeysOf(document, secret), values);
  return { ...secret, auth, headers, tlsCert: tls?.cert, tlsKey: tls?.key };
}

/**
 * Where the values are kept, beside obtained tokens. It names the origins that they go to, so a connection that is
 * pointed elsewhere gets nothing until the manager gives it again. The connections of one template share it.
 */
export function fetchedKeyOf(document: ConnectionDocument, secret: ConnectionSecret): string {
  const { auth } = secret;
  const urls = Object.entries(auth ?? {}).flatMap(([key, value]) => (/Url$|^issuer$/.test(key) ? `${value}` : []));
  const origins = [originOf(document.url), ...urls.map(originOf).sort()];
  const references = referencesIn(secretKeysOf(document, secret)).map(({ path, reference }) => [
    path,
    { ...reference, refresh: undefined },
  ]);
  const terms = JSON.stringify([origins, references, auth?.type, document.tls?.cert]);
  return `${document.workspace}/(fetched)/${hash("sha256", terms).slice(0, 32)}`;
}
