import type { Settings } from "../../proto/config/settings.ts";
import { type FailureCode, messageOf } from "../../proto/failure.ts";
import { formatDuration, SECOND } from "../../proto/units.ts";
import { FaultError } from "../http/fault.ts";
import { timeoutsOf } from "../limits/timeouts.ts";
import { type Destination, singleUse } from "../upstream/destination.ts";
import type { FetchDirect } from "../upstream/direct-request.ts";
import { secureContextOf } from "../upstream/secure-context.ts";
import type { CredentialHolder } from "./credential.ts";
import type { Fields, Grant, Issued } from "./grant.ts";
import { fieldsOf, quoteError } from "./reply-fields.ts";
import { readTokenFile } from "./token-file.ts";

/** Whatever the connection's own timeout: a server that has rotated a refresh token must be heard to the end. */
export const MAX_WAIT_MS = 20 * SECOND;

export interface TokenEndpointDeps {
  readonly fetch: FetchDirect;
  tokenFiles(): Settings["tokenFiles"];
}

/** Asks for a connection's tokens by the one way out, with its `private` ranges, and logs each request. */
export class TokenEndpoint {
  /** For the whole of one request. */
  readonly waitMs = MAX_WAIT_MS;
  readonly grant: Grant;
  readonly #deps: TokenEndpointDeps;
  readonly #connection: CredentialHolder;

  constructor(deps: TokenEndpointDeps, connection: CredentialHolder, grant: Grant) {
    this.#deps = deps;
    this.#connection = connection;
    this.grant = grant;
  }

  async ask(refreshToken: string | undefined): Promise<Issued> {
    const { url, headers, body, secrets } = this.grant.request(refreshToken, this.#fileToken());
    const { workspace, name, limits } = this.#connection.document;
    const destination = destinationFor(this.#connection, url);
    const { host } = destination;
    const { record, reply } = await this.#deps.fetch({
      logAs: { workspace, caller: "pcx", rule: "token request", connection: name },
      destination,
      timeouts: timeoutsOf({ connect: limits?.connect }),
      timeout: { ms: MAX_WAIT_MS, detail: `${host} gave no token within ${formatDuration(MAX_WAIT_MS)}` },
      method: "POST",
      target: url.pathname + url.search,
      headers,
      body,
    });
    const fields = fieldsOf(reply?.body.toString() ?? "");
    const issued = reply && reply.status < 300 && this.grant.read(fields);
    if (issued) return issued;
    const { code = "upstream_failed", detail, address } = record;
    const isRefused = reply && reply.status < 500 && reply.status !== 429;
    const advice = (isRefused && this.grant.advice) || adviceOn(fields);
    const why = reply
      ? `${host} answered ${reply.status}${quoteError(fields, secrets) ?? " with no token"}; ${advice}`
      : detail;
    if (code === "denied")
      throw new FaultError({
        code,
        rule: record.rule,
        address,
        detail: `${why}; it is the token URL of connection ${name}`,
      });
    // `upstream_failed` would say that the caller's own request may have been acted on.
    throw this.#noToken(code === "upstream_failed" || code === "too_large" ? "unavailable" : code, why);
  }

  #fileToken(): string {
    const { tokenFile, url } = this.grant;
    try {
      return tokenFile === undefined ? "" : readTokenFile(tokenFile, url, this.#deps.tokenFiles());
    } catch (error) {
      throw this.#noToken("unavailable", messageOf(error));
    }
  }

  #noToken(code: FailureCode, why: string | undefined): FaultError {
    const detail = `connection ${this.#connection.document.name} has no token, so nothing was sent: ${why}`;
    return new FaultError({ code, detail });
  }
}

/** For a request to the issuer of a connection's tokens. */
export function destinationFor({ destination, document, secret }: CredentialHolder, url: URL): Destination {
  // An API behind a private authority often takes its tokens from a public issuer.
  const trust = url.origin === destination.origin ? "only" : "also";
  const { tlsCert: cert = document.tls?.cert, tlsKey: key } = secret;
  const secureContext = document.tls && secureContextOf({ ca: document.tls.ca, cert, key }, trust);
  return singleUse(url, destination.granted, secureContext);
}

function adviceOn({ error }: Fields): string {
  if (error === "invalid_grant") return "the grant has expired or was revoked, so give the connection a new one";
  if (error === "invalid_client") return "check clientId and clientSecret, or try the other clientAuth";
  return "check the connection's auth";
}
