import type { Socket } from "node:net";
import { reset } from "../../platform/sockets.ts";
import type { TlsIdentity } from "../../proto/config/settings.ts";
import { formatEndpoint } from "../../proto/http.ts";
import { SECOND } from "../../proto/units.ts";
import { type Fault, invalid } from "../http/fault.ts";
import { firstHeaderValue, headerValue } from "../http/headers.ts";
import type { Interception } from "../http/reply.ts";
import type { InterceptedTunnel } from "../http/request.ts";
import type { SocketLease } from "../limits/socket-budget.ts";
import { type Connection, type ConnectionOwner, IDLE_TIMEOUT_MS, ODD_EXPECTATION } from "./connection.ts";
import { type Carrier, type Ending, Http1Stream, type Output } from "./http1-stream.ts";
import type { Peer } from "./peer.ts";
import { beginsHttp2 } from "./preface.ts";
import { RequestBody } from "./request-body.ts";
import { malformed, type ParserEvents, type RequestHead, RequestParser } from "./request-parser.ts";
import { closeGently, type Sender, writeAll } from "./socket-writes.ts";

/** Past this many unanswered requests, the socket is not read. */
export const MAX_PIPELINED = 1024;
export const HEAD_TIMEOUT_MS = 30 * SECOND;

const NO_HOST = invalid("an HTTP/1.1 request needs a Host header; add one");
const UNREAD: RequestHead = { method: "", target: "", headers: [], isHttp10: false, keepAlive: false, upgrade: false };
const NO_BYTES: Buffer = Buffer.alloc(0);

/** One caller's socket. Its requests run side by side, and their replies are sent in order. */
export class Http1Connection implements ParserEvents, Carrier, Sender, Connection {
  slot = 0;
  isBatched = false;
  readonly peer: Peer;
  readonly #socket: Socket;
  readonly #lease: SocketLease;
  readonly #owner: ConnectionOwner;
  readonly #parser = new RequestParser(this);
  /** Those whose replies have not been sent whole, oldest first. */
  readonly #streams: Http1Stream[] = [];
  /** The one whose body is being read. */
  #reading: Http1Stream | undefined;
  /** One that asks for the socket, while earlier replies still need it. */
  #deferred: Http1Stream | undefined;
  #state: "open" | "read-last" | "closing" | "detached" = "open";
  /** Since the last reply was sent, or a head began to arrive. The sweep adds it up, so no request reads the clock. */
  #quietMs = 0;
  #awaitsHead = true;
  /** Its first bytes, until they show which HTTP it speaks. */
  #opening: Buffer | undefined = NO_BYTES;

  constructor(socket: Socket, lease: SocketLease, owner: ConnectionOwner, peer: Peer) {
    this.#socket = socket;
    this.#lease = lease;
    this.#owner = owner;
    this.peer = peer;
    lease.markIdle();
    socket.on("data", this.#onData).on("end", this.#onEnd).on("drain", this.#onRoom).on("close", this.#onClose);
    socket.on("error", () => socket.destroy());
  }

  get #isDraining(): boolean {
    return this.#owner.isDraining || this.peer.isDraining;
  }

  /** Nothing is owed to the caller. */
  get isIdle(): boolean {
    return this.#streams.length === 0 && this.#socket.writableLength === 0;
  }

  destroy(): void {
    this.#socket.destroy();
  }

  drain(): void {
    if (this.isIdle) this.destroy();
  }

