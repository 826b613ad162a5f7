import type { HeaderPairs } from "../../proto/module/http-port.ts";
import type { TrafficRecord } from "../../proto/telemetry/traffic.ts";
import { MiB } from "../../proto/units.ts";
import { type Fault, FaultError } from "../http/fault.ts";
import { pairsOf } from "../http/headers.ts";
import type { Downstream, ReplyHead } from "../http/reply.ts";
import { type BodyBudget, REPLY_LOST } from "./body-buffer.ts";
import type { RequestContext } from "./context.ts";

/** With no `reply`, the record's `code` and `detail` say why. */
export interface StreamOutcome {
  readonly record: TrafficRecord;
  /** The body is masked, and not decoded. If it is cut short, it fails with a `FaultError`. */
  readonly reply?: { readonly status: number; readonly headers: HeaderPairs; readonly body: ReadableStream<Buffer> };
}

/** Hands a reply to pcx's own code as it arrives. That code may keep all of it, so all of it counts. */
export class StreamedReply implements Downstream {
  context!: RequestContext;
  readonly #budget: BodyBudget;
  readonly #maxBytes: number;
  readonly #settle: (outcome: StreamOutcome) => void;
  /** Undefined once the reader has left. */
  #body: ReadableStreamDefaultController<Buffer> | undefined;

  constructor(budget: BodyBudget, maxBytes: number, settle: (outcome: StreamOutcome) => void) {
    this.#budget = budget;
    this.#maxBytes = maxBytes;
    this.#settle = settle;
  }

  head({ status, headers }: ReplyHead): void {
    const body = new ReadableStream<Buffer>({
      start: (controller) => {
        this.#body = controller;
      },
      cancel: () => {
        this.#body = undefined;
        this.context.abandon();
      },
    });
    this.#settle({ record: this.context.record, reply: { status, headers: pairsOf(headers), body } });
  }

  write(chunk: Buffer): boolean {
    const { context } = this;
    const { host, replyBytes } = context.record;
    if (replyBytes > this.#maxBytes)
      context.fail({
        code: "too_large",
        detail: `the reply of ${host} is over ${this.#maxBytes / MiB} MB; ask for less`,
      });
    else if (this.#budget.reserve(context, chunk.length)) context.fail(REPLY_LOST);
    else this.#body?.enqueue(chunk);
    return true;
  }

  onDrain(resume: () => void): void {
    resume();
  }

  end(): void {
    this.#body?.close();
  }

  refuse(): void {
    this.#settle({ record: this.context.record });
  }

  cut(fault: Fault): void {
    this.#body?.error(new FaultError(fault));
  }
}
