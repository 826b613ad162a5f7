import type { IncomingMessage } from "node:http";
import type { Duplex } from "node:stream";
import type { Logger } from "pino";
import { failureOf, PcxError } from "../../proto/failure.ts";
import { formatEndpoint } from "../../proto/http.ts";
import { RELAY_URL } from "../../proto/module/relay.ts";
import { type Fault, invalid } from "../http/fault.ts";
import type { RawHeaders } from "../http/headers.ts";
import { joinTarget, splitTarget, withoutPairs } from "../http/query.ts";
import type { ReplyHead } from "../http/reply.ts";
import { parseAbsoluteTarget, parseAuthority, routeToConnection } from "../http/target.ts";
import { RefusalPace } from "../limits/refusal-pace.ts";
import { MaskedFrames } from "../masking/masked-frames.ts";
import { maskHeaders } from "../masking/masked-reply.ts";
import type { ModelsDoor } from "../models/door.ts";
import { keyOfRequest, type PresentedKey, presentedKey, showsKey } from "../pipeline/authenticate.ts";
import { CALLER_LEFT, type Exchange } from "../pipeline/context.ts";
import { isForm, sendWithoutToken } from "../pipeline/form-token.ts";
import { holdsToken, loggedPath, methodsOf, upstreamHeaders, upstreamTarget } from "../pipeline/headers.ts";
import { rewriteLinks } from "../pipeline/links.ts";
import type { Exchanges } from "../pipeline/open-requests.ts";
import type { Outbound } from "../pipeline/pipeline.ts";
import { splice } from "../pipeline/tunnel.ts";
import type { Decision, Permit } from "../policy/decision.ts";
import type { Policy } from "../policy/policy.ts";
import type { GatewayMetrics } from "../telemetry/metrics.ts";
import { traceOfRequest } from "../telemetry/spans.ts";
import type { OutboundRequest } from "../upstream/transfer.ts";
import type { HttpRecipient } from "./http-recipient.ts";
import { takeBody } from "./request-body.ts";
import { SocketRecipient } from "./socket-recipient.ts";

const NO_TOKEN: Fault = {
  code: "unauthenticated",
  detail:
    "the request has no good pcx token; send one as `Authorization: Bearer TOKEN`. It may have expired or been revoked",
};
const NO_PROXY_TOKEN: Fault = {
  code: "unauthenticated",
  detail: "the request has no good pcx token; give one as the proxy's password, as in http://pcx:TOKEN@HOST:PORT",
};

export interface ProxyParts {
  readonly policy: Policy;
  readonly outbound: Outbound;
  readonly exchanges: Exchanges;
  readonly models: ModelsDoor;
  readonly metrics: GatewayMetrics;
  readonly log: Logger;
  publicUrl(): string | undefined;
  /** Why no new request can be taken now. */
  hindrance(): Fault | undefined;
}

/** A request as the listener hands it over. */
export interface Visit {
  readonly request: IncomingMessage;
  readonly recipient: HttpRecipient | SocketRecipient;
  /** By `performance.now()`. */
  readonly arrivedAt: number;
  /** Asks a caller that sent `Expect: 100-continue` for its body. */
  readonly invite?: (() => void) | undefined;
}

/** Turns HTTP requests into exchanges: the reverse proxy for connections, and the forward proxy for hosts. */
export class ProxyHandler {
  readonly #parts: ProxyParts;
  readonly #badTokens = new RefusalPace();

  constructor(parts: ProxyParts) {
    this.#parts = parts;
  }

