import { randomUUID } from "node:crypto";
import { isObject } from "../../proto/module/json.ts";
import { MiB, SECOND } from "../../proto/units.ts";
import { FaultError } from "../http/fault.ts";
import { type Timeouts, timeoutsOf } from "../limits/timeouts.ts";
import { Masker } from "../masking/masker.ts";
import { CollectedReply } from "../pipeline/collected-reply.ts";
import { loggedPath } from "../pipeline/headers.ts";
import type { Exchanges } from "../pipeline/open-requests.ts";
import type { Connection } from "../policy/connection.ts";
import { type Destination, endpointOf } from "../upstream/destination.ts";
import { secureContextOf } from "../upstream/secure-context.ts";
import type { Send } from "../upstream/transfer.ts";
import type { Fields, Grant, Issued } from "./grants.ts";

const MAX_WAIT_MS = 20 * SECOND;
const MAX_QUOTED_LENGTH = 300;

export interface EndpointParts {
  readonly exchanges: Exchanges;
  readonly send: Send;
}

/** Asks for a connection's tokens by the one way out, with its `private` ranges, and logs each request. */
export class TokenEndpoint {
  /** For the whole of one request. */
  readonly waitMs: number;
  readonly grant: Grant;
  readonly #parts: EndpointParts;
  readonly #connection: Connection;
  readonly #timeouts: Timeouts;

  constructor(parts: EndpointParts, connection: Connection, grant: Grant) {
    this.#parts = parts;
    this.#connection = connection;
    this.grant = grant;
    this.#timeouts = timeoutsOf(connection.declaredLimits);
    this.waitMs = Math.min(this.#timeouts.headersMs, MAX_WAIT_MS);
  }

  async ask(refreshToken: string | undefined): Promise<Issued> {
    const { url, headers, body, secrets } = this.grant.request(refreshToken);
    const { workspace, name } = this.#connection.document;
    const destination = this.#destinationOf(url);
    const collected = new CollectedReply(MiB);
    const arrival = { requestId: randomUUID(), workspace, caller: "pcx", method: "POST" };
    const exchange = this.#parts.exchanges.begin(arrival, collected);
    collected.exchange = exchange;
    const { host, port } = destination;
    const rule = "token request";
    Object.assign(exchange.record, {
      host,
      port,
      rule,
      path: loggedPath(url.pathname, url.search.slice(1) || undefined),
    });

    const late = `${host} gave no token within ${this.waitMs} ms`;
    const timer = setTimeout(() => exchange.fail({ code: "timeout", detail: late }), this.waitMs);
    exchange.onFinish(() => {
      clearTimeout(timer);
      // Only now: disabling a connection cuts its requests, and a cut here could lose a rotated token.
      exchange.record.connection = name;
    });
    this.#parts.send(
      exchange,
      { allow: true, rule, destination, limits: [], timeouts: this.#timeouts },
      {
        method: "POST",
        path: url.pathname + url.search,
        headers: [...headers, "User-Agent", "pcx", "Connection", "close"],
        body: Buffer.from(body),
      },
    );

    const { record, reply } = await collected.outcome;
    const fields = fieldsOf(reply?.body.toString() ?? "");
    const issued = reply && reply.status < 300 && this.grant.read(fields);
    if (issued) return issued;
    const { code = "upstream_failed", detail, address } = record;
    const why = reply ? `${host} answered ${reply.status}${quote(fields, secrets)}; ${adviceOn(fields)}` : detail;
    if (code === "denied")
      throw new FaultError({
        code,
        rule: record.rule,
        address,
        detail: `${why}; it is the token URL of connection ${name}`,
      });
    throw new FaultError({
      // `upstream_failed` would say that the caller's own request may have been acted on.
      code: code === "upstream_failed" || code === "too_large" ? "unavailable" : code,
      detail: `connection ${name} has no token, so nothing was sent: ${why}`,
    });
  }

  #destinationOf(url: URL): Destination {
    const { destination, document, secret } = this.#connection;
    const endpoint = endpointOf(url);
    // An API behind a private authority often takes its tokens from a public issuer.
    const trust = endpoint.origin === destination.origin ? "only" : "also";
    const secureContext = document.tls && secureContextOf({ ...document.tls, key: secret.tlsKey }, trust);
    // A socket of its own each time: a request that met a stale one could not be sent again.
    return { ...endpoint, granted: destination.granted, secureContext, poolKey: randomUUID() };
  }
}

/** Some servers answer with a form. */
function fieldsOf(text: string): Fields {
  try {
    const parsed: unknown = JSON.parse(text);
    return isObject(parsed) ? parsed : {};
  } catch {
    return Object.fromEntries(new URLSearchParams(text.trim()));
  }
}

function quote({ error, error_description: description, message }: Fields, secrets: readonly string[]): string {
  const words = [error, description, message].filter((each) => typeof each === "string").join(": ");
  const plain = words.replace(/[^\x20-\x7e]+/g, " ");
  return words ? ` (${(Masker.of(secrets)?.maskText(plain) ?? plain).slice(0, MAX_QUOTED_LENGTH)})` : " with no token";
}

function adviceOn({ error }: Fields): string {
  if (error === "invalid_grant") return "the grant has expired or was revoked, so give the connection a new one";
  if (error === "invalid_client") return "check clientId and clientSecret, or try the other clientAuth";
  return "check the connection's auth";
}
