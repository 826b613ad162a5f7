import type { Duplex, Readable } from "node:stream";
import type { Dispatcher } from "undici";
import { faultOf } from "../http/fault.ts";
import { headerValue, type RawHeaders } from "../http/headers.ts";
import type { ReplyHead, ReplySink } from "../http/reply.ts";
import { maskedReply } from "../masking/masked-reply.ts";
import type { Exchange } from "../pipeline/context.ts";
import type { Permit } from "../policy/decision.ts";
import type { Lane, Pools } from "./pool.ts";
import { replyHeadOf, textOf } from "./reply-head.ts";

const IDEMPOTENT_METHODS: ReadonlySet<string> = new Set(["GET", "HEAD", "OPTIONS", "TRACE", "PUT", "DELETE"]);
const SOCKET_LOST: ReadonlySet<unknown> = new Set(["UND_ERR_SOCKET", "ECONNRESET", "EPIPE"]);

/** A request as it leaves, credential included. */
export interface OutboundRequest {
  readonly method: string;
  readonly path: string;
  readonly headers: RawHeaders;
  readonly body: Buffer | Readable | null;
  /** It has been held to its provider's models and budgets. */
  readonly metered?: true;
  /** A later stage reads the reply's events, so a compressed stream must reach it decoded. */
  readonly readsEvents?: boolean;
  /** Changes the reply's headers in place, before they are masked. */
  readonly editReply?: ((headers: RawHeaders) => void) | undefined;
  /** Asks for a WebSocket, and takes the socket if the upstream agrees. */
  readonly onWebSocket?: ((head: ReplyHead, socket: Duplex, permit: Permit) => void) | undefined;
  /** May take a reply in the exchange's place. */
  readonly divert?: (status: number) => ReplySink | undefined;
}

export type Send = (exchange: Exchange, permit: Permit, request: OutboundRequest) => void;

/** Sends one permitted request and feeds its reply to the exchange. These are undici's `dispatch` callbacks. */
export class Sending implements Dispatcher.DispatchHandler {
  readonly #pools: Pools;
  readonly #exchange: Exchange;
  readonly #permit: Permit;
  readonly #request: OutboundRequest;
  #lane: Lane | undefined;
  #onUsedSocket = false;
  #replyStarted = false;
  #endsAtClose = false;
  #bytesDue = Infinity;
  #sink: ReplySink | undefined;
  #resume!: () => void;

  constructor(pools: Pools, exchange: Exchange, permit: Permit, request: OutboundRequest) {
    this.#pools = pools;
    this.#exchange = exchange;
    this.#permit = permit;
    this.#request = request;
  }

  start(): void {
    this.#exchange.onFinish(() => this.#lane?.destroy());
    this.#dispatch(this.#pools.take(this.#permit.destination));
  }

