import { hash } from "node:crypto";
import { PathRules } from "../../access/path-rules.ts";
import { parseRange } from "../../netguard/ranges.ts";
import type { ConnectionSecret } from "../../proto/config/connection.ts";
import { type ConnectionDocument, documentKey } from "../../proto/config/documents.ts";
import type { Limits } from "../../proto/config/limits.ts";
import { loginSettingsOf } from "../../proto/config/login.ts";
import { isMailUrl } from "../../proto/config/mail.ts";
import type { Resolved } from "../../proto/config/secret-reference.ts";
import type { Provider } from "../../proto/models/providers.ts";
import type { CredentialHolder } from "../credentials/credential.ts";
import { loginCredential } from "../credentials/login.ts";
import { credentialOf } from "../credentials/types.ts";
import { comparableName, pairsOf, type RawHeaders } from "../http/headers.ts";
import { compileLimits, type Limit } from "../limits/limit.ts";
import { type Timeouts, timeoutsOf } from "../limits/timeouts.ts";
import { Masker } from "../masking/masker.ts";
import { endpointOf } from "../upstream/destination.ts";
import { secureContextOf } from "../upstream/secure-context.ts";

export interface ProviderTerms extends Pick<ConnectionDocument, "models" | "features" | "prices"> {
  readonly name: Provider;
}

/** A connection's record, worked out once so that a request only has to look things up. */
export interface Connection extends CredentialHolder {
  readonly name: string;
  readonly isMail: boolean;
  /** The path of its URL as written, and without a final slash. */
  readonly ownPath: string;
  readonly basePath: string;
  readonly allow: PathRules | undefined;
  readonly fixedHeaders: RawHeaders;
  /** The headers that it sets, as `comparableName` gives them. A caller's own are dropped. */
  readonly ownHeaders: ReadonlySet<string>;
  /** Its `passHeaders`, in lower case. */
  readonly passedHeaders: ReadonlySet<string>;
  readonly masker: Masker | undefined;
  readonly declaredLimits: Limits | undefined;
  readonly limits: readonly Limit[];
  /** Its own. A sender's limits may shorten them. */
  readonly timeouts: Timeouts;
  readonly provider: ProviderTerms | undefined;
  /** Its secret as written, if that holds references. It has no credential until `FetchedSecrets` has resolved it. */
  readonly unresolved?: ConnectionSecret | undefined;
}

/** Mail servers allow a client few sessions. */
export const MAIL_LIMITS: Limits = { concurrency: 10, queue: "30s" };

export function compileConnection(document: ConnectionDocument, secret: ConnectionSecret): Connection {
  if (!document.references) return compileResolved(document, secret as Resolved<ConnectionSecret>);
  const bare = compileResolved(document, {});
  const awsService = secret.auth?.type === "aws" ? secret.auth.service : undefined;
  return { ...bare, credential: { ...bare.credential, awsService }, unresolved: secret };
}

/** `formerSecrets` are masked too. */
export function compileResolved(
  document: ConnectionDocument,
  secret: Resolved<ConnectionSecret>,
  formerSecrets: readonly string[] = [],
): Connection {
  const { workspace, name, limits } = document;
  const tls = document.tls && { ...document.tls, cert: secret.tlsCert ?? document.tls.cert };
  const url = new URL(document.url);
  const ranges = document.private ?? [];
  const loginSettings = (secret.auth || secret.login) && loginSettingsOf(secret.auth);
  const credential = loginSettings
    ? loginCredential(name, loginSettings, secret.login)
    : credentialOf(secret.auth, url);
  const authHeader = credential.grant || credential.awsService ? "authorization" : credential.headers[0]?.toLowerCase();
  const fixed = Object.entries(secret.headers ?? {}).filter(([header]) => header.toLowerCase() !== authHeader);
  const fixedHeaders = fixed.flatMap(([header, value]) => [header, typeof value === "string" ? value : value.secret]);
  const secrets = [
    ...credential.secrets,
    ...formerSecrets,
    ...fixed.flatMap(([, value]) => (typeof value === "string" ? [] : value.secret)),
  ];
  const isMail = isMailUrl(document.url);
  const paced = isMail && !limits?.rate && !limits?.concurrency ? { ...MAIL_LIMITS, ...limits } : limits;
  return {
    name,
    document,
    secret,
    isMail,
    destination: {
      ...endpointOf(url),
      granted: ranges.map(parseRange),
      grantedOnly: document.mail?.starttls === false,
      secureContext: tls && secureContextOf({ ...tls, key: secret.tlsKey }),
      poolKey: hash("sha256", JSON.stringify([url.origin, ranges, tls])),
    },
    ownPath: url.pathname,
    basePath: basePathOf(url),
    allow: document.allow && new PathRules(document.allow),
    credential,
    secrets,
    fixedHeaders,
    ownHeaders: new Set(pairsOf([...fixedHeaders, ...credential.headers]).map(([header]) => comparableName(header))),
    passedHeaders: new Set(document.passHeaders?.map(comparableName)),
    masker: Masker.of(secrets),
    provider: document.provider && {
      name: document.provider,
      models: document.models,
      features: document.features,
      prices: document.prices,
    },
    declaredLimits: limits,
    timeouts: timeoutsOf(limits),
    limits: compileLimits(documentKey("connection", workspace, name), `connection ${name}`, paced),
  };
}

export function basePathOf(url: URL): string {
  return url.pathname.replace(/\/$/, "");
}

/** The part of a URL's path that is below the connection's, or undefined if the URL is not below it. */
export function pathBelow(
  base: { origin: string; basePath: string },
  url: Pick<URL, "origin" | "pathname">,
): string | undefined {
  const { origin, basePath } = base;
  const below = url.origin === origin && (url.pathname === basePath || url.pathname.startsWith(`${basePath}/`));
  return below ? url.pathname.slice(basePath.length) : undefined;
}
