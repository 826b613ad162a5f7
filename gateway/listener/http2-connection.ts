import {
  constants,
  type IncomingHttpHeaders,
  performServerHandshake,
  type ServerHttp2Session,
  type ServerHttp2Stream,
} from "node:http2";
import type { Socket } from "node:net";
import { SECOND } from "../../proto/units.ts";
import { headerValue, type RawHeaders } from "../http/headers.ts";
import {
  anchorToSession,
  LINGER_MS,
  outsideNghttp2,
  SESSION_OPTIONS,
  SESSION_WINDOW_BYTES,
  STREAM_WINDOW_BYTES,
  sessionOver,
} from "../http/http2-transport.ts";
import type { SocketLease } from "../limits/socket-budget.ts";
import { type Connection, type ConnectionOwner, IDLE_TIMEOUT_MS, ODD_EXPECTATION } from "./connection.ts";
import { readHead } from "./http2-request.ts";
import { type Http2Carrier, Http2Stream } from "./http2-stream.ts";
import type { Peer } from "./peer.ts";

/** Open at once, on one socket. A client keeps further ones waiting, or opens another socket. */
export const MAX_STREAMS = 500;
/**
 * After so many resets, the socket takes no new streams. nghttp2 would do the same at 1,000, but with an error, at which
 * honest clients give up the calls that they still have open.
 */
export const MAX_RESETS = 400;
/** Streams past `MAX_STREAMS` in a row, or malformed streams and frames in all. Then the socket is closed. */
export const MAX_VIOLATIONS = 100;
/** Anyone can have a request refused, and no other limit counts its stream. */
export const UNTAKEN_REFUSAL_MS = 5 * SECOND;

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

/** One caller's socket that speaks HTTP/2. nghttp2 reads and writes it. */
export class Http2Connection implements Connection, Http2Carrier {
  slot = 0;
  readonly peer: Peer;
  readonly #socket: Socket;
  readonly #lease: SocketLease;
  readonly #owner: ConnectionOwner;
  readonly #session: ServerHttp2Session;
  readonly #streams = new Map<ServerHttp2Stream, OpenStream>();
  #resets = 0;
  #lastServedId = 0;
  #hasSentGoAway = false;
  /** Since it last had a stream. */
  #quietMs = 0;
  #closer: NodeJS.Timeout | undefined;

  constructor(socket: Socket, lease: SocketLease, owner: ConnectionOwner, peer: Peer) {
    this.#socket = socket;
    this.#lease = lease;
    this.#owner = owner;
    this.peer = peer;
    // The kernel may still hold megabytes for a slow caller, whose next frame would reset a closed socket and lose them.
    // One that floods is not waited for.
    const waitsForPeer = (): boolean => this.#hasSentGoAway && this.#resets < MAX_RESETS;
    this.#session = sessionOver(socket, (transport) => performServerHandshake(transport, OPTIONS), waitsForPeer);
    this.#session.on("stream", this.#onStream);
    // Node calls this at a caller's GOAWAY. Its own would reset each later stream from inside nghttp2.
    this.#session.close = () => outsideNghttp2(() => this.#goAway());
    this.#session.setLocalWindowSize(SESSION_WINDOW_BYTES);
    socket.on("close", () => {
      lease.release();
      owner.forget(this);
    });
  }

  destroy(): void {
    this.#socket.destroy();
  }

  drain(): void {
    this.#closeAnswered(0);
    this.#goAway();
    if (this.#socket.writableEnded) this.#closer ??= setTimeout(() => this.destroy(), LINGER_MS).unref();
  }

  checkTimeouts(elapsedMs: number): void {
    if (this.#streams.size > 0) this.#closeAnswered(elapsedMs);
    else this.#quietMs += elapsedMs;
    // A session that has ended keeps its socket for as long as its caller does not take the last bytes.
    if (this.#session.destroyed && this.#quietMs > IDLE_TIMEOUT_MS) this.destroy();
    else if (this.#quietMs > IDLE_TIMEOUT_MS || this.peer.isDraining) this.#goAway();
  }

  onReset(): void {
    if (++this.#resets === MAX_RESETS) this.#goAway();
  }

  readonly #onStream = (stream: ServerHttp2Stream, fields: IncomingHttpHeaders, _: number, raw?: RawHeaders): void => {
    anchorToSession(stream);
    // nghttp2 refuses it as the GOAWAY leaves.
    if (this.#hasSentGoAway) return;
    this.#lastServedId = stream.id ?? this.#lastServedId;
    const { client, tunnel } = this.peer;
    const head = readHead(fields, raw as RawHeaders, tunnel !== undefined);
    const request = new Http2Stream(this, stream, head);
    request.mayBeForProxy = fields[":scheme"] === "http" && client.scheme === "https" && !tunnel;
    if (!stream.destroyed) this.#keep(stream, request);
    if (this.#owner.isDraining || this.peer.isDraining) this.#goAway();

    const expectation = headerValue(head.headers, "expect")?.toLowerCase() ?? "100-continue";
    const fault = head.fault ?? (expectation === "100-continue" ? undefined : ODD_EXPECTATION);
    if (fault) this.#owner.turnAway(request, fault);
    else this.#owner.onRequest(request, this.peer);
  };

  #keep(stream: ServerHttp2Stream, request: Http2Stream): void {
    this.#streams.set(stream, { request, lingeredMs: 0 });
    this.#quietMs = 0;
    this.#lease.markBusy();
    stream.on("close", () => {
      this.#streams.delete(stream);
      if (this.#streams.size > 0) return;
      this.#lease.markIdle();
      if (this.#hasSentGoAway) this.#endSession();
    });
  }

  /** The open streams finish, and the caller learns which others it may send again elsewhere. */
  #goAway(): void {
    if (this.#hasSentGoAway || this.#session.destroyed) return;
    this.#hasSentGoAway = true;
    this.#session.goaway(constants.NGHTTP2_NO_ERROR, this.#lastServedId);
    if (this.#streams.size === 0) this.#endSession();
  }

  #endSession(): void {
    outsideNghttp2(() => this.#session.destroy());
  }

  /** A stream stays open after its reply if its caller goes on sending, or does not take the last of it. */
  #closeAnswered(elapsedMs: number): void {
    for (const [stream, open] of this.#streams) {
      if (!open.request.hasEnded) continue;
      open.lingeredMs += elapsedMs;
      const maxMs = open.request.wasRefused ? UNTAKEN_REFUSAL_MS : IDLE_TIMEOUT_MS;
      if (stream.state.localClose) stream.close();
      else if (open.lingeredMs > maxMs) stream.destroy(new Error("its caller did not take the reply"));
    }
  }
}
