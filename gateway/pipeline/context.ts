import type { Duplex } from "node:stream";
import type { Question } from "../../confirm/question.ts";
import type { Enrolled } from "../../platform/roster.ts";
import type { TlsIdentity } from "../../proto/config/settings.ts";
import type { Trace } from "../../proto/telemetry/trace.ts";
import type { TrafficRecord } from "../../proto/telemetry/traffic.ts";
import type { Token } from "../credentials/token-source.ts";
import type { Fault } from "../http/fault.ts";
import { grpcStatusIn, grpcStatusOf, isGrpcCall } from "../http/grpc.ts";
import type { RawHeaders } from "../http/headers.ts";
import type { Downstream, Interception, ReplyHead, ReplySink } from "../http/reply.ts";
import { type Body, type InboundRequest, type InterceptedTunnel, isStream } from "../http/request.ts";
import { Watchdog } from "../limits/watchdog.ts";
import type { Masker } from "../masking/masker.ts";
import type { Decision, Permit } from "../policy/decision.ts";
import type { Principal } from "../policy/principal.ts";
import { noteFault } from "../telemetry/records.ts";
import type { Destination } from "../upstream/destination.ts";
import type { Route, Router } from "./route.ts";

const CALLER_LEFT: Fault = { code: "cancelled", detail: "the caller left before the reply was whole" };

/** Who makes a request, and on what terms. */
export interface RequestOptions {
  readonly principal: Principal;
  /** Default: the routes of the gateway's port. */
  readonly router?: Router | undefined;
  /** The pcx token that it came with, which must not go upstream. */
  readonly token?: string | undefined;
  /** Its path is a secret, so its record has none. */
  readonly hidesPath?: boolean | undefined;
  /** The span that it belongs to, unless its own headers name one. */
  readonly trace?: Trace | undefined;
  /** The same for each attempt at one request, and for no other. It goes to a connection that has a header for one. */
  readonly idempotencyKey?: string | undefined;
  /** What its links start with, in place of a connection's URL. Default: they become paths. */
  readonly linkOrigin?: (() => string) | undefined;
  /** Has the last word on a request that the principal's rules allow. */
  readonly narrow?: ((permit: Permit, context: RequestContext) => Decision) | undefined;
  /** Sends the admitted request in place of HTTP, and ends it. */
  readonly transport?: ((context: RequestContext) => Promise<void>) | undefined;
  /** What a person confirms, where that is not the body: a mail, an MCP call without its ids, or a model call yet to be written. */
  readonly readableBody?: (() => Buffer) | undefined;
  /** The tool call that makes it. `isStep` says that a workflow will make the call again once a person has answered. */
  readonly toolCall?: { readonly deadline: number; readonly isStep: boolean } | undefined;
  /** It is only judged: it takes no place in a limit, and is neither billed nor logged. It needs a `transport`. */
  readonly isDryRun?: boolean | undefined;
  /** The request that this one serves, and which ends it. It is counted and logged in that one's place. */
  readonly parent?: RequestContext | undefined;
  /** For the whole of it. */
  readonly timeout?: { readonly ms: number; readonly detail: string } | undefined;
}

export interface ContextOwner {
  /** Called once. A refusal is given only when the promise, if there is one, has resolved. */
  onFinished(context: RequestContext): Promise<unknown> | undefined;
}

/** One request, from its arrival to its one record. However it ends, it ends here, once. */
export class RequestContext implements ReplySink, Enrolled {
  slot = 0;
  readonly request: InboundRequest;
  readonly options: RequestOptions;
  readonly principal: Principal;
  /** For the log. Nothing is decided by it. */
  readonly record: TrafficRecord;
  readonly watchdog = new Watchdog();
  readonly isGrpc: boolean;
  /** What the upstream is told is its parent. */
  trace: Trace | undefined;

  // The stages set these, in this order.
  route!: Route;
  /** Set on an `aws` connection, whose callers read errors only in that service's form. */
  awsService: string | undefined;
  permit!: Permit;
  /** A gRPC call's, by `performance.now()`. */
  deadline: number | undefined;
  /** A person's, if a `confirm` rule asked for one. */
  yes: Question | undefined;
  headers!: RawHeaders;
  body: Body = null;
  /** The meter will read the reply's events, so a compressed stream must reach it decoded. */
  readsEvents = false;
  /** The target and headers that are sent, credential included. */
  outgoing!: { readonly target: string; readonly headers: RawHeaders };
  accessToken: Token | undefined;

  readonly #owner: ContextOwner;
  readonly #arrivedAt: number;
  readonly #cleanUps: (() => void)[] = [];
  #resenders: ((status: number) => boolean)[] | undefined;
  #downstream: Downstream;
  #isAnswered = false;
  #finished = false;

