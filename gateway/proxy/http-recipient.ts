import type { ServerResponse } from "node:http";
import type { Socket } from "node:net";
import { TLSSocket } from "node:tls";
import { statusOf } from "../../proto/failure.ts";
import { PROBLEM_TYPE, problemOf, REQUEST_ID_HEADER } from "../../proto/http.ts";
import { KiB, SECOND } from "../../proto/units.ts";
import { awsError, signedService } from "../http/aws-error.ts";
import type { Fault } from "../http/fault.ts";
import { pairsOf, type RawHeaders } from "../http/headers.ts";
import type { Recipient, ReplyHead } from "../http/reply.ts";
import { newRequestId } from "../http/request-id.ts";

const NO_BYTES = Buffer.alloc(0);
const MAX_UNSENT_BYTES = 256 * KiB;
/** How long the last bytes get to reach a caller before its socket is closed under it. */
const LINGER_MS = 2 * SECOND;

/** RFC 9209's names. */
const PROXY_ERROR_BY_CODE: Partial<Record<Fault["code"], string>> = {
  invalid: "http_request_error",
  too_large: "http_request_error",
  unauthenticated: "http_request_denied",
  denied: "http_request_denied",
  rate_limited: "http_request_error",
  overloaded: "connection_limit_reached",
  unavailable: "destination_unavailable",
  dns_failed: "dns_error",
  connect_failed: "connection_refused",
  tls_failed: "tls_protocol_error",
  upstream_failed: "http_response_incomplete",
  timeout: "http_response_timeout",
};

/** The headers and body of one of pcx's own errors. With an AWS service, they are in that service's form. */
export function problemReply(
  fault: Fault,
  requestId: string,
  status: number,
  requestHeaders: RawHeaders = [],
  awsService = signedService(requestHeaders),
): [RawHeaders, Buffer] {
  // Stripe's SDK takes any reply that has no `error` for a success, whatever its status.
  const error = { code: fault.code, message: fault.detail };
  const problem = { ...problemOf(fault, requestId, status), error };
  const aws = awsService === undefined ? undefined : awsError(problem, awsService, requestHeaders);
  const body = Buffer.from(aws?.body ?? `${JSON.stringify(problem)}\n`);
  const proxyError = fault.addresses ? "destination_ip_prohibited" : PROXY_ERROR_BY_CODE[fault.code];
  const headers = [...(aws?.headers ?? ["Content-Type", PROBLEM_TYPE]), REQUEST_ID_HEADER, requestId];
  headers.push("Proxy-Status", `pcx; error=${proxyError ?? "proxy_internal_error"}`);
  if (status === 429 || status === 503) headers.push("Retry-After", String(fault.retryAfterSeconds ?? 1));
  if (fault.isFinal) headers.push("x-should-retry", "false");
  // git, and many proxy clients, send their token only after a challenge.
  if (status === 401) headers.push("WWW-Authenticate", 'Basic realm="pcx"');
  if (status === 407) headers.push("Proxy-Authenticate", 'Basic realm="pcx"');
  headers.push("Content-Length", String(body.length));
  return [headers, body];
}

/** Ends a socket so that its peer sees an error, where an orderly close would pass for the end of the data. */
export function reset(socket: Socket): void {
  // A socket that is being shut down cannot be reset, and would stay open.
  if (socket instanceof TLSSocket || !socket.writable) socket.destroy();
  else socket.resetAndDestroy();
}

/** Closing a socket with unread bytes resets it, and the caller could lose what was last sent. */
export function closeGently(socket: Socket): void {
  const linger = setTimeout(() => socket.destroy(), LINGER_MS).unref();
  socket.once("close", () => clearTimeout(linger));
  socket.end().resume();
}

const leaversBySocket = new WeakMap<Socket, Set<() => void>>();

/** Node tells a pipelined request nothing if its socket closes before its turn to be answered. */
function onCloseBeforeTurn(response: ServerResponse, leave: () => void): void {
  const { socket } = response.req;
  const leavers = leaversBySocket.get(socket) ?? new Set();
  if (!leaversBySocket.has(socket)) {
    leaversBySocket.set(socket, leavers);
    socket.once("close", () => {
      for (const leaver of leavers) leaver();
    });
  }
  leavers.add(leave);
  response.once("socket", () => leavers.delete(leave));
}

