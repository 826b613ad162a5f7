import type { Duplex } from "node:stream";
import type { Fault } from "../http/fault.ts";
import { grpcStatusIn } from "../http/grpc.ts";
import { comparableName } from "../http/headers.ts";
import type { ReplyHead, ReplySink } from "../http/reply.ts";
import type { Watchdog } from "../limits/watchdog.ts";
import { type Http2Request, Http2Transfer } from "../upstream/http2-transfer.ts";
import { Transfer, type TransferObserver, type UpstreamRequest } from "../upstream/transfer.ts";
import type { RequestContext } from "./context.ts";
import { type ReplyStage, runStages, type Stage, type StageDeps, TAKEN } from "./stage.ts";
import { joinWebSocket } from "./tunnel.ts";

/** The last stage. The reply comes back through `replyStages`, in their order. */
export function sendUpstream(replyStages: readonly ReplyStage[]): Stage {
  return (context, deps) => {
    const { request, permit, outgoing, body } = context;
    const leaving = {
      destination: permit.destination,
      timeouts: permit.timeouts,
      method: request.method,
      target: outgoing.target,
      headers: outgoing.headers,
      body,
      wantsWebSocket: request.wantsWebSocket === true,
      isSentOnce: context.yes !== undefined,
    };
    const progress = new Progress(context, deps, replyStages);
    const transfer = context.usesHttp2
      ? new Http2Transfer(deps.http2Pools, forHttp2(leaving, context), progress)
      : new Transfer(deps.pools, leaving, progress);
    context.onFinish(() => transfer.cancel());
    transfer.start();
    return TAKEN;
  };
}

function forHttp2(request: UpstreamRequest, context: RequestContext): Http2Request {
  const { isGrpc, deadline, permit } = context;
  const isSecret = (name: string): boolean =>
    name === "x-amz-security-token" || permit.connection?.ownHeaders.has(name) === true;
  const secretHeaders = request.headers.filter((name, at) => at % 2 === 0 && isSecret(comparableName(name)));
  return { ...request, isGrpc, deadline, secretHeaders: secretHeaders.concat(context.request.neverIndexed ?? []) };
}

/** Drops a reply that a stage has asked to be spared, and then runs `stagesAgain`. */
export function resend(stagesAgain: () => readonly Stage[]): ReplyStage {
  return (context, head, deps) => {
    if (!context.shouldResend(statusForResend(context, head))) return undefined;
    return { head() {}, write: () => true, onDrain() {}, end: () => runStages(stagesAgain(), context, deps) };
  };
}

/** gRPC has its own word for 401. */
export function statusForResend({ isGrpc }: RequestContext, { status, headers }: ReplyHead): number {
  return isGrpc && grpcStatusIn(headers) === "UNAUTHENTICATED" ? 401 : status;
}

/** Where a reply goes: to the first of these stages that takes it, or else to the request's downstream. */
export function sinkAmong(
  stages: readonly ReplyStage[],
  context: RequestContext,
  head: ReplyHead,
  deps: StageDeps,
): ReplySink {
  for (const stage of stages) {
    const sink = stage(context, head, deps);
    if (sink) return sink;
  }
  return context;
}

/** Tells a request how its transfer goes. */
class Progress implements TransferObserver {
  readonly watchdog: Watchdog;
  readonly #context: RequestContext;
  readonly #deps: StageDeps;
  readonly #replyStages: readonly ReplyStage[];

  constructor(context: RequestContext, deps: StageDeps, replyStages: readonly ReplyStage[]) {
    this.watchdog = context.watchdog;
    this.#context = context;
    this.#deps = deps;
    this.#replyStages = replyStages;
  }

  onSending(address: string | undefined): void {
    const { record } = this.#context;
    record.address = address;
    record.requestBytes = 0;
  }

  onBodySent(bytes: number): void {
    this.#context.record.requestBytes += bytes;
  }

  sinkFor(head: ReplyHead): ReplySink {
    return sinkAmong(this.#replyStages, this.#context, head, this.#deps);
  }

  onWebSocket(head: ReplyHead, socket: Duplex): void {
    joinWebSocket(this.#context, head, socket);
  }

  fail(fault: Fault): void {
    this.#context.fail(fault);
  }
}