  constructor(
    request: InboundRequest,
    downstream: Downstream,
    options: RequestOptions,
    record: TrafficRecord,
    owner: ContextOwner,
    arrivedAt: number,
  ) {
    this.request = request;
    this.#downstream = downstream;
    this.options = options;
    this.principal = options.principal;
    this.record = record;
    this.isGrpc = isGrpcCall(request);
    this.#owner = owner;
    this.#arrivedAt = arrivedAt;
  }

  get finished(): boolean {
    return this.#finished;
  }

  /** Undefined until it has been routed to one. */
  get connectionName(): string | undefined {
    const route: Route | undefined = this.route;
    return route?.kind === "connection" || route?.kind === "mail" ? route.connection : undefined;
  }

  /** Undefined until it has been authorized. */
  get destination(): Destination | undefined {
    return (this.permit as Permit | undefined)?.destination;
  }

  /** Toward the upstream, whatever the caller speaks. */
  get usesHttp2(): boolean {
    return this.isGrpc || (this.permit.connection?.document.http2 === true && !this.request.wantsWebSocket);
  }

  /** With a newer credential. A stream has been used up, and a person's yes is for sending it once. */
  get canBeResent(): boolean {
    return !isStream(this.body) && this.yes === undefined;
  }

  /** Knows the secrets that this request carries. */
  get masker(): Masker | undefined {
    return this.accessToken?.masker ?? this.permit.connection?.masker;
  }

  onFinish(cleanUp: () => void): void {
    this.#cleanUps.push(cleanUp);
  }

  /** If `amend` says true of a reply's status, that reply is dropped, and the request is sent again as it then stands. */
  resendIf(amend: (status: number) => boolean): void {
    this.#resenders = [...(this.#resenders ?? []), amend];
  }

  shouldResend(status: number): boolean {
    return this.#resenders?.some((amend) => amend(status)) === true;
  }

  /** Puts a stage in front of the downstream, where it also hears of failures. Call before the reply begins. */
  interpose(stageBefore: (next: Downstream) => Downstream): void {
    this.#downstream = stageBefore(this.#downstream);
  }

  noteMasked(): void {
    this.record.masked = true;
  }

  /** For a reply that is not HTTP's. */
  noteAnswer(status: number): void {
    this.#isAnswered = true;
    this.record.status = status;
    this.record.headersMs = this.#elapsedMs();
  }

  /** Accepts a CONNECT or a WebSocket, and gives the caller's end of it. */
  upgrade(status: number, statusText: string, headers: RawHeaders): Duplex {
    if (!this.#downstream.upgrade) throw new Error("only a request to the gateway's port can be upgraded");
    this.noteAnswer(status);
    return this.#downstream.upgrade(status, statusText, headers);
  }

  /** Accepts a CONNECT, whose requests the listener then serves. Undefined if its protocol does not allow that. */
  intercept(tunnel: InterceptedTunnel, identity: TlsIdentity | undefined): Interception | undefined {
    const interception = this.#downstream.intercept?.(tunnel, identity);
    if (interception) this.noteAnswer(200);
    return interception;
  }

  head(head: ReplyHead): void {
    if (this.#finished) return;
    this.#downstream.head(head);
    this.noteAnswer(head.status);
    if (this.isGrpc) this.record.grpcStatus = grpcStatusIn(head.headers);
  }

  write(chunk: Buffer): boolean {
    if (this.#finished) return true;
    this.record.replyBytes += chunk.length;
    return this.#downstream.write(chunk);
  }

  onDrain(resume: () => void): void {
    this.#downstream.onDrain(resume);
  }

  end(trailers: RawHeaders): void {
    if (this.#finished) return;
    if (this.isGrpc) this.record.grpcStatus ??= grpcStatusIn(trailers);
    this.#downstream.end(trailers);
    // A stage may have failed it, on finding that the reply is not whole.
    if (!this.#finished) this.#finish();
  }

  fail(fault: Fault): void {
    if (this.#finished) return;
    noteFault(this.record, fault);
    if (this.isGrpc) this.record.grpcStatus = grpcStatusOf(fault);
    if (this.#isAnswered) {
      this.#downstream.cut(fault);
      this.#finish();
      return;
    }
    const refusal = this.awsService === undefined ? fault : { ...fault, awsService: this.awsService };
    const due = this.#finish();
    if (due) due.then(() => this.#downstream.refuse(refusal));
    else this.#downstream.refuse(refusal);
  }

  /** Nobody waits for the reply any more. */
  abandon(): void {
    this.fail(CALLER_LEFT);
  }

  #finish(): Promise<unknown> | undefined {
    this.#finished = true;
    for (const cleanUp of this.#cleanUps) cleanUp();
    this.record.totalMs = this.#elapsedMs();
    return this.#owner.onFinished(this);
  }

  #elapsedMs(): number {
    return Math.round((performance.now() - this.#arrivedAt) * 100) / 100;
  }
}
