import { Roster } from "../../platform/roster.ts";
import type { Tracer } from "../../tracing/tracer.ts";
import type { Fault } from "../http/fault.ts";
import type { Downstream } from "../http/reply.ts";
import type { InboundRequest } from "../http/request.ts";
import { RefusalPace } from "../limits/refusal-pace.ts";
import type { TrafficLog } from "../telemetry/records.ts";
import { factsOfRequest, traceOfRequest } from "../telemetry/spans.ts";
import { type ContextOwner, RequestContext, type RequestOptions } from "./context.ts";

const CHECK_TIMEOUTS_EVERY_MS = 50;

/** The requests that have begun and not ended: their timeouts, their spans, and the record of each as it ends. */
export class OpenRequests implements ContextOwner {
  readonly #log: TrafficLog;
  readonly #tracer: Tracer;
  readonly #open = new Roster<RequestContext>();
  readonly #pace = new RefusalPace();
  #sweeper: NodeJS.Timeout | undefined;

  constructor(log: TrafficLog, tracer: Tracer) {
    this.#log = log;
    this.#tracer = tracer;
  }

  get size(): number {
    return this.#open.size;
  }

  begin(request: InboundRequest, downstream: Downstream, options: RequestOptions): RequestContext {
    const { principal, parent, timeout } = options;
    const arrivedAt = request.arrivedAt ?? performance.now();
    const record = this.#log.newRecord(request, principal, arrivedAt);
    const context = new RequestContext(request, downstream, options, record, this, arrivedAt);
    if (timeout) {
      const timer = setTimeout(() => context.fail({ code: "timeout", detail: timeout.detail }), timeout.ms);
      context.onFinish(() => clearTimeout(timer));
    }
    if (options.isDryRun) return context;

    this.#open.add(context);
    this.#sweeper ??= setInterval(() => this.#failLate(), CHECK_TIMEOUTS_EVERY_MS).unref();
    this.#joinTrace(context);
    if (parent) {
      this.#open.delete(parent);
      // Later, since it may be the end of this very request that is ending its parent.
      parent.onFinish(() => queueMicrotask(() => context.abandon()));
    }
    return context;
  }

  /** Ends each request for which `faultOf` gives a reason. */
  failEach(faultOf: (context: RequestContext) => Fault | undefined): void {
    for (const context of this.#open) {
      const fault = faultOf(context);
      if (fault) context.fail(fault);
    }
  }

  /** Resolves when those that are open now have ended. */
  whenIdle(): Promise<unknown> {
    return Promise.all(Array.from(this.#open, (context) => new Promise<void>((resolve) => context.onFinish(resolve))));
  }

  onFinished(context: RequestContext): Promise<unknown> | undefined {
    if (!this.#open.delete(context)) return undefined;
    const { record, principal } = context;
    const isOwnFault = record.verdict === "denied" || record.verdict === "invalid" || record.code === "rate_limited";
    const held = isOwnFault && this.#pace.hold(`${principal.workspace}/${principal.caller}`, record.totalMs);
    // A flood of refusals must not sync the disk for each.
    const stored = this.#log.add(record, Boolean(held));
    return held ? Promise.all([stored, held]) : stored;
  }

  #joinTrace(context: RequestContext): void {
    const { request, record, principal, options } = context;
    if (principal.isInternal) return;
    const parent = traceOfRequest(request.headers, options.token) ?? options.trace ?? options.parent?.trace;
    // Only what comes from outside pcx may begin a trace.
    const span = this.#tracer.begin(parent, principal.module === undefined && !options.parent);
    context.trace = span ?? parent;
    if (context.trace) record.traceId = context.trace.traceId;
    if (span) context.onFinish(() => this.#tracer.end(span, () => factsOfRequest(record)));
  }

  #failLate(): void {
    const now = performance.now();
    this.failEach(({ watchdog, record }) => watchdog.check(now, record.host ?? "the upstream"));
    if (this.#open.size > 0) return;
    clearInterval(this.#sweeper);
    this.#sweeper = undefined;
  }
}
