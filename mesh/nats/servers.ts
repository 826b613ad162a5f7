import { unescape as unescapeQuery } from "node:querystring";
import { PcxError } from "../../proto/failure.ts";
import { withoutBrackets } from "../../proto/http.ts";

const DEFAULT_PORT = 4222;

export type NatsCredentials =
  | { readonly user: string; readonly password: string }
  | { readonly token: string }
  /** The text of a `.creds` file. */
  | { readonly creds: string };

/** PEM text. With no `ca`, the machine's own authorities are trusted. */
export interface NatsTls {
  readonly ca?: string;
  readonly cert?: string;
  readonly key?: string;
}

export interface ServerAddress {
  /** A name or an IP address, with no brackets. */
  readonly host: string;
  readonly port: number;
}

export interface Server extends ServerAddress {
  /** `host:port`, and so safe to log. */
  readonly label: string;
  readonly tls: NatsTls | undefined;
  readonly credentials: NatsCredentials | undefined;
}

/** `nats://user:password@host:port`, where all but the host may be left out. `tls://` insists on TLS. */
export function parseServer(text: string, given: Pick<Partial<Server>, "tls" | "credentials">): Server {
  const withScheme = text.includes("://") ? text.trim() : `nats://${text.trim()}`;
  const url = URL.canParse(withScheme) ? new URL(withScheme) : undefined;
  const hasMore = url && (url.pathname.length > 1 || url.search || url.hash);
  if (!url?.hostname || hasMore || !["nats:", "tls:"].includes(url.protocol)) {
    // The text is not quoted: in a URL that does not parse, there is no telling which part is the password.
    throw new PcxError(
      "invalid",
      "a NATS address must look like nats://HOST:4222 or tls://HOST:4222, with any password percent-encoded",
    );
  }
  const port = Number(url.port || DEFAULT_PORT);
  return {
    host: withoutBrackets(url.hostname),
    port,
    label: `${url.hostname}:${port}`,
    tls: given.tls ?? (url.protocol === "tls:" ? {} : undefined),
    credentials: given.credentials ?? credentialsIn(url),
  };
}

function credentialsIn(url: URL): NatsCredentials | undefined {
  const user = unescapeQuery(url.username);
  if (url.password) return { user, password: unescapeQuery(url.password) };
  return user ? { token: user } : undefined;
}
