import { STATUS_CODES, validateHeaderName, validateHeaderValue } from "node:http";
import { type ClientHttp2Stream, constants, type OutgoingHttpHeaders, sensitiveHeaders } from "node:http2";
import type { Node } from "yallist";
import { messageOf } from "../../proto/failure.ts";
import { FaultError, faultOf, invalid } from "../http/fault.ts";
import { DEADLINE_PASSED, formatGrpcTimeout, grpcStatusOfReset, hasGrpcType } from "../http/grpc.ts";
import { firstHeaderValue, type RawHeaders } from "../http/headers.ts";
import { http2FieldsOf, neverIndexedIn, withoutPseudoHeaders } from "../http/http2-fields.ts";
import { outsideNghttp2 } from "../http/http2-transport.ts";
import type { ReplyHead, ReplySink } from "../http/reply.ts";
import { isStream } from "../http/request.ts";
import type { Http2Pools, SessionWaiter } from "./http2-pool.ts";
import type { Http2Session } from "./http2-session.ts";
import { Http2Upload } from "./http2-upload.ts";
import { replyHeadOf } from "./reply-head.ts";
import { noteSpent } from "./spent-bytes.ts";
import { DIAL_GRACE_MS, IDEMPOTENT_METHODS, type TransferObserver, type UpstreamRequest } from "./transfer.ts";
import { watchUpload } from "./upload.ts";

/** Streams that an upstream may refuse, untouched, before their request fails. */
export const MAX_REFUSALS = 5;

export interface Http2Request extends UpstreamRequest {
  readonly isGrpc: boolean;
  /** A gRPC call's, by `performance.now()`. */
  readonly deadline: number | undefined;
  /** Callers share a session's table of headers, where the size of a guess would tell if it was right. These stay out of it. */
  readonly secretHeaders: readonly string[];
}

/** Sends one request on a stream of a pooled HTTP/2 session, and passes on its reply. */
export class Http2Transfer implements SessionWaiter {
  connectBy = 0;
  readonly #pools: Http2Pools;
  readonly #request: Http2Request;
  readonly #observer: TransferObserver;
  #waiting: Node<SessionWaiter> | undefined;
  #open: { readonly session: Http2Session; readonly stream: ClientHttp2Stream } | undefined;
  #upload: Http2Upload | undefined;
  #sink: ReplySink | undefined;
  #trailers: RawHeaders = [];
  #hasWholeReply = false;
  #refusals = 0;
  #mayResend = false;
  #hasResent = false;

  constructor(pools: Http2Pools, request: Http2Request, observer: TransferObserver) {
    this.#pools = pools;
    this.#request = request;
    this.#observer = observer;
  }

  start(): void {
    const { destination, timeouts } = this.#request;
    this.connectBy = performance.now() + timeouts.connectMs;
    this.#observer.watchdog.expect("socket", timeouts.connectMs, DIAL_GRACE_MS);
    this.#waiting = this.#pools.wait(destination, this);
  }

  /** A reset tells the upstream that nobody waits, and costs no socket. */
  cancel(): void {
    this.#waiting?.list?.removeNode(this.#waiting);
    this.#release(true);
  }

