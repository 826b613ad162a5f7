import type { Socket } from "node:net";
import type { ClientCertificate } from "../../access/workloads/certificate.ts";
import type { TlsIdentity } from "../../proto/config/settings.ts";
import { REQUEST_ID_HEADER } from "../../proto/http.ts";
import { KiB, SECOND } from "../../proto/units.ts";
import type { Fault } from "../http/fault.ts";
import { firstHeaderValue, type RawHeaders } from "../http/headers.ts";
import { problemReply } from "../http/problem.ts";
import type { CallerDownstream, Interception, ReplyHead } from "../http/reply.ts";
import type { Body, CallerRequest, InterceptedTunnel } from "../http/request.ts";
import { newRequestId } from "../http/request-id.ts";
import type { Peer } from "./peer.ts";
import type { RequestBody } from "./request-body.ts";
import type { RequestHead } from "./request-parser.ts";

const MAX_UNSENT_BYTES = 64 * KiB;
const CRLF = "\r\n";

/** Text has one character for each byte. */
export type Output = string | Buffer;

/** What becomes of the socket after a reply. Only a reset tells some callers that a reply is not whole. */
export type Ending = "keep-alive" | "close" | "reset";

/** What a stream needs of the connection that carries it. */
export interface Carrier {
  readonly peer: Peer;
  /** Whether the connection is draining, and no request follows this one. */
  closesAfter(stream: Http1Stream): boolean;
  /** Whether this stream's turn has come, and the socket has room. */
  takesOutputOf(stream: Http1Stream): boolean;
  sendSoon(bytes: number): void;
  sendNow(): void;
  /** Sends what is due, and gives up the socket. */
  detach(): Socket;
  /** Sends what is due, and has the listener serve the requests that follow in the tunnel. */
  intercept(tunnel: InterceptedTunnel, identity: TlsIdentity | undefined): Interception;
  authorityFor(host: string | undefined): string;
}

let date = { line: "", until: 0 };

function dateLine(): string {
  const now = Date.now();
  if (now >= date.until || now < date.until - SECOND)
    date = { line: `Date: ${new Date(now).toUTCString()}${CRLF}`, until: now - (now % SECOND) + SECOND };
  return date.line;
}

function linesOf(headers: RawHeaders): string {
  let lines = "";
  for (let at = 0; at < headers.length; at += 2) lines += `${headers[at]}: ${headers[at + 1]}${CRLF}`;
  return lines;
}

/** One request on an HTTP/1.1 connection, and its reply, which waits here until the earlier ones have been sent. */
export class Http1Stream implements CallerRequest, CallerDownstream {
  readonly id = newRequestId();
  readonly arrivedAt = performance.now();
  readonly method: string;
  readonly target: string;
  readonly headers: RawHeaders;
  wantsWebSocket = false;
  expectsContinue = false;
  body: RequestBody | undefined;
  hasLeft = false;
  hasBegunReply = false;
  /** Set once the reply has all its output. */
  ending: Ending | undefined;
  readonly #carrier: Carrier;
  readonly #isHttp10: boolean;
  #keepAlive: boolean;
  #framing: "length" | "chunks" | "close" | "none" = "none";
  #bytesDue = 0;
  readonly #output: Output[] = [];
  #unsentBytes = 0;
  #request: { abandon(): void } | undefined;
  #resume: (() => void) | undefined;

  constructor(carrier: Carrier, { method, target, headers, isHttp10, keepAlive }: RequestHead) {
    this.#carrier = carrier;
    this.method = method;
    this.target = target;
    this.headers = headers;
    this.#isHttp10 = isHttp10;
    this.#keepAlive = keepAlive;
  }

  get client(): string | undefined {
    return this.#carrier.peer.clientOf(this.headers).address;
  }

  get certificate(): ClientCertificate | undefined {
    return this.#carrier.peer.certificateFor(this.headers);
  }

  get tunnel(): InterceptedTunnel | undefined {
    return this.#carrier.peer.tunnel;
  }

  /** If it is accepted, the socket carries its own bytes from then on. */
  get asksForSocket(): boolean {
    return this.wantsWebSocket || this.method === "CONNECT";
  }

  get isLast(): boolean {
    return !this.#keepAlive || this.asksForSocket;
  }

  origin(): string {
    const { scheme } = this.#carrier.peer.clientOf(this.headers);
    return `${scheme}://${this.#carrier.authorityFor(firstHeaderValue(this.headers, "host"))}`;
  }

