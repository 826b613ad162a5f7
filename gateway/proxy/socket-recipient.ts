import { STATUS_CODES } from "node:http";
import type { Socket } from "node:net";
import { statusOf } from "../../proto/failure.ts";
import { REQUEST_ID_HEADER } from "../../proto/http.ts";
import type { Fault } from "../http/fault.ts";
import { pairsOf, type RawHeaders } from "../http/headers.ts";
import type { Recipient, ReplyHead } from "../http/reply.ts";
import { newRequestId } from "../http/request-id.ts";
import { closeGently, problemReply, reset } from "./http-recipient.ts";

const CRLF = "\r\n";

/** A caller whose socket Node's HTTP server has let go of: a CONNECT, a WebSocket, or a request that did not parse. */
export class SocketRecipient implements Recipient {
  readonly requestId = newRequestId();
  readonly socket: Socket;
  #chunked = false;
  #opened = false;

  constructor(socket: Socket) {
    this.socket = socket.on("error", () => {});
  }

  onLeave(leave: () => void): void {
    const { socket } = this;
    socket.on("close", () => {
      // When both directions have ended in order, the caller's last bytes may still be on their way upstream.
      if (!socket.readableEnded || !socket.writableFinished) leave();
    });
  }

  /** A tunnel's caller may finish sending at any time. A WebSocket's that does so before it opens has left. */
  closeOnEarlyEnd(): void {
    this.socket.once("end", () => this.#opened || this.socket.destroy());
  }

  /** After this, the socket carries the tunnel's own bytes. */
  open(status: number, statusText: string, headers: RawHeaders): void {
    this.#opened = true;
    this.#writeHead(status, statusText, [...headers, REQUEST_ID_HEADER, this.requestId]);
  }

  /** An upstream's plain reply to a request for a WebSocket. */
  head({ status, statusText, headers, length, hasBody }: ReplyHead): void {
    this.#chunked = hasBody && length === undefined;
    const framing =
      length === undefined ? (hasBody ? ["Transfer-Encoding", "chunked"] : []) : ["Content-Length", length];
    this.open(status, statusText, [...headers, ...framing, "Connection", "close"]);
  }

  write(chunk: Buffer): boolean {
    if (!this.#chunked) return this.socket.write(chunk);
    return this.socket.write(Buffer.concat([Buffer.from(chunk.length.toString(16) + CRLF), chunk, Buffer.from(CRLF)]));
  }

  onDrain(resume: () => void): void {
    this.socket.once("drain", resume);
  }

  end(): void {
    if (this.#chunked) this.socket.write(`0${CRLF}${CRLF}`);
    this.socket.destroySoon();
  }

  refuse(fault: Fault, status = statusOf(fault.code)): void {
    if (!this.socket.writable) {
      this.socket.destroy();
      return;
    }
    const [headers, body] = problemReply(fault, this.requestId, status);
    this.#writeHead(status, STATUS_CODES[status] ?? "", [...headers, "Connection", "close"]);
    this.socket.write(body);
    closeGently(this.socket);
  }

  cut(): void {
    reset(this.socket);
  }

  #writeHead(status: number, statusText: string, headers: RawHeaders): void {
    const lines = pairsOf(headers).map(([name, value]) => `${name}: ${value}`);
    this.socket.write([`HTTP/1.1 ${status} ${statusText}`, ...lines, CRLF].join(CRLF), "latin1");
  }
}