  onSession(session: Http2Session): void {
    const { body, method } = this.#request;
    try {
      // Node ends a stream in order before it resets it. Waiting for trailers keeps a cut body from looking whole.
      const stream = session.request(this.#fields(), { endStream: body === null, waitForTrailers: isStream(body) });
      this.#open = { session, stream };
      this.#mayResend =
        session.mayBeStale && !this.#request.isSentOnce && IDEMPOTENT_METHODS.has(method) && !this.#hasResent;
      this.#observer.onSending(session.address);
      this.#listenTo(stream);
      this.#sendBody(stream);
    } catch (error) {
      this.#fail(error);
    }
  }

  onDialFailed(error: unknown): void {
    this.#fail(error);
  }

  #fields(): OutgoingHttpHeaders {
    const { destination, method, target, headers, body, isGrpc, deadline, secretHeaders } = this.#request;
    checkHead(this.#request);
    const fields: OutgoingHttpHeaders = http2FieldsOf(headers);
    fields[":method"] = method;
    fields[":authority"] = destination.origin.slice(destination.origin.indexOf("//") + 2);
    fields[":path"] = target;
    if (isGrpc) fields.te = "trailers";
    else
      fields["content-length"] = isStream(body) ? firstHeaderValue(headers, "content-length") : lengthOf(method, body);
    if (deadline !== undefined) fields["grpc-timeout"] = formatGrpcTimeout(deadline - performance.now());
    return Object.assign(fields, { [sensitiveHeaders]: secretHeaders });
  }

  #sendBody(stream: ClientHttp2Stream): void {
    const { body, timeouts } = this.#request;
    const observer = this.#observer;
    if (!isStream(body)) {
      if (body) stream.end(body);
      observer.onBodySent(body?.length ?? 0);
      observer.watchdog.expect("reply", timeouts.headersMs);
      return;
    }
    if (!this.#upload) {
      watchUpload(body, timeouts, observer, () => this.#sink !== undefined);
      this.#upload = new Http2Upload(body);
    } else if (body.readableEnded) observer.watchdog.expect("reply", timeouts.headersMs);
    else observer.watchdog.expect("traffic", timeouts.idleMs);
    observer.onBodySent(this.#upload.sendOn(stream));
  }

  #listenTo(stream: ClientHttp2Stream): void {
    const whileOpen =
      <Args extends unknown[]>(listener: (...args: Args) => void) =>
      (...args: Args): void => {
        try {
          if (this.#open?.stream === stream) listener(...args);
        } catch (error) {
          this.#fail(error);
        }
      };
    const onOver = whileOpen(() => this.#onOver());
    const onData = whileOpen((chunk: Buffer) => this.#onData(stream, chunk));
    const onHead = whileOpen((fields: { ":status"?: number }, flags: number, received?: RawHeaders) => {
      stream.on("data", onData);
      const head = this.#headOf(fields[":status"] as number, flags, withoutPseudoHeaders(received as RawHeaders));
      this.#onHead({ ...head, neverIndexed: neverIndexedIn(fields) });
    });
    stream.on("response", onHead);
    stream.on("trailers", (_fields, _flags, received?: RawHeaders) => (this.#trailers = received as RawHeaders));
    stream.on("end", onOver).on("close", onOver);
    onEndOfStream(stream, () => {
      this.#hasWholeReply = true;
      // The rest is in memory already, and Node would drop it if the upstream now closed the socket.
      stream.resume();
    });
  }

  #headOf(status: number, flags: number, received: RawHeaders): ReplyHead {
    const head = replyHeadOf(this.#request.method, status, STATUS_CODES[status] ?? "", received);
    if (!head.hasBody) return head;
    if (flags & constants.NGHTTP2_FLAG_END_STREAM) return { ...head, length: "0" };
    // A reply that states its length can be given no trailers.
    const expectsTrailers = hasGrpcType(received) || firstHeaderValue(received, "trailer") !== undefined;
    return expectsTrailers ? { ...head, length: undefined } : head;
  }

  #onHead(head: ReplyHead): void {
    this.#open?.session.noteAnswer();
    this.#upload?.keepNothing();
    this.#sink = this.#observer.sinkFor(head);
    this.#observer.watchdog.expect("traffic", this.#request.timeouts.idleMs);
    this.#sink.head(head);
  }

  #onData(stream: ClientHttp2Stream, chunk: Buffer): void {
    const sink = this.#sink as ReplySink;
    this.#open?.session.noteAnswer();
    this.#observer.watchdog.progress();
    noteSpent(chunk.length);
    if (sink.write(chunk) || this.#hasWholeReply) return;
    stream.pause();
    sink.onDrain(() => stream.resume());
  }

  #onOver(): void {
    if (!this.#open) return;
    const { session, stream } = this.#open;
    if (this.#hasWholeReply && this.#sink && stream.readableLength === 0) {
      // The upstream may answer before it has the whole request.
      this.#release(isStream(this.#request.body) ? stream.sentTrailers === undefined : !stream.writableFinished);
      this.#sink.end(this.#trailers);
      return;
    }
    const wasRefused = session.hasRefused(stream);
    const wasLost = session.isLost;
    this.#release(false);
    const canStartOver = !this.#sink && this.#upload?.canStartOver !== false;
    if (canStartOver && (wasRefused ? ++this.#refusals < MAX_REFUSALS : wasLost && this.#mayResend)) {
      this.#hasResent ||= !wasRefused;
      this.#hasWholeReply = false;
      this.start();
    } else if (wasRefused && !this.#sink) {
      const detail = `${this.#request.destination.host} refused the request's stream, and did not act on it; try again`;
      this.#observer.fail({ code: "upstream_failed", detail });
    } else if (wasLost) this.#fail(new Error("it closed the connection"));
    else this.#onReset(stream.rstCode);
  }

  #onReset(code: number): void {
    const { destination, deadline = Infinity } = this.#request;
    const fault = faultOf(new Error(`it reset the stream with code ${code}`), destination.host);
    // A gRPC server resets a call at its deadline, and a busy gateway may read that before its own timer fires.
    const isLate = performance.now() >= deadline;
    this.#observer.fail(isLate ? DEADLINE_PASSED : { ...fault, grpcStatus: grpcStatusOfReset(code) });
  }

  #release(resets: boolean): void {
    if (!this.#open) return;
    const { session, stream } = this.#open;
    const isReset = resets && !stream.closed;
    this.#open = undefined;
    this.#upload?.pause();
    if (isReset) outsideNghttp2(() => stream.close(constants.NGHTTP2_CANCEL));
    // Node keeps a stream until it has been read.
    stream.resume();
    session.release(isReset);
  }

  #fail(error: unknown): void {
    this.#observer.fail(faultOf(error, this.#request.destination.host));
  }
}

/** A tool's request has passed no parser, and one bad field could end the session for all who share it. */
function checkHead({ method, target, headers }: UpstreamRequest): void {
  try {
    validateHeaderName(method);
    if (!/^\/[\x21-\x7e\x80-\xff]*$/.test(target)) throw new Error("its path is not percent-encoded");
    for (let at = 0; at < headers.length; at += 2) {
      validateHeaderName(headers[at] as string);
      validateHeaderValue(headers[at] as string, headers[at + 1] as string);
    }
  } catch (error) {
    throw new FaultError(invalid(`the request cannot be sent in HTTP/2 (${messageOf(error)}); correct it`));
  }
}

/** Some servers want a length of any request that could have had a body. */
function lengthOf(method: string, body: Buffer | null): number | undefined {
  return body?.length ?? (method === "POST" || method === "PUT" || method === "PATCH" ? 0 : undefined);
}

/**
 * Node emits `end` alike when the peer has finished, and when it has reset the stream with no error code, as Node's own
 * servers do in the middle of a reply. Only in the first case is the stream still open as its end is pushed.
 */
function onEndOfStream(stream: ClientHttp2Stream, listener: () => void): void {
  const { push } = stream;
  stream.push = (chunk: Buffer | null): boolean => {
    if (chunk === null && !stream.closed) listener();
    return push.call(stream, chunk);
  };
}