  takeBody(): Body {
    if (this.expectsContinue) this.#put(`HTTP/1.1 100 Continue${CRLF}${CRLF}`);
    this.expectsContinue = false;
    return this.body?.take() ?? null;
  }

  onLeave(request: { abandon(): void }): void {
    this.#request = request;
  }

  head({ status, statusText, headers, length, hasBody }: ReplyHead): void {
    if (!hasBody || this.method === "HEAD") this.#framing = "none";
    else if (length !== undefined) [this.#framing, this.#bytesDue] = ["length", Number(length)];
    else this.#framing = this.#isHttp10 ? "close" : "chunks";
    // A caller that got no 100 Continue may or may not send its body, so what follows could be either.
    if (this.isLast || this.expectsContinue || this.#framing === "close" || this.#carrier.closesAfter(this))
      this.#keepAlive = false;

    let own = firstHeaderValue(headers, "date") === undefined ? dateLine() : "";
    if (length !== undefined) own += `Content-Length: ${length}${CRLF}`;
    else if (this.#framing === "chunks") own += `Transfer-Encoding: chunked${CRLF}`;
    own += this.#keepAlive ? `Connection: keep-alive${CRLF}` : `Connection: close${CRLF}`;
    this.#putHead(status, statusText, headers, own);
  }

  write(chunk: Buffer): boolean {
    if (this.#framing === "none" || chunk.length === 0) return true;
    this.#bytesDue -= chunk.length;
    if (this.#framing === "chunks") this.#output.push(chunk.length.toString(16) + CRLF, chunk, CRLF);
    else this.#output.push(chunk);
    this.#unsentBytes += chunk.length;
    this.#carrier.sendSoon(chunk.length);
    return this.#unsentBytes < MAX_UNSENT_BYTES || this.#carrier.takesOutputOf(this);
  }

  onDrain(resume: () => void): void {
    this.#resume = resume;
  }

  end(trailers: RawHeaders): void {
    if (this.#framing === "chunks") this.#output.push(`0${CRLF}${linesOf(trailers)}${CRLF}`);
    // After a body of the wrong length, the caller would misread the next reply.
    const isFramed = this.#framing !== "length" || this.#bytesDue === 0;
    this.#finish(this.#keepAlive && isFramed ? "keep-alive" : "close");
  }

  refuse(fault: Fault): void {
    if (this.hasLeft) return;
    const { head, body } = problemReply(fault, this);
    this.head(head);
    this.write(body);
    this.end([]);
  }

  cut(fault: Fault): void {
    // What did arrive is still delivered, when the missing end will show that there was more.
    const endIsMarked = this.#framing === "length" || this.#framing === "chunks";
    this.#finish(endIsMarked && fault.code === "upstream_failed" ? "close" : "reset");
    this.#carrier.sendNow();
  }

  upgrade(status: number, statusText: string, headers: RawHeaders): Socket {
    this.#putHead(status, statusText, headers, "");
    return this.#carrier.detach();
  }

  intercept(tunnel: InterceptedTunnel, identity: TlsIdentity | undefined): Interception {
    this.#putHead(200, "Connection Established", [], "");
    return this.#carrier.intercept(tunnel, identity);
  }

  /** For the connection: the caller has gone. */
  leave(): void {
    if (this.ending) return;
    this.hasLeft = true;
    this.#request?.abandon();
    this.body?.discard();
  }

  /** For the connection: takes what is ready to be sent. */
  takeOutput(): Output[] {
    this.#unsentBytes = 0;
    // An array that has waited is in V8's old generation. Dropped full, it would keep its chunks until a full collection.
    return this.#output.splice(0);
  }

  /** For the connection: there is room for more of the reply. */
  wake(): void {
    const resume = this.#resume;
    this.#resume = undefined;
    resume?.();
  }

  #putHead(status: number, statusText: string, headers: RawHeaders, own: string): void {
    this.hasBegunReply = true;
    this.#put(
      `HTTP/1.1 ${status} ${statusText}${CRLF}${linesOf(headers)}${REQUEST_ID_HEADER}: ${this.id}${CRLF}${own}${CRLF}`,
    );
  }

  #put(text: string): void {
    this.#output.push(text);
    this.#carrier.sendSoon(0);
  }

  #finish(ending: Ending): void {
    this.ending = ending;
    this.body?.discard();
    this.#carrier.sendSoon(0);
  }
}
