import type { Outbox } from "../../mesh/outbox.ts";
import { Roster } from "../../proto/roster.ts";
import type { Trace } from "../../proto/trace.ts";
import type { TrafficRecord } from "../../proto/traffic.ts";
import type { Tracer } from "../../tracing/tracer.ts";
import type { Recipient } from "../http/reply.ts";
import { RefusalPace } from "../limits/refusal-pace.ts";
import type { GatewayMetrics } from "../telemetry/metrics.ts";
import { factsOfRequest } from "../telemetry/spans.ts";
import { Exchange, type ExchangeKeeper } from "./context.ts";

/** One timer serves every exchange, since two for each request cost more than checking its token and rules. */
const CHECK_TIMES_EVERY_MS = 50;

export interface Arrival {
  readonly requestId: string;
  readonly workspace: string;
  readonly caller: string;
  readonly tokenId?: string | undefined;
  readonly client?: string | undefined;
  readonly method: string;
}

/** The exchanges that are open, and the record of each as it ends. */
export class Exchanges implements ExchangeKeeper {
  /** The share of uneventful requests that is logged. */
  sample = 1;
  readonly #gateway: string;
  readonly #outbox: Outbox;
  readonly #metrics: GatewayMetrics;
  readonly #tracer: Tracer;
  readonly #open = new Roster<Exchange>();
  readonly #pace = new RefusalPace();
  #clockWatcher: NodeJS.Timeout | undefined;
  #clock = { ms: 0, text: "" };

  constructor(gateway: string, outbox: Outbox, metrics: GatewayMetrics, tracer: Tracer) {
    this.#tracer = tracer;
    this.#gateway = gateway;
    this.#outbox = outbox;
    this.#metrics = metrics;
  }

  get open(): Iterable<Exchange> & { readonly size: number } {
    return this.#open;
  }

  /** Resolves when those that are open now have ended. */
  whenIdle(): Promise<unknown> {
    return Promise.all(
      Array.from(this.#open, (exchange) => new Promise<void>((resolve) => exchange.onFinish(resolve))),
    );
  }

  begin(arrival: Arrival, recipient: Recipient, arrivedAt = performance.now()): Exchange {
    // Every usual field is named here so that all records share one shape, which keeps them quick to write.
    const record: TrafficRecord = {
      requestId: arrival.requestId,
      at: this.#timeOf(arrivedAt),
      gateway: this.#gateway,
      workspace: arrival.workspace,
      caller: arrival.caller,
      tokenId: arrival.tokenId,
      client: arrival.client,
      connection: undefined,
      method: arrival.method,
      host: undefined,
      port: undefined,
      path: undefined,
      address: undefined,
      verdict: "allowed",
      rule: undefined,
      status: 0,
      requestBytes: 0,
      replyBytes: 0,
      headersMs: undefined,
      totalMs: 0,
    };
    const exchange = new Exchange(record, recipient, this, arrivedAt);
    this.#open.add(exchange);
    this.#clockWatcher ??= setInterval(() => this.#failLate(), CHECK_TIMES_EVERY_MS).unref();
    return exchange;
  }

  /** `entry` if the request has come from outside pcx, and so may begin a trace. */
  joinTrace(exchange: Exchange, parent: Trace | undefined, entry = false): void {
    const span = this.#tracer.begin(parent, entry);
    const { record } = exchange;
    exchange.trace = span ?? parent;
    if (exchange.trace) record.traceId = exchange.trace.traceId;
    if (span) exchange.onFinish(() => this.#tracer.end(span, factsOfRequest.bind(undefined, record)));
  }

  /** One request made to serve `asker`, which ends it. From now on such requests are counted and logged in its place. */
  beginFor(asker: Exchange, recipient: Recipient): Exchange {
    const { module, sender, workflow, run, step } = asker.record;
    const exchange = this.begin(asker.record, recipient);
    if (module) Object.assign(exchange.record, { module, sender, workflow, run, step });
    this.joinTrace(exchange, asker.trace);
    this.#open.delete(asker);
    // Later, since it may be the end of this very request that is ending its asker.
    asker.onFinish(() => queueMicrotask(() => exchange.abandon()));
    return exchange;
  }

  onFinished(exchange: Exchange): Promise<unknown> | undefined {
    const { record } = exchange;
    if (!this.#open.delete(exchange)) return undefined;
    this.#metrics.count(record);
    const isOwnFault = record.verdict === "denied" || record.verdict === "invalid" || record.code === "rate_limited";
    const held = isOwnFault && this.#pace.hold(`${record.workspace}/${record.caller}`, record.totalMs);
    const stored = this.#log(record, Boolean(held));
    return held ? Promise.all([stored, held]) : stored;
  }

  /** For a 403, the promise resolves when its record is on disk. A flood of them must not sync the disk for each. */
  #log(record: TrafficRecord, isHeld: boolean): Promise<void> | undefined {
    if (record.verdict === "denied") return this.#outbox.addDurably("refusals", record, { patient: isHeld });

    const uneventful = record.verdict === "allowed" && record.code === undefined && !record.masked;
    if (uneventful && this.sample < 1) {
      if (Math.random() >= this.sample) return undefined;
      record.sample = this.sample;
    }
    this.#outbox.add(record.verdict === "reported" ? "refusals" : "traffic", record);
    return undefined;
  }

  #failLate(): void {
    const now = performance.now();
    for (const exchange of this.#open) exchange.failIfLate(now);
    if (this.#open.size > 0) return;
    clearInterval(this.#clockWatcher);
    this.#clockWatcher = undefined;
  }

  #timeOf(moment: number): string {
    const ms = Date.now() - Math.floor(performance.now() - moment);
    if (ms !== this.#clock.ms) this.#clock = { ms, text: new Date(ms).toISOString() };
    return this.#clock.text;
  }
}