  /** Whether the request's key names a connection, which then has every path. */
  namesConnection(request: IncomingMessage): boolean {
    return presentedKey(this.#parts.policy, request, undefined)?.connection !== undefined;
  }

  handle(visit: Visit): void {
    const { policy, exchanges, log } = this.#parts;
    const { request, recipient } = visit;
    const { url = "", method = "GET" } = request;
    const reverse = url[0] === "/" && method !== "CONNECT";
    const key = keyOfRequest(policy, request, reverse);
    const hindrance = this.#parts.hindrance();
    if (!key) {
      this.#turnAway(visit, hindrance ?? (reverse ? NO_TOKEN : NO_PROXY_TOKEN));
      return;
    }

    const { caller, tokenId, module } = key.identity;
    const { requestId } = recipient;
    const client = request.socket.remoteAddress;
    const arrival = { requestId, workspace: caller.workspace, caller: caller.name, tokenId, client, method };
    const exchange = exchanges.begin(arrival, recipient, visit.arrivedAt);
    if (module) exchange.record.module = module;
    exchanges.joinTrace(exchange, traceOfRequest(request.rawHeaders, key.token), !module);
    recipient.onLeave(() => exchange.abandon());
    try {
      const objection = objectionTo(request, key.token);
      const bar = request.socket.writable ? (hindrance ?? policy.barTo(key.identity)) : CALLER_LEFT;
      if (objection) exchange.fail(bar ?? objection);
      else if (url.startsWith("/v1/") && key.connection === undefined) this.#toModels(visit, exchange, key, bar);
      else if (reverse) this.#toConnection(visit, exchange, key, bar);
      else if (method === "CONNECT") this.#tunnel(visit, exchange, key, bar);
      else this.#toHost(visit, exchange, key, bar);
    } catch (error) {
      if (!(error instanceof PcxError)) log.error({ err: error, requestId }, "a request failed inside the gateway");
      exchange.fail(failureOf(error));
    }
  }

  #turnAway({ request, recipient }: Visit, fault: Fault): void {
    this.#parts.metrics.countUnidentified(fault.code);
    const refuse = (): void => recipient.refuse(fault, fault === NO_PROXY_TOKEN ? 407 : undefined);
    // Many clients send their token only after a challenge, which is no mistake of theirs.
    const isBadToken = fault.code === "unauthenticated" && showsKey(request, fault === NO_TOKEN);
    const held = isBadToken && this.#badTokens.hold(request.socket.remoteAddress ?? "");
    if (held) held.then(refuse);
    else refuse();
  }

  #toConnection(visit: Visit, exchange: Exchange, key: PresentedKey, bar: Fault | undefined): void {
    const { request } = visit;
    const [fullPath, callersQuery] = splitTarget(request.url as string);
    const query = withoutToken(callersQuery, key.token);
    const { name, prefix, path } = routeToConnection(fullPath, key.connection);
    exchange.record.connection = name;
    exchange.record.path = loggedPath(path, query);

