import { once } from "node:events";
import {
  type ClientHttp2Session,
  type ClientHttp2Stream,
  type ClientSessionRequestOptions,
  connect,
  constants,
  type OutgoingHttpHeaders,
} from "node:http2";
import type { Socket } from "node:net";
import { GuardError } from "../../netguard/error.ts";
import { MINUTE, SECOND } from "../../proto/units.ts";
import { FaultError } from "../http/fault.ts";
import {
  anchorToSession,
  LINGER_MS,
  outsideNghttp2,
  SESSION_OPTIONS,
  SESSION_WINDOW_BYTES,
  STREAM_WINDOW_BYTES,
  sessionOver,
} from "../http/http2-transport.ts";
import { NEEDS_HTTP2 } from "../limits/breakers.ts";
import type { SocketLease } from "../limits/socket-budget.ts";
import type { Destination } from "./destination.ts";
import type { Dialer, Dialled } from "./dialer.ts";
import { MAX_SOCKET_AGE_MS } from "./pooled-connection.ts";

/** Or fewer, if the upstream says so. It bounds what one lost socket takes with it. */
export const MAX_STREAMS_PER_SESSION = 100;
export const SESSION_IDLE_MS = MINUTE;
/** Servers close a socket that resets many streams, and one caller's cancelling must not cost the others their calls. */
export const MAX_RESETS_PER_SESSION = 100;
/** A socket that has said nothing for this long since it was asked may be dead, so it gets no new streams. */
export const MAX_SILENCE_MS = 10 * SECOND;

const OPTIONS = { ...SESSION_OPTIONS, settings: { enablePush: false, initialWindowSize: STREAM_WINDOW_BYTES } };

export interface SessionOwner {
  /** It may have room for another stream. */
  onRoom(): void;
  /** It takes no more streams. Called once. */
  onRetired(session: Http2Session): void;
}

/** One upstream socket that speaks HTTP/2, and carries many requests at once. */
export class Http2Session {
  readonly address: string | undefined;
  /** It has carried a request to its end, so the upstream may be closing it as idle. */
  mayBeStale = false;
  readonly #socket: Socket;
  readonly #lease: SocketLease;
  readonly #session: ClientHttp2Session;
  readonly #owner: SessionOwner;
  readonly #openedAt = performance.now();
  readonly #idleTimer = setTimeout(() => this.#streams === 0 && this.retire(), SESSION_IDLE_MS).unref();
  /** Undefined until the upstream has sent its settings. */
  #maxStreams: number | undefined;
  #streams = 0;
  #resets = 0;
  #unansweredSince = Infinity;
  #lastAcceptedId = Infinity;
  #goAwayCode: number | undefined;
  #isRetired = false;

