import { constants, type ServerHttp2Stream, sensitiveHeaders } from "node:http2";
import type { Duplex } from "node:stream";
import type { ClientCertificate } from "../../access/workloads/certificate.ts";
import { REQUEST_ID_HEADER } from "../../proto/http.ts";
import type { Fault } from "../http/fault.ts";
import { grpcTrailersOf, hasGrpcType, isGrpcCall } from "../http/grpc.ts";
import { firstHeaderValue, headerValue, type RawHeaders } from "../http/headers.ts";
import { http2FieldsOf } from "../http/http2-fields.ts";
import { outsideNghttp2 } from "../http/http2-transport.ts";
import { grpcProblemHead, problemReply } from "../http/problem.ts";
import type { CallerDownstream, ReplyHead } from "../http/reply.ts";
import type { Body, CallerRequest, InterceptedTunnel } from "../http/request.ts";
import { newRequestId } from "../http/request-id.ts";
import { NO_PROXY_TOKEN } from "../pipeline/authenticate.ts";
import type { Http2Head } from "./http2-request.ts";
import type { Peer } from "./peer.ts";
import { RequestBody } from "./request-body.ts";

const CUT = new Error("the reply was cut");
const VERSION_NOT_SUPPORTED = 505;
const MAX_STATUS = 599;

/** What a stream needs of the connection that carries it. */
export interface Http2Carrier {
  readonly peer: Peer;
  /** The stream was reset before its reply was whole. */
  onReset(): void;
}

/** One request on an HTTP/2 connection, and its reply. */
export class Http2Stream implements CallerRequest, CallerDownstream {
  readonly id = newRequestId();
  readonly arrivedAt = performance.now();
  readonly method: string;
  readonly target: string;
  readonly headers: RawHeaders;
  readonly neverIndexed: readonly string[];
  hasLeft = false;
  /** The reply has all its output, though the caller may not have taken it yet. */
  hasEnded = false;
  wasRefused = false;
  /** It asks for an `http://` URL over TLS, as a browser asks its proxy before it has been challenged. */
  mayBeForProxy = false;
  readonly #carrier: Http2Carrier;
  readonly #stream: ServerHttp2Stream;
  readonly #body: RequestBody | undefined;
  #repliesInGrpc = false;
  #trailers: RawHeaders = [];
  #request: { abandon(): void } | undefined;

  constructor(carrier: Http2Carrier, stream: ServerHttp2Stream, { method, target, headers, neverIndexed }: Http2Head) {
    this.#carrier = carrier;
    this.#stream = stream;
    this.method = method;
    this.target = target;
    this.headers = headers;
    this.neverIndexed = neverIndexed;
    stream.on("aborted", this.#leave).on("close", this.#onClose);
    if (stream.closed) this.#leave();
    else if (method !== "CONNECT" && !stream.endAfterHeaders) this.#body = this.#readBody();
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

  origin(): string {
    return `${this.#carrier.peer.clientOf(this.headers).scheme}://${firstHeaderValue(this.headers, "host")}`;
  }

  takeBody(): Body {
    if (this.#body && !this.#stream.closed && headerValue(this.headers, "expect") !== undefined)
      this.#stream.additionalHeaders({ ":status": 100 });
    return this.#body?.take() ?? null;
  }

  onLeave(request: { abandon(): void }): void {
    this.#request = request;
  }

  head({ status, headers, length, hasBody, neverIndexed = [] }: ReplyHead): void {
    const stream = this.#stream;
    if (stream.closed || stream.headersSent) return;
    if (status > MAX_STATUS) throw new Error(`its status is ${status}, which HTTP/2 cannot carry`);
    this.#repliesInGrpc = status === 200 && hasGrpcType(headers);
    const fields = http2FieldsOf(headers);
    fields[":status"] = String(status);
    fields[REQUEST_ID_HEADER] = this.id;
    const isEmpty = !hasBody || length === "0" || status === 205 || this.method === "HEAD";
    const statedLength = this.#repliesInGrpc || status === 204 || status === 205 ? undefined : length;
    if (statedLength !== undefined) fields["content-length"] = statedLength;
    const waitForTrailers = !isEmpty && statedLength === undefined;
    if (waitForTrailers) stream.on("wantTrailers", () => stream.sendTrailers(http2FieldsOf(this.#trailers)));
    stream.respond(Object.assign(fields, { [sensitiveHeaders]: neverIndexed }), {
      endStream: isEmpty,
      waitForTrailers,
    });
  }

  write(chunk: Buffer): boolean {
    return !this.#stream.writable || chunk.length === 0 || this.#stream.write(chunk);
  }

  onDrain(resume: () => void): void {
    this.#stream.once("drain", resume);
  }

  end(trailers: RawHeaders): void {
    this.#trailers = trailers;
    this.#finish();
    if (this.#stream.writable) this.#stream.end();
  }

  refuse(fault: Fault): void {
    if (this.hasLeft) return;
    this.wasRefused = true;
    if (fault.status === VERSION_NOT_SUPPORTED) {
      // A browser then asks again in HTTP/1.1.
      this.#finish();
      outsideNghttp2(() => this.#stream.close(constants.NGHTTP2_HTTP_1_1_REQUIRED));
      return;
    }
    if (isGrpcCall(this)) this.head(grpcProblemHead(fault));
    else {
      const isChallenge = this.mayBeForProxy && fault.code === "unauthenticated";
      const { head, body } = problemReply(isChallenge ? NO_PROXY_TOKEN : fault, this);
      this.head(head);
      this.write(body);
    }
    this.end([]);
  }

  cut(fault: Fault): void {
    if (this.#repliesInGrpc) this.end(grpcTrailersOf(fault));
    else {
      this.#finish();
      // `close` would first end the stream in order, and the reply would look whole.
      outsideNghttp2(() => this.#stream.destroy(CUT));
    }
  }

  /** Only a CONNECT comes here. The gateway does not offer WebSockets over HTTP/2, so clients open them by HTTP/1.1. */
  upgrade(status: number): Duplex {
    if (!this.#stream.closed) this.#stream.respond({ ":status": status, [REQUEST_ID_HEADER]: this.id });
    return this.#stream;
  }

  #readBody(): RequestBody {
    const stream = this.#stream;
    const body = new RequestBody(false, () => stream.resume());
    stream.on("data", (chunk: Buffer) => {
      body.push(chunk);
      if (body.isFull) stream.pause();
    });
    // Node also ends a stream that was reset, and that body is not whole.
    stream.on("end", () => stream.closed || body.end());
    return body;
  }

  readonly #onClose = (): void => {
    const stream = this.#stream;
    // When both directions of a tunnel have ended in order, its last bytes may still be on their way upstream.
    const endedInOrder = this.method === "CONNECT" && stream.rstCode === constants.NGHTTP2_NO_ERROR;
    if (!endedInOrder) this.#leave();
  };

  readonly #leave = (): void => {
    if (this.hasEnded) return;
    this.hasLeft = true;
    this.#finish();
    this.#request?.abandon();
    // Node keeps a stream that was reset with no error until it has been read.
    this.#stream.resume();
    this.#carrier.onReset();
  };

  #finish(): void {
    this.hasEnded = true;
    this.#body?.discard();
  }
}
