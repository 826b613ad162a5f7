import type { Duplex } from "node:stream";
import type { Dispatcher } from "undici";
import type { Node } from "yallist";
import { KiB, SECOND } from "../../proto/units.ts";
import { type Fault, faultOf } from "../http/fault.ts";
import { firstHeaderValue, type RawHeaders } from "../http/headers.ts";
import type { ReplyHead, ReplySink } from "../http/reply.ts";
import { type Body, isStream } from "../http/request.ts";
import type { Timeouts } from "../limits/timeouts.ts";
import type { Watchdog } from "../limits/watchdog.ts";
import type { Destination } from "./destination.ts";
import type { Pool, Pools, Waiter } from "./pool.ts";
import type { PooledConnection } from "./pooled-connection.ts";
import { replyHeadOf, textOf } from "./reply-head.ts";
import { noteSpent } from "./spent-bytes.ts";
import { watchUpload } from "./upload.ts";

export const IDEMPOTENT_METHODS: ReadonlySet<string> = new Set(["GET", "HEAD", "OPTIONS", "TRACE", "PUT", "DELETE"]);
const SOCKET_LOST: ReadonlySet<unknown> = new Set(["UND_ERR_SOCKET", "ECONNRESET", "EPIPE"]);
/** Connections that may close under a request before any of it is written. */
const MAX_UNUSED_CONNECTIONS = 3;
/** Lets a dial that runs out of time fail first, since it can say which step was slow. */
export const DIAL_GRACE_MS = 50;
export const ABANDONED_GRACE_MS = 100;
/** Handshakes to replace the sockets of callers who gave up would keep a backlog going, and more callers giving up. */
export const ABANDONED_GRACE_IN_BACKLOG_MS = SECOND;
const MAX_DISCARDED_BYTES = 64 * KiB;
const CANCELLED = new Error("the request was cancelled before it was written");

/** A request as it leaves, credential included. */
export interface UpstreamRequest {
  readonly destination: Destination;
  readonly timeouts: Timeouts;
  readonly method: string;
  readonly target: string;
  readonly headers: RawHeaders;
  readonly body: Body;
  /** A person approved one request, so it is not sent again even if its method allows that. */
  readonly isSentOnce?: boolean;
  readonly wantsWebSocket: boolean;
}

/** Hears how a transfer goes. */
export interface TransferObserver {
  readonly watchdog: Watchdog;
  /** The request is being written, perhaps for the second time. */
  onSending(address: string | undefined): void;
  onBodySent(bytes: number): void;
  /** Says where the reply goes. */
  sinkFor(head: ReplyHead): ReplySink;
  onWebSocket(head: ReplyHead, socket: Duplex): void;
  fail(fault: Fault): void;
}

type Controller = Dispatcher.DispatchController;

/** Sends one request on a pooled connection, and passes on its reply. The `onRequest…` and `onResponse…` are undici's. */
export class Transfer implements Dispatcher.DispatchHandler, Waiter {
  connectBy = 0;
  readonly #pools: Pools;
  readonly #request: UpstreamRequest;
  readonly #observer: TransferObserver;
  #pool!: Pool;
  #waiting: Node<Waiter> | undefined;
  #connection: PooledConnection | undefined;
  #attempts = 0;
  #isWritten = false;
  #isCancelled = false;
  #mayResend = true;
  #endsAtClose = false;
  #bytesDue = Infinity;
  #sink: ReplySink | undefined;

  constructor(pools: Pools, request: UpstreamRequest, observer: TransferObserver) {
    this.#pools = pools;
    this.#request = request;
    this.#observer = observer;
  }

  start(): void {
    this.#pool = this.#pools.for(this.#request.destination);
    const idle = this.#pool.takeIdle();
    if (idle) this.onConnection(idle);
    else this.#waitForConnection();
  }

