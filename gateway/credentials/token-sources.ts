import { failureOf } from "../../proto/failure.ts";
import { FaultError } from "../http/fault.ts";
import type { ReplySink } from "../http/reply.ts";
import type { Exchange } from "../pipeline/context.ts";
import type { Connection } from "../policy/connection.ts";
import type { Permit } from "../policy/decision.ts";
import type { Troubles } from "../telemetry/warnings.ts";
import type { OutboundRequest, Send } from "../upstream/transfer.ts";
import { grantOf } from "./grants.ts";
import { Renewal } from "./renewal.ts";
import { type EndpointParts, TokenEndpoint } from "./token-endpoint.ts";
import { type Token, TokenSource } from "./token-source.ts";
import type { TokenStore } from "./token-store.ts";

export interface CredentialsParts extends EndpointParts {
  readonly store: TokenStore;
  readonly troubles: Troubles;
}

let signing: Promise<typeof import("./sigv4.ts")> | undefined;

/** Adds the credentials that differ from one request to the next. What it holds goes with a changed connection. */
export class Credentials {
  readonly #parts: CredentialsParts;
  readonly #sources = new WeakMap<Connection, TokenSource>();
  readonly #renewals = new Set<Promise<unknown>>();

  constructor(parts: CredentialsParts) {
    this.#parts = parts;
  }

  /** Undefined unless the connection obtains tokens. */
  tokensOf(connection: Connection): TokenSource | undefined {
    const { auth } = connection.secret;
    const known = this.#sources.get(connection);
    if (known || (auth?.type !== "oauth2" && auth?.type !== "github-app")) return known;
    const { store, troubles } = this.#parts;
    const endpoint = new TokenEndpoint(this.#parts, connection, grantOf(auth, connection.document.url));
    const source = new TokenSource(connection, new Renewal(store, endpoint, connection), {
      onRenewing: (renewal) => {
        const forget = (): boolean => this.#renewals.delete(renewal);
        this.#renewals.add(renewal);
        renewal.then(forget, forget);
      },
      onTrouble: (trouble) => troubles.set(connection.document, "token", trouble),
    });
    this.#sources.set(connection, source);
    return source;
  }

  /** Calls `send` with the credential added, or fails the exchange. */
  authorize(exchange: Exchange, permit: Permit, request: OutboundRequest, send: Send): void {
    const connection = permit.connection as Connection;
    const { auth } = connection.secret;
    const fail = (error: unknown): void => exchange.fail(error instanceof FaultError ? error.fault : failureOf(error));
    if (auth?.type === "aws") {
      signing ??= import("./sigv4.ts");
      signing
        .then(({ signed }) => signed(auth, exchange, permit, request))
        .then((ready) => send(exchange, permit, ready))
        .catch(fail);
      return;
    }

    const source = this.tokensOf(connection) as TokenSource;
    const attempt = (mayRepeat: boolean): void => {
      const sendWith = (token: Token): void => {
        const headers = [...request.headers, "Authorization", `Bearer ${token.value}`];
        // A request that met a 401 was not acted on, whatever its method.
        const divert = (status: number): ReplySink | undefined =>
          status === 401 && source.discard(token) && mayRepeat
            ? discarding(() => attempt(false))
            : request.divert?.(status);
        send(exchange, { ...permit, connection: token.connection }, { ...request, headers, divert });
      };
      const token = source.get();
      if (token instanceof Promise) token.then(sendWith).catch(fail);
      else sendWith(token);
    };
    attempt(request.body === null || Buffer.isBuffer(request.body));
  }

  /** Resolves when the renewals under way have stored what they got. */
  whenIdle(): Promise<unknown> {
    return Promise.allSettled(this.#renewals);
  }
}

function discarding(onEnd: () => void): ReplySink {
  return { head() {}, write: () => true, onDrain() {}, end: onEnd };
}
