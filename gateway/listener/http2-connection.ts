import {
  type IncomingHttpHeaders,
  performServerHandshake,
  type ServerHttp2Session,
  type ServerHttp2Stream,
} from "node:http2";
import type { Socket } from "node:net";
import { headerValue, type RawHeaders } from "../http/headers.ts";
import { SESSION_OPTIONS, SESSION_WINDOW_BYTES, STREAM_WINDOW_BYTES } from "../http/http2-options.ts";
import type { InterceptedTunnel } from "../http/request.ts";
import type { SocketLease } from "../limits/socket-budget.ts";
import { type Connection, type ConnectionOwner, IDLE_TIMEOUT_MS, ODD_EXPECTATION } from "./connection.ts";
import { readHead } from "./http2-request.ts";
import { type Http2Carrier, Http2Stream } from "./http2-stream.ts";

/** Open at once, on one socket. A client keeps further ones waiting, or opens another socket. */
export const MAX_STREAMS = 500;
/**
 * After so many resets, the socket takes no new streams. nghttp2 would do the same at 1,000, but with an error, at which
 * honest clients give up the calls that they still have open.
 */
export const MAX_RESETS = 400;
/** Streams past `MAX_STREAMS` in a row, or malformed streams and frames in all. Then the socket is closed. */
export const MAX_VIOLATIONS = 100;

const OPTIONS = {
  ...SESSION_OPTIONS,
  maxSessionRejectedStreams: MAX_VIOLATIONS,
  maxSessionInvalidFrames: MAX_VIOLATIONS,
  settings: { maxConcurrentStreams: MAX_STREAMS, initialWindowSize: STREAM_WINDOW_BYTES },
};

interface OpenStream {
  readonly request: Http2Stream;
  /** Since its reply ended. */
  lingeredMs: number;
}

function ignore(): void {}

/** One caller's socket that speaks HTTP/2. nghttp2 reads and writes it. */
export class Http2Connection implements Connection, Http2Carrier {
  slot = 0;
  readonly client: string | undefined;
  readonly tunnel: InterceptedTunnel | undefined;
  readonly scheme: "http" | "https";
  readonly #socket: Socket;
  readonly #lease: SocketLease;
  readonly #owner: ConnectionOwner;
  readonly #session: ServerHttp2Session;
  readonly #streams = new Map<ServerHttp2Stream, OpenStream>();
  #resets = 0;
  /** Since it last had a stream. */
  #quietMs = 0;

  constructor(socket: Socket, lease: SocketLease, owner: ConnectionOwner, tunnel: InterceptedTunnel | undefined) {
    this.#socket = socket;
    this.#lease = lease;
    this.#owner = owner;
    this.client = socket.remoteAddress;
    this.tunnel = tunnel;
    this.scheme = "encrypted" in socket ? "https" : "http";
    this.#session = performServerHandshake(socket, OPTIONS).on("stream", this.#onStream).on("error", ignore);
    this.#session.setLocalWindowSize(SESSION_WINDOW_BYTES);
    socket.on("end", () => socket.destroy());
    socket.on("close", () => {
      lease.release();
      owner.forget(this);
    });
  }

  destroy(): void {
    this.#socket.destroy();
  }

  /** GOAWAY lets the open streams finish, and tells the caller which ones it may send again elsewhere. */
  drain(): void {
    this.#closeAnswered(0);
    if (this.#session.destroyed) this.destroy();
    else this.#session.close();
  }

  checkTimeouts(elapsedMs: number): void {
    if (this.#streams.size > 0) this.#closeAnswered(elapsedMs);
    else this.#quietMs += elapsedMs;
    // A caller that has been sent GOAWAY has had time to read it, and should have closed the socket.
    const isSpent = this.#session.destroyed || this.#session.closed;
    if (isSpent && this.#quietMs > elapsedMs) this.destroy();
    else if (this.#quietMs > IDLE_TIMEOUT_MS || this.tunnel?.isDraining) this.#session.close();
  }

  onReset(): void {
    if (++this.#resets === MAX_RESETS) this.#session.close();
  }

  readonly #onStream = (stream: ServerHttp2Stream, fields: IncomingHttpHeaders, _: number, raw?: RawHeaders): void => {
    stream.on("error", ignore);
    const head = readHead(fields, raw as RawHeaders, this.tunnel !== undefined);
    const request = new Http2Stream(this, stream, head);
    request.mayBeForProxy = fields[":scheme"] === "http" && this.scheme === "https" && !this.tunnel;
    if (!stream.destroyed) this.#keep(stream, request);
    if (this.#owner.isDraining || this.tunnel?.isDraining) this.#session.close();

    const expectation = headerValue(head.headers, "expect")?.toLowerCase() ?? "100-continue";
    const fault = head.fault ?? (expectation === "100-continue" ? undefined : ODD_EXPECTATION);
    if (fault) this.#owner.turnAway(request, fault);
    else this.#owner.onRequest(request);
  };

  #keep(stream: ServerHttp2Stream, request: Http2Stream): void {
    this.#streams.set(stream, { request, lingeredMs: 0 });
    this.#quietMs = 0;
    this.#lease.markBusy();
    stream.on("close", () => {
      this.#streams.delete(stream);
      if (this.#streams.size === 0) this.#lease.markIdle();
    });
  }

  /** A stream stays open after its reply if its caller goes on sending, or does not take the last of it. */
  #closeAnswered(elapsedMs: number): void {
    for (const [stream, open] of this.#streams) {
      if (!open.request.hasEnded) continue;
      open.lingeredMs += elapsedMs;
      if (stream.state.localClose) stream.close();
      else if (open.lingeredMs > IDLE_TIMEOUT_MS) stream.destroy(new Error("its caller did not take the reply"));
    }
  }
}