  /** Resolves when the upstream has sent its settings, so no request goes to one that speaks something else. */
  static async open(
    dialer: Dialer,
    destination: Destination,
    timeoutMs: number,
    owner: SessionOwner,
  ): Promise<Http2Session> {
    const { secure, secureContext, host } = destination;
    const deadline = performance.now() + timeoutMs;
    const tls = secure ? { secureContext, ALPNProtocols: ["h2"] } : undefined;
    const dialled = await dialer.dialTwice(destination, { timeoutMs, tls }).catch((error) => {
      const isDeclined = error instanceof GuardError && error.reason?.endsWith("NO_APPLICATION_PROTOCOL");
      throw isDeclined ? noHttp2(destination) : error;
    });
    const { socket } = dialled;
    const opened = new Http2Session(destination, dialled, owner);
    let failure: Error | undefined;
    const timer = setTimeout(
      () => {
        const detail = `${host} did not begin HTTP/2 in time, so nothing was sent; check that it speaks HTTP/2, or raise limits.connect`;
        failure = new GuardError("timeout", detail, { host });
        socket.destroy();
      },
      Math.max(1, deadline - performance.now()),
    );
    const session = opened.#session;
    await Promise.race([once(session, "remoteSettings"), once(session, "close")]).catch(() => {});
    clearTimeout(timer);
    if (opened.hasRoom) return opened;
    socket.destroy();
    throw failure ?? (opened.#maxStreams === undefined ? noHttp2(destination) : takesNoStreams(destination));
  }

  private constructor({ origin }: Destination, { socket, lease }: Dialled, owner: SessionOwner) {
    this.address = socket.remoteAddress;
    this.#socket = socket;
    this.#lease = lease;
    this.#owner = owner;
    this.#session = sessionOver(socket, (transport) =>
      connect(origin, { ...OPTIONS, createConnection: () => transport }),
    );
    this.#session.setLocalWindowSize(SESSION_WINDOW_BYTES);
    this.#session.on("remoteSettings", ({ maxConcurrentStreams = Infinity }) => {
      this.#maxStreams = Math.min(maxConcurrentStreams, MAX_STREAMS_PER_SESSION);
      owner.onRoom();
    });
    this.#session.on("goaway", (code, lastStreamId) => {
      this.#goAwayCode = code;
      this.#lastAcceptedId = lastStreamId;
      this.retire();
    });
    socket.once("end", () => this.retire()).once("close", () => this.retire());
  }

  get hasRoom(): boolean {
    return this.#streams < (this.#maxStreams ?? 0) && !this.#isRetired;
  }

  get isLost(): boolean {
    return this.#session.destroyed || this.#socket.destroyed;
  }

  /** Retires it if a new stream would be better off on another. */
  checkFitness(now: number): void {
    const isClosing = this.#session.closed || this.isLost;
    if (isClosing || now - this.#openedAt > MAX_SOCKET_AGE_MS || now - this.#unansweredSince > MAX_SILENCE_MS)
      this.retire();
  }

  /** The stream holds its place until `release`. */
  request(fields: OutgoingHttpHeaders, options: ClientSessionRequestOptions): ClientHttp2Stream {
    const stream = this.#session.request(fields, options);
    anchorToSession(stream);
    if (this.#streams++ === 0) this.#lease.markBusy();
    if (this.#unansweredSince === Infinity) this.#unansweredSince = performance.now();
    return stream;
  }

  noteAnswer(): void {
    this.#unansweredSince = Infinity;
  }

  /** Whether the upstream has promised that it did nothing with this stream, which has closed. */
  hasRefused({ rstCode, id = Infinity }: ClientHttp2Stream): boolean {
    // Node gives a GOAWAY's code to every open stream, also to those that the upstream has begun.
    const isOwnCode = rstCode !== this.#goAwayCode;
    return (isOwnCode && rstCode === constants.NGHTTP2_REFUSED_STREAM) || id > this.#lastAcceptedId;
  }

  release(wasReset: boolean): void {
    this.mayBeStale = true;
    if (wasReset && ++this.#resets === MAX_RESETS_PER_SESSION) this.retire();
    if (--this.#streams === 0) {
      this.markIdle();
      if (this.#isRetired) this.#close();
    }
    this.#owner.onRoom();
  }

  /** If it has no stream, the socket budget may close it to make room, and so does its own timer. */
  markIdle(): void {
    if (this.#streams > 0) return;
    this.#lease.markIdle();
    if (!this.#isRetired) this.#idleTimer.refresh();
  }

  /** Its open streams go on for as long as they like, and it closes after the last. */
  retire(): void {
    if (this.#isRetired) return;
    this.#isRetired = true;
    clearTimeout(this.#idleTimer);
    if (this.#streams === 0) this.#close();
    this.#owner.onRetired(this);
  }

  #close(): void {
    if (this.#socket.destroyed) return;
    outsideNghttp2(() => this.#session.destroy());
    // The upstream may not be reading.
    setTimeout(() => this.#socket.destroy(), LINGER_MS).unref();
  }
}

function noHttp2({ host, port }: Destination): FaultError {
  const advice = "gRPC and `http2: true` need it, so check the port and whether it wants TLS, or remove `http2`";
  const detail = `${host} did not answer in HTTP/2 on port ${port}, so nothing was sent; ${advice}`;
  return new FaultError({ code: "connect_failed", rule: NEEDS_HTTP2, detail });
}

function takesNoStreams({ host }: Destination): FaultError {
  const detail = `${host} takes no requests on a new HTTP/2 connection, so nothing was sent; try again`;
  return new FaultError({ code: "connect_failed", detail });
}