  checkTimeouts(elapsedMs: number): void {
    if (this.#streams.length > 0) return;
    this.#quietMs += elapsedMs;
    const isSpent = this.peer.isDraining && this.isIdle && !this.#awaitsHead;
    if (isSpent || this.#quietMs > IDLE_TIMEOUT_MS) this.destroy();
    else if (this.#awaitsHead && this.#state === "open" && this.#quietMs > HEAD_TIMEOUT_MS)
      this.onMalformed(malformed(`its headers did not arrive within ${HEAD_TIMEOUT_MS / SECOND} s`));
  }

  onHead(head: RequestHead): void {
    const stream = new Http1Stream(this, this.#isDraining ? { ...head, keepAlive: false } : head);
    const { headers, method, isHttp10 } = head;
    const isChunked = firstHeaderValue(headers, "transfer-encoding") !== undefined;
    if (method !== "CONNECT" && (isChunked || Number(firstHeaderValue(headers, "content-length")) > 0))
      stream.body = new RequestBody(isChunked, this.#resumeReading);
    // Any other upgrade is served as a plain request: Java's client offers h2c on each, body and all.
    else if (head.upgrade && method === "GET")
      stream.wantsWebSocket = headerValue(headers, "upgrade")?.toLowerCase() === "websocket";
    const expectation = isHttp10 ? undefined : headerValue(headers, "expect")?.toLowerCase();
    stream.expectsContinue = expectation === "100-continue";

    this.#reading = stream;
    this.#awaitsHead = false;
    this.#lease.markBusy();
    const isFirst = this.#streams.push(stream) === 1;
    if (expectation !== undefined && !stream.expectsContinue) this.#owner.turnAway(stream, ODD_EXPECTATION);
    else if (!isHttp10 && !stream.asksForSocket && firstHeaderValue(headers, "host") === undefined)
      this.#owner.turnAway(stream, NO_HOST);
    else if (stream.asksForSocket && !isFirst) this.#deferred = stream;
    else this.#owner.onRequest(stream, this.peer);
  }

  onBody(chunk: Buffer): void {
    const body = this.#reading?.body;
    body?.push(chunk);
    if (body?.isFull) this.#socket.pause();
  }

  onRequestEnd(): boolean {
    const stream = this.#reading as Http1Stream;
    this.#reading = undefined;
    stream.body?.end();
    if (stream.isLast && this.#state === "open") this.#state = "read-last";
    const goesOn = this.#hasRoomForRequest;
    // After a last request the socket is still read, to learn if its caller leaves.
    const mustWait = stream.asksForSocket || (this.#state === "open" && !goesOn);
    if (mustWait) this.#socket.pause();
    else if (this.#socket.isPaused()) this.#socket.resume();
    return goesOn;
  }

  /** The earlier requests end too, since the bytes that broke this one may have been meant as part of them. */
  onMalformed(fault: Fault): void {
    if (this.#state === "closing") return;
    // An error written into the middle of a reply would corrupt it.
    if (this.#streams[0]?.hasBegunReply || this.#reading?.ending) {
      this.destroy();
      return;
    }
    this.#leaveAll();
    const stream = new Http1Stream(this, UNREAD);
    this.#streams.push(stream);
    this.#state = "read-last";
    this.#owner.turnAway(stream, fault);
  }

  closesAfter(stream: Http1Stream): boolean {
    return this.#isDraining && this.#streams.at(-1) === stream;
  }

  takesOutputOf(stream: Http1Stream): boolean {
    return this.#streams[0] === stream && !this.#socket.writableNeedDrain;
  }

  sendSoon(bytes: number): void {
    this.#owner.writes.add(this, bytes);
  }

  sendNow(): void {
    const socket = this.#socket;
    const streams = this.#streams;
    const first = streams[0];
    if (this.#state === "detached") {
      if (first?.ending === "reset") reset(socket);
      else if (first?.ending && !socket.destroyed) socket.destroySoon();
      return;
    }
    if (!first || socket.destroyed) return;
    // What a slow caller has not taken stays with its stream, which then asks its upstream to pause.
    if (socket.writableNeedDrain && !first.ending) return;

    const output: Output[] = first.takeOutput();
    let ending: Ending | undefined = first.ending;
    while (ending === "keep-alive") {
      streams.shift();
      if (streams[0]) for (const piece of streams[0].takeOutput()) output.push(piece);
      ending = streams[0]?.ending;
    }
    writeAll(socket, output);
    if (ending) this.#close(ending);
    else if (streams[0] !== first) this.#onTurnPassed();
    if (!socket.writableNeedDrain) streams[0]?.wake();
  }

  detach(): Socket {
    const socket = this.#socket;
    writeAll(socket, (this.#streams[0] as Http1Stream).takeOutput());
    this.#state = "detached";
    this.#owner.forget(this);
    return socket.off("data", this.#onData).off("end", this.#onEnd).off("drain", this.#onRoom);
  }

  intercept(tunnel: InterceptedTunnel, identity: TlsIdentity | undefined): Interception {
    const socket = this.detach();
    // The CONNECT learns how the handshake went from the result, and has no further hold on the socket.
    this.#streams.length = 0;
    return this.#owner.intercept(socket, this.#lease, tunnel, identity);
  }

  authorityFor(host: string | undefined): string {
    if (host !== undefined && /^[\w.:[\]-]+$/.test(host)) return host;
    return formatEndpoint({ host: this.#socket.localAddress ?? "", port: this.#socket.localPort ?? 0 });
  }

  get #hasRoomForRequest(): boolean {
    return this.#state === "open" && this.#streams.length < MAX_PIPELINED && !this.#socket.writableNeedDrain;
  }

  readonly #resumeReading = (): void => {
    if (!this.#socket.isPaused()) return;
    if (this.#reading ? !this.#reading.body?.isFull : this.#hasRoomForRequest) this.#socket.resume();
  };

  readonly #onData = (chunk: Buffer): void => {
    // A request that follows a reply's `Connection: close` could never be answered.
    if (this.#state !== "open" || (!this.#reading && this.#streams.at(-1)?.isLast)) return;
    const bytes = this.#opening ? this.#readOpening(this.#opening, chunk) : chunk;
    if (!bytes) return;
    const read = this.#parser.parse(bytes);
    if (this.#parser.isInHead && !this.#awaitsHead) [this.#awaitsHead, this.#quietMs] = [true, 0];
    if (read < bytes.length && this.#socket.isPaused()) this.#socket.unshift(bytes.subarray(read));
  };

  /** Gives the bytes so far, once they are known not to be HTTP/2. */
  #readOpening(earlier: Buffer, chunk: Buffer): Buffer | undefined {
    const bytes = earlier.length > 0 ? Buffer.concat([earlier, chunk]) : chunk;
    const isHttp2 = beginsHttp2(bytes);
    this.#opening = isHttp2 === undefined ? bytes : undefined;
    if (!isHttp2) return this.#opening ? undefined : bytes;
    const socket = this.#socket.pause();
    socket.off("data", this.#onData).off("end", this.#onEnd).off("drain", this.#onRoom).off("close", this.#onClose);
    socket.unshift(bytes);
    this.#parser.free();
    this.#owner.forget(this);
    this.#owner.serveHttp2(socket, this.#lease, this.peer);
    return undefined;
  }

  /** A tunnel's caller may finish sending at any time. Any other that does so has left. */
  readonly #onEnd = (): void => {
    if (this.#streams.at(-1)?.method === "CONNECT") return;
    this.sendNow();
    this.#close("close");
  };

  readonly #onRoom = (): void => {
    this.sendNow();
    this.#resumeReading();
  };

  readonly #onClose = (): void => {
    const socket = this.#socket;
    // When both directions of a tunnel have ended in order, its last bytes may still be on their way upstream.
    const endedInOrder = this.#state === "detached" && socket.readableEnded && socket.writableFinished;
    this.#state = "closing";
    if (!endedInOrder) this.#leaveAll();
    this.#parser.free();
    this.#lease.release();
    this.#owner.forget(this);
  };

  #onTurnPassed(): void {
    const next = this.#streams[0];
    if (!next) {
      this.#quietMs = 0;
      this.#markIdleWhenSent();
    } else if (next === this.#deferred) {
      this.#deferred = undefined;
      this.#owner.onRequest(next, this.peer);
    }
    this.#resumeReading();
  }

  #close(ending: Ending): void {
    if (this.#state === "closing") return;
    this.#state = "closing";
    this.#quietMs = 0;
    this.#leaveAll();
    this.#markIdleWhenSent();
    if (ending === "reset") reset(this.#socket);
    else closeGently(this.#socket);
  }

  /** An idle socket may be closed to make room, which would cut a reply that its caller is still taking. */
  #markIdleWhenSent(): void {
    const socket = this.#socket;
    if (socket.writableLength === 0 || !socket.writable) this.#lease.markIdle();
    else
      socket.write("", (error) => {
        if (error || this.#streams.length > 0) return;
        this.#quietMs = 0;
        this.#lease.markIdle();
      });
  }

  #leaveAll(): void {
    for (const stream of this.#streams.splice(0)) stream.leave();
  }
}