  onConnect(): void {
    const lane = this.#lane as Lane;
    this.#onUsedSocket = lane.requests++ > 0;
    this.#exchange.record.address = lane.address;
    this.#exchange.record.requestBytes = 0;
    if (this.#isStreamed) this.#timeUpload(this.#request.body as Readable);
    else this.#exchange.expectProgress(this.#permit.timeouts.headersMs, "reply");
  }

  onBodySent(chunk: unknown): void {
    // undici passes the chunk, though its types say that it passes a size.
    const { length } = chunk as Buffer;
    this.#exchange.record.requestBytes += length;
    this.#exchange.progress(length);
  }

  onRequestSent(): void {
    if (this.#isStreamed && !this.#sink) this.#exchange.expectProgress(this.#permit.timeouts.headersMs, "reply");
  }

  onResponseStarted(): void {
    this.#replyStarted = true;
  }

  onHeaders(status: number, fields: Buffer[], resume: () => void, statusText: string): boolean {
    if (status < 200) return true;
    const { method, editReply, divert, readsEvents } = this.#request;
    const received = textOf(fields);
    const head = replyHeadOf(method, status, statusText, received);
    if (head.length === undefined) this.#endsAtClose = headerValue(received, "transfer-encoding") === undefined;
    else this.#bytesDue = Number(head.length);
    editReply?.(head.headers);
    const masker = this.#permit.connection?.masker;
    const sink = divert?.(status) ?? (masker ? maskedReply(this.#exchange, masker, head, readsEvents) : this.#exchange);
    this.#sink = sink;
    this.#resume = resume;
    this.#exchange.expectProgress(this.#permit.timeouts.idleMs, "traffic");
    sink.head(head);
    // undici would wait for a body that the length names but a 204 or 304 does not have, and then fail.
    if (!head.hasBody && method !== "HEAD" && Number(head.length) > 0) sink.end([]);
    return true;
  }

  onData(chunk: Buffer): boolean {
    const sink = this.#sink as ReplySink;
    this.#exchange.progress(chunk.length);
    this.#bytesDue -= chunk.length;
    // Paused after the last byte, undici would take the upstream's closing of an idle socket for a cut.
    if (chunk.length === 0 || sink.write(chunk) || this.#bytesDue === 0) return true;
    sink.onDrain(this.#resume);
    return false;
  }

  onComplete(trailers: string[] | null): void {
    if (this.#exchange.finished) return;
    // undici takes a reset for the end of a reply that has neither a length nor chunks.
    if (this.#endsAtClose && this.#lane?.wasReset) {
      this.onError(new Error("it reset the connection"));
      return;
    }
    this.#pools.giveBack(this.#lane as Lane);
    this.#lane = undefined;
    this.#sink?.end(textOf(trailers ?? []));
  }

  onUpgrade(status: number, fields: Buffer[] | string[] | null, socket: Duplex): void {
    const head = replyHeadOf("GET", status, "Switching Protocols", textOf(fields ?? []));
    this.#request.onWebSocket?.(head, socket, this.#permit);
  }

  onError(error: Error): void {
    if (this.#exchange.finished) return;
    if (this.#metStaleSocket(error)) {
      this.#onUsedSocket = false;
      this.#lane?.destroy();
      this.#dispatch(this.#pools.fresh(this.#permit.destination));
    } else {
      this.#exchange.fail(faultOf(error, this.#permit.destination.host));
    }
  }

  get #isStreamed(): boolean {
    return this.#request.body !== null && !Buffer.isBuffer(this.#request.body);
  }

  /** A slow caller is held to `idle` alone. An upstream that takes no more is as late as one that does not answer. */
  #timeUpload(body: Readable): void {
    const { headersMs, idleMs } = this.#permit.timeouts;
    this.#exchange.expectProgress(idleMs, "traffic");
    if (idleMs <= headersMs) return;
    const isWaiting = (): boolean => !this.#sink && !body.readableEnded;
    body.on("pause", () => isWaiting() && this.#exchange.expectProgress(headersMs, "reply"));
    body.on("resume", () => isWaiting() && this.#exchange.expectProgress(idleMs, "traffic"));
  }

  /** The upstream closed a kept-alive socket just as this request went out, and sending it again can do no harm. */
  #metStaleSocket(error: NodeJS.ErrnoException): boolean {
    const repeatable = IDEMPOTENT_METHODS.has(this.#request.method) && !this.#isStreamed;
    return repeatable && this.#onUsedSocket && !this.#replyStarted && SOCKET_LOST.has(error.code);
  }

  #dispatch(lane: Lane): void {
    const { method, path, headers, body, onWebSocket } = this.#request;
    this.#lane = lane;
    // Unless told not to, undici closes the socket after a HEAD, and after a body on a method that expects none. The
    // second must stay: a server that ignores such a body reads it as the start of the next caller's request.
    const reset = body === null ? false : undefined;
    const upgrade = onWebSocket ? "websocket" : null;
    const options = { method, path, headers, body, upgrade, reset, blocking: false };
    lane.dispatch(options, this, this.#permit.timeouts.connectMs);
  }
}