/** A caller on the gateway's listener. */
export class HttpRecipient implements Recipient {
  static readonly #due: HttpRecipient[] = [];
  static #unsentBytes = 0;
  readonly requestId = newRequestId();
  /** Set on an `aws` connection. */
  awsService: string | undefined;
  readonly #response: ServerResponse;
  readonly #listener: { readonly draining: boolean };
  #endIsMarked = true;
  readonly #unsent: Buffer[] = [];
  #isDue = false;
  #ended = false;

  constructor(response: ServerResponse, listener: { readonly draining: boolean }) {
    this.#response = response;
    this.#listener = listener;
  }

  onLeave(leave: () => void): void {
    this.#response.on("close", leave);
    if (!this.#response.socket) onCloseBeforeTurn(this.#response, leave);
  }

  head({ status, statusText, headers, length, hasBody }: ReplyHead): void {
    headers.push(REQUEST_ID_HEADER, this.requestId);
    // Last, because Node mangles a non-ASCII Content-Disposition that follows it.
    if (length !== undefined) headers.push("Content-Length", length);
    this.#writeHead(status, statusText, headers);
    if (length !== undefined || !hasBody) return;
    this.#endIsMarked = this.#response.chunkedEncoding;
    // A stream's first bytes may be far off. Unlike flushHeaders, this sends bytes over 127 as they are.
    this.#response.write(NO_BYTES);
  }

  write(chunk: Buffer): boolean {
    this.#unsent.push(chunk);
    this.#sendAfterTurn();
    HttpRecipient.#unsentBytes += chunk.length;
    if (HttpRecipient.#unsentBytes >= MAX_UNSENT_BYTES) HttpRecipient.#sendAllDue();
    return !this.#response.writableNeedDrain || this.#response.writableLength === 0;
  }

  onDrain(resume: () => void): void {
    this.#response.once("drain", resume);
  }

  end(trailers: RawHeaders): void {
    if (trailers.length > 0) this.#response.addTrailers(pairsOf(trailers));
    this.#ended = true;
    this.#sendAfterTurn();
  }

  refuse(fault: Fault, status = statusOf(fault.code)): void {
    if (this.#response.destroyed) return;
    const [headers, body] = problemReply(fault, this.requestId, status, this.#response.req.rawHeaders, this.awsService);
    this.#writeHead(status, undefined, headers);
    this.#response.end(body);
  }

  cut(fault: Fault): void {
    this.#send();
    const { socket } = this.#response;
    if (!socket) this.#response.destroy();
    // What did arrive is still delivered, when the missing end will show that there was more.
    else if (this.#endIsMarked && fault.code === "upstream_failed") closeGently(socket);
    else reset(socket);
  }

  /** TLS yields a body in pieces of 16 KiB, and a write costs more than its bytes. So a turn's writes go together. */
  #sendAfterTurn(): void {
    if (!this.#isDue && HttpRecipient.#due.push(this) === 1) setImmediate(HttpRecipient.#sendAllDue);
    this.#isDue = true;
  }

  static #sendAllDue(): void {
    HttpRecipient.#unsentBytes = 0;
    for (const recipient of HttpRecipient.#due.splice(0)) {
      recipient.#isDue = false;
      recipient.#send();
    }
  }

  #send(): void {
    const response = this.#response;
    // Emptied, not replaced: a dead list in V8's old generation would keep its chunks until a full collection.
    const chunks = this.#unsent.splice(0);
    const last = this.#ended ? chunks.pop() : undefined;
    const { socket } = response;
    socket?.cork();
    for (const chunk of chunks) response.write(chunk);
    if (this.#ended) response.end(last);
    else socket?.uncork();
  }

  #writeHead(status: number, statusText: string | undefined, headers: RawHeaders): void {
    if (this.#listener.draining) this.#response.shouldKeepAlive = false;
    this.#response.writeHead(status, statusText, headers);
  }
}
