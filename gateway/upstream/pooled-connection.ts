import type { Socket } from "node:net";
import { Client, type Dispatcher } from "undici";
import { Node } from "yallist";
import { KiB, MINUTE, SECOND } from "../../proto/units.ts";
import type { SocketLease } from "../limits/socket-budget.ts";
import type { Dialled } from "./dialer.ts";
import { InterimReplies } from "./interim-replies.ts";

export const KEEP_ALIVE_MS = 15 * SECOND;
/** A busy socket would otherwise never follow a change in DNS. */
export const MAX_SOCKET_AGE_MS = 5 * MINUTE;
export const MAX_REPLY_HEADER_BYTES = 64 * KiB;

/**
 * One upstream socket, carrying one request at a time. Each has an undici client of its own, since undici's pool
 * cannot say which socket carried a request: the log needs its address, and a retry needs to know that it was reused.
 */
export class PooledConnection {
  readonly address: string | undefined;
  readonly lease: SocketLease;
  /** Its place among its pool's idle connections. */
  readonly node: Node<PooledConnection> = new Node(this);
  /** It has carried a request or lain idle, so the upstream may be closing it just now. */
  mayBeStale = false;
  readonly #socket: Socket;
  readonly #client: Client;
  readonly #openedAt = performance.now();
  readonly #interim = new InterimReplies();
  /** undici times an idle socket only after its first request. */
  readonly #unusedTimer: NodeJS.Timeout;
  #isWithUndici = false;

  constructor(origin: string, { socket, lease }: Dialled, onClose: (connection: PooledConnection) => void) {
    this.address = socket.remoteAddress;
    this.lease = lease;
    this.#socket = socket;
    this.#unusedTimer = setTimeout(() => socket.destroy(), KEEP_ALIVE_MS).unref();
    this.#client = new Client(origin, {
      // undici stalls if it is called back at once.
      connect: (_, done) => queueMicrotask(() => this.#handOver(done)),
      // The watchdog keeps time: undici's own timers are only good to the second.
      headersTimeout: 0,
      bodyTimeout: 0,
      keepAliveTimeout: KEEP_ALIVE_MS,
      keepAliveMaxTimeout: MAX_SOCKET_AGE_MS,
      maxHeaderSize: MAX_REPLY_HEADER_BYTES,
    });
    socket.on("error", () => {});
    socket.once("close", () => {
      clearTimeout(this.#unusedTimer);
      onClose(this);
    });
  }

  get isReusable(): boolean {
    // What an upstream says before it is asked, such as 408, would pass for the next request's reply.
    const hasSpoken = !this.#isWithUndici && this.#socket.readableLength > 0;
    return !this.#socket.destroyed && !hasSpoken && performance.now() - this.#openedAt < MAX_SOCKET_AGE_MS;
  }

  get wasReset(): boolean {
    return Boolean(this.#socket.errored);
  }

  get hasReplyBegun(): boolean {
    return this.#interim.hasBegun;
  }

  dispatch(options: Dispatcher.DispatchOptions, handler: Dispatcher.DispatchHandler): void {
    this.#interim.expectReply();
    this.#client.dispatch(options, handler);
  }

  /** After an upgrade, the socket's bytes are no longer HTTP. */
  detach(): void {
    this.#socket.off("data", this.#interim.watch);
  }

  destroy(): void {
    this.#client.destroy(() => {});
    this.#socket.destroy();
  }

  /** undici asks again when the socket has closed under a request that it has not yet written. */
  #handOver(done: (...outcome: [null, Socket] | [Error, null]) => void): void {
    const socket = this.#socket;
    if (this.#isWithUndici || socket.destroyed) {
      done(new Error("it closed the connection"), null);
      return;
    }
    this.#isWithUndici = true;
    clearTimeout(this.#unusedTimer);
    done(null, socket);
    // Each `read` that undici makes emits its bytes before it returns them.
    socket.on("data", this.#interim.watch);
  }
}