    const methods = methodsOf(exchange.record.method, request.rawHeaders, query);
    const { policy } = this.#parts;
    const decision = policy.senderOf(key.identity).toConnection(name, methods, path);
    // Only a caller that has the connection gets a destination, so no other learns its type.
    const used = decision.allow
      ? decision.connection
      : decision.destination && policy.connections.get(exchange.record.workspace, name);
    const auth = used?.secret.auth;
    if (auth?.type === "aws" && !(visit.recipient instanceof SocketRecipient))
      visit.recipient.awsService = auth.service;
    this.#parts.outbound.admit(exchange, unlessBarred(decision, bar), (permit) => {
      const connection = permit.connection as NonNullable<Permit["connection"]>;
      const target = upstreamTarget(connection, path, query);
      const gatewayBase = (): string =>
        (key.identity.module ? RELAY_URL : (this.#parts.publicUrl() ?? originSeenBy(request))) + prefix;
      const editReply = (headers: RawHeaders): void =>
        rewriteLinks(headers, { connection, upstreamPath: connection.basePath + path, gatewayBase });
      this.#send(visit, exchange, permit, target, key.token, editReply);
    });
  }

  #toModels({ request, invite }: Visit, exchange: Exchange, key: PresentedKey, bar: Fault | undefined): void {
    const [path] = splitTarget(request.url as string);
    exchange.record.path = loggedPath(path, undefined);
    if (bar) {
      exchange.fail(bar);
      return;
    }
    const sender = this.#parts.policy.senderOf(key.identity);
    const headers = upstreamHeaders(request.rawHeaders, key.token);
    invite?.();
    this.#parts.models.serve({ exchange, sender, path, headers, body: takeBody(request, exchange) });
  }

  #toHost(visit: Visit, exchange: Exchange, key: PresentedKey, bar: Fault | undefined): void {
    const { request } = visit;
    const { origin, path, query: callersQuery } = parseAbsoluteTarget(request.url as string);
    const query = withoutToken(callersQuery, key.token);
    exchange.record.path = loggedPath(path, query);
    const decision = this.#parts.policy.senderOf(key.identity).toHost(origin);
    this.#parts.outbound.admit(exchange, unlessBarred(decision, bar), (permit) =>
      this.#send(visit, exchange, permit, joinTarget(path, query), key.token),
    );
  }

  #tunnel({ request, recipient }: Visit, exchange: Exchange, key: PresentedKey, bar: Fault | undefined): void {
    const { outbound, policy } = this.#parts;
    const decision = policy.senderOf(key.identity).toHost(parseAuthority(request.url as string));
    outbound.admit(exchange, unlessBarred(decision, bar), async (permit) => {
      const upstream = await outbound.open(exchange, permit);
      if (!upstream) return;
      (recipient as SocketRecipient).open(200, "Connection Established", []);
      exchange.noteAnswer(200);
      splice(exchange, request.socket, upstream, permit.timeouts.idleMs);
    });
  }

  #send(
    visit: Visit,
    exchange: Exchange,
    permit: Permit,
    path: string,
    token: string,
    editReply?: OutboundRequest["editReply"],
  ): void {
    const { request, recipient } = visit;
    const { outbound } = this.#parts;
    const { method } = exchange.record;
    const headers = upstreamHeaders(request.rawHeaders, token, permit.connection);
    const onWebSocket =
      recipient instanceof SocketRecipient
        ? (head: ReplyHead, upstream: Duplex, used: Permit): void =>
            joinWebSocket(exchange, used, recipient, head, upstream)
        : undefined;
    visit.invite?.();
    const body = takeBody(request, exchange);
    const leaving = { method, path, headers, body, editReply, onWebSocket };
    if (body && isForm(request.headers["content-type"]))
      sendWithoutToken(exchange, permit, leaving, token, (clean) => outbound.send(exchange, permit, clean));
    else outbound.send(exchange, permit, leaving);
  }
}

function joinWebSocket(
  exchange: Exchange,
  permit: Permit,
  caller: SocketRecipient,
  head: ReplyHead,
  upstream: Duplex,
): void {
  const masker = permit.connection?.masker;
  const headers = masker ? maskHeaders(exchange, masker, head.headers) : head.headers;
  caller.open(head.status, head.statusText, [...headers, "Connection", "Upgrade", "Upgrade", "websocket"]);
  exchange.noteAnswer(head.status);
  splice(exchange, caller.socket, upstream, permit.timeouts.idleMs, masker && new MaskedFrames(masker));
}

/** A bar refuses any request. It is applied last, so that the record still says where the request was going. */
function unlessBarred(decision: Decision, bar: Fault | undefined): Decision {
  return bar ? { allow: false, fault: bar, destination: decision.destination } : decision;
}

function withoutToken(query: string | undefined, token: string): string | undefined {
  return query && holdsToken(query, token) ? withoutPairs(query, (pair) => holdsToken(pair, token)) : query;
}

function objectionTo({ url = "", headers }: IncomingMessage, token: string): Fault | undefined {
  // An upstream would drop all that follows it, after the rules had matched the whole.
  if (url.includes("#")) return invalid("the request's URL holds a #; leave the fragment out, or write it as %23");
  if (holdsToken(splitTarget(url)[0], token))
    return invalid("the request's path holds its pcx token, which is never sent upstream; remove it");
  const coding = headers["transfer-encoding"];
  if (coding === undefined || coding.toLowerCase() === "chunked") return undefined;
  return invalid("the request's Transfer-Encoding is not plain chunked; use Content-Encoding to compress a body");
}

function originSeenBy({ headers: { host }, socket }: IncomingMessage): string {
  const usable = host !== undefined && /^[\w.:[\]-]+$/.test(host);
  const authority = usable ? host : formatEndpoint({ host: socket.localAddress ?? "", port: socket.localPort ?? 0 });
  return `${"encrypted" in socket ? "https" : "http"}://${authority}`;
}