  /**
   * Closing the socket is how the upstream learns that nobody waits, and costs the next request a handshake. So a
   * request that only reads first gets a moment to finish, if the rest of its reply may be short.
   */
  cancel(): void {
    this.#isCancelled = true;
    this.#waiting?.list?.removeNode(this.#waiting);
    if (!this.#isWritten || !this.#connection) return;
    const { method, body, wantsWebSocket } = this.#request;
    const onlyReads = (method === "GET" || method === "HEAD") && body === null && !wantsWebSocket;
    const graceMs = this.#pool.isBacklogged ? ABANDONED_GRACE_IN_BACKLOG_MS : ABANDONED_GRACE_MS;
    if (onlyReads && !this.#sink) setTimeout(() => this.#connection?.destroy(), graceMs).unref();
    else this.#connection.destroy();
  }

  onConnection(connection: PooledConnection): void {
    const { destination, method, target, headers, body, wantsWebSocket } = this.#request;
    this.#connection = connection;
    this.#attempts++;
    // Unless told not to, undici closes the socket after a HEAD, and after a body on a method that expects none. The
    // second must stay: a server that ignores such a body reads it as the start of the next caller's request.
    const reset = destination.isSingleUse ?? (body === null ? false : undefined);
    const upgrade = wantsWebSocket ? "websocket" : null;
    connection.dispatch({ method, path: target, headers, body, upgrade, reset, blocking: false }, this);
  }

  onDialFailed(error: unknown): void {
    this.#observer.fail(faultOf(error, this.#request.destination.host));
  }

  onRequestStart(): void {
    // Throwing, unlike aborting, leaves the socket open.
    if (this.#isCancelled) throw CANCELLED;
    const { body, timeouts } = this.#request;
    const observer = this.#observer;
    this.#isWritten = true;
    observer.onSending(this.#connection?.address);
    if (isStream(body)) watchUpload(body, timeouts, observer, () => this.#sink !== undefined);
    else {
      observer.onBodySent(body?.length ?? 0);
      observer.watchdog.expect("reply", timeouts.headersMs);
    }
  }

  onResponseStart(controller: Controller, status: number, _: unknown, statusText = ""): void {
    if (status < 200) return;
    const { method, timeouts } = this.#request;
    const received = textOf(controller.rawHeaders);
    const head = replyHeadOf(method, status, statusText, received);
    if (head.length === undefined) this.#endsAtClose = firstHeaderValue(received, "transfer-encoding") === undefined;
    else this.#bytesDue = Number(head.length);
    if (this.#isCancelled) {
      if (head.hasBody && this.#bytesDue > MAX_DISCARDED_BYTES) this.#connection?.destroy();
      return;
    }
    const sink = this.#observer.sinkFor(head);
    this.#sink = sink;
    this.#observer.watchdog.expect("traffic", timeouts.idleMs);
    sink.head(head);
    // undici would wait for a body that the length names but a 204 or 304 does not have, and then fail.
    if (!head.hasBody && method !== "HEAD" && Number(head.length) > 0) sink.end([]);
  }

  onResponseData(controller: Controller, chunk: Buffer): void {
    if (this.#isCancelled) return;
    const sink = this.#sink as ReplySink;
    this.#bytesDue -= chunk.length;
    noteSpent(chunk.length);
    if (this.#bytesDue > 0) this.#observer.watchdog.progress();
    // Paused after the last byte, undici would take the upstream's closing of an idle socket for a cut.
    if (chunk.length === 0 || sink.write(chunk) || this.#bytesDue === 0) return;
    controller.pause();
    sink.onDrain(() => controller.resume());
  }

  onResponseEnd(controller: Controller): void {
    // undici takes a reset for the end of a reply that has neither a length nor chunks.
    if (this.#endsAtClose && this.#connection?.wasReset) {
      this.onResponseError(controller, new Error("it reset the connection"));
      return;
    }
    this.#giveBack();
    if (!this.#isCancelled) this.#sink?.end(textOf(controller.rawTrailers));
  }

  onRequestUpgrade(controller: Controller, status: number, _: unknown, socket: Duplex): void {
    this.#connection?.detach();
    this.#connection = undefined;
    this.#observer.onWebSocket(
      replyHeadOf("GET", status, "Switching Protocols", textOf(controller.rawHeaders)),
      socket,
    );
  }

  onResponseError(_: Controller, error: NodeJS.ErrnoException): void {
    if (error === CANCELLED) {
      this.#giveBack();
      return;
    }
    const maySendAgain = this.#isWritten
      ? !this.#request.isSentOnce && this.#metStaleSocket(error)
      : this.#metClosedSocket(error);
    this.#connection?.destroy();
    this.#connection = undefined;
    if (this.#isCancelled) return;
    if (!maySendAgain) {
      this.#observer.fail(faultOf(error, this.#request.destination.host));
      return;
    }
    this.#mayResend &&= !this.#isWritten;
    this.#isWritten = false;
    // The other idle connections are as old as this one was.
    this.#pool = this.#pools.for(this.#request.destination);
    this.#waitForConnection();
  }

  #waitForConnection(): void {
    const { connectMs } = this.#request.timeouts;
    this.connectBy = performance.now() + connectMs;
    this.#observer.watchdog.expect("socket", connectMs, DIAL_GRACE_MS);
    this.#waiting = this.#pool.wait(this);
  }

  /** Not at once: only after this callback does undici close a socket that must not be used again. */
  #giveBack(): void {
    const connection = this.#connection as PooledConnection;
    const pool = this.#pool;
    this.#connection = undefined;
    connection.mayBeStale = true;
    queueMicrotask(() => pool.giveBack(connection));
  }

  /** The upstream closed a kept-alive socket just as this request went out, and sending it again can do no harm. */
  #metStaleSocket({ code }: NodeJS.ErrnoException): boolean {
    const { method, body } = this.#request;
    const isRepeatable = this.#mayResend && IDEMPOTENT_METHODS.has(method) && !isStream(body);
    const connection = this.#connection;
    return isRepeatable && connection?.mayBeStale === true && !connection.hasReplyBegun && SOCKET_LOST.has(code);
  }

  /** Nothing was written, so any request can take another connection, unless undici found it invalid. */
  #metClosedSocket({ code }: NodeJS.ErrnoException): boolean {
    return this.#attempts < MAX_UNUSED_CONNECTIONS && (code === undefined || SOCKET_LOST.has(code));
  }
}
