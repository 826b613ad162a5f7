import type { ConnectionWarnings } from "../telemetry/warnings.ts";
import type { CredentialHolder } from "./credential.ts";
import type { Grant, Issued } from "./grant.ts";
import { Renewal } from "./renewal.ts";
import { TokenEndpoint, type TokenEndpointDeps } from "./token-endpoint.ts";
import { TokenSource } from "./token-source.ts";
import type { TokenStore } from "./token-store.ts";

export interface TokenSourcesDeps extends TokenEndpointDeps {
  readonly store: TokenStore;
  readonly warnings: ConnectionWarnings;
}

/** The tokens of the connections that obtain them. What it holds goes with a changed connection. */
export class TokenSources {
  readonly #deps: TokenSourcesDeps;
  readonly #sources = new WeakMap<CredentialHolder, TokenSource>();
  readonly #renewals = new Set<Promise<unknown>>();

  constructor(deps: TokenSourcesDeps) {
    this.#deps = deps;
  }

  /** Undefined unless the connection obtains tokens. */
  of(connection: CredentialHolder): TokenSource | undefined {
    const { grant } = connection.credential;
    const known = this.#sources.get(connection);
    if (known || !grant) return known;
    const { store, warnings } = this.#deps;
    const renewal =
      "next" in grant ? grant : new Renewal(store, new TokenEndpoint(this.#deps, connection, grant), connection);
    const source = new TokenSource(connection.secrets, renewal, {
      onRenewing: (renewing) => {
        const forget = (): boolean => this.#renewals.delete(renewing);
        this.#renewals.add(renewing);
        renewing.then(forget, forget);
      },
      onWarning: (warning) => warnings.set(connection.document, "token", warning),
    });
    this.#sources.set(connection, source);
    return source;
  }

  /** One token request on the connection's terms. Nothing of it is kept. */
  askOnce(connection: CredentialHolder, grant: Grant): Promise<Issued> {
    return new TokenEndpoint(this.#deps, connection, grant).ask(undefined);
  }

  /** Resolves when the renewals under way have stored what they got. */
  whenIdle(): Promise<unknown> {
    return Promise.allSettled(this.#renewals);
  }
}
