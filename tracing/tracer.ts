import { randomBytes } from "node:crypto";
import type { Logger } from "pino";
import { Counter, type Registry } from "prom-client";
import { coalesce, type FailureLog, logFailures, waitAtMost } from "../mesh/pacing.ts";
import type { Settings } from "../proto/config/settings.ts";
import type { SpansRequest, SpansResponse } from "../proto/gateway/rpc.ts";
import { isSampled, type Trace } from "../proto/telemetry/trace.ts";
import { SECOND } from "../proto/units.ts";
import { encodeRequest, encodeSpan, type Span, type SpanFacts } from "./otlp.ts";

export const MAX_QUEUED_SPANS = 16_384;
export const BATCH_SPANS = 512;
const SEND_AFTER_MS = SECOND;
const MAX_RETRY_MS = 30 * SECOND;
const FLUSH_TIMEOUT_MS = 2 * SECOND;
const SAMPLED = "01";

/** Takes a batch to the collector. It throws if the same batch is worth sending again. */
export type SpanExporter = (request: SpansRequest) => Promise<SpansResponse>;

/** Decides which work is a span, and exports those spans. No request ever waits for it. */
export class Tracer {
  settings: Settings["tracing"];
  exporter: SpanExporter | undefined;
  readonly #name: string;
  readonly #outcomes: Counter;
  readonly #failureLog: FailureLog;
  readonly #queue: (() => string)[] = [];
  #timer: NodeJS.Timeout | undefined;
  #failures = 0;

  constructor(name: string, registry: Registry, log: Logger) {
    this.#name = name;
    this.#outcomes = new Counter({
      name: "pcx_spans_total",
      help: "Spans that a collector took or rejected, or that were dropped at a full queue.",
      labelNames: ["outcome"],
      registers: [registry],
    });
    for (const outcome of ["exported", "rejected", "dropped"]) this.#outcomes.inc({ outcome }, 0);
    this.#failureLog = logFailures(log, {
      failing: "spans are not being exported",
      recovered: "spans are exported again",
    });
  }

  /**
   * Undefined if this work is not to be a span. Its parent is then passed on as it came, so the trace has no hole.
   * Only an `entry` to pcx may begin a trace, or a trace could begin halfway down a call.
   */
  begin(parent: Trace | undefined, entry: boolean): Span | undefined {
    if (!this.settings) return undefined;
    if (parent ? !isSampled(parent) : !entry || Math.random() >= this.settings.sample) return undefined;
    const ids = randomBytes(24).toString("hex");
    return {
      traceId: parent?.traceId ?? ids.slice(16),
      spanId: ids.slice(0, 16),
      flags: parent?.flags ?? SAMPLED,
      state: parent?.state,
      parentId: parent?.spanId,
    };
  }

  /** `describe` is called later, and not at all for a span that is dropped. */
  end(span: Span, describe: () => SpanFacts): void {
    if (this.#queue.length >= MAX_QUEUED_SPANS) {
      this.#outcomes.inc({ outcome: "dropped" });
      return;
    }
    const isBatchFull = this.#queue.push(() => encodeSpan(span, describe())) === BATCH_SPANS;
    if (isBatchFull && this.#failures === 0) setImmediate(this.#send);
    this.#timer ??= setTimeout(this.#send, SEND_AFTER_MS).unref();
  }

  flush(): Promise<void> {
    return waitAtMost(FLUSH_TIMEOUT_MS, this.#send());
  }

  readonly #send = coalesce(async () => {
    try {
      for (let due = this.#queue.length; due > 0; ) due -= await this.#sendBatch();
      this.#failures = 0;
    } catch (error) {
      this.#failures++;
      this.#failureLog.failed(error);
    }
    clearTimeout(this.#timer);
    const waitMs = Math.min(SEND_AFTER_MS * 2 ** this.#failures, MAX_RETRY_MS);
    this.#timer = this.#queue.length > 0 ? setTimeout(this.#send, waitMs).unref() : undefined;
    if (this.#queue.length >= BATCH_SPANS && this.#failures === 0) setImmediate(this.#send);
  });

  /** Says how many spans have left the queue. */
  async #sendBatch(): Promise<number> {
    const { settings, exporter } = this;
    if (!settings || !exporter) {
      this.#outcomes.inc({ outcome: "dropped" }, this.#queue.length);
      return this.#queue.splice(0).length;
    }
    const spans = this.#queue.slice(0, BATCH_SPANS).map((encode) => encode());
    const { workspace, connection } = settings;
    const body = encodeRequest(this.#name, spans);
    const { rejected, why } = await exporter({ op: "spans", workspace, connection, body, count: spans.length });
    this.#outcomes.inc({ outcome: "exported" }, spans.length - rejected);
    this.#outcomes.inc({ outcome: "rejected" }, rejected);
    if (rejected > 0) this.#failureLog.failed(new Error(why));
    else this.#failureLog.succeeded();
    return this.#queue.splice(0, spans.length).length;
  }
}
