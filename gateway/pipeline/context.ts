import { statusOf } from "../../proto/failure.ts";
import type { Enrolled } from "../../proto/roster.ts";
import type { Trace } from "../../proto/trace.ts";
import type { TrafficRecord } from "../../proto/traffic.ts";
import type { Fault } from "../http/fault.ts";
import type { RawHeaders } from "../http/headers.ts";
import type { Recipient, ReplyHead, ReplySink } from "../http/reply.ts";
import { noteSpent } from "../upstream/spent-bytes.ts";

const VERDICT_BY_CODE: Partial<Record<Fault["code"], TrafficRecord["verdict"]>> = {
  denied: "denied",
  rate_limited: "limited",
  overloaded: "limited",
  invalid: "invalid",
  too_large: "invalid",
};

export const CALLER_LEFT: Fault = { code: "cancelled", detail: "the caller left before the reply was whole" };

export interface ExchangeKeeper {
  /** Called once. A refusal is given only when the promise, if there is one, has resolved. */
  onFinished(exchange: Exchange): Promise<unknown> | undefined;
}

/** One request by a known sender, from its arrival to its one record. However it ends, it ends here, once. */
export class Exchange implements ReplySink, Enrolled {
  slot = 0;
  /** What the upstream is told is its parent. */
  trace: Trace | undefined;
  readonly record: TrafficRecord;
  readonly #keeper: ExchangeKeeper;
  readonly #startedAt: number;
  readonly #cleanUps: (() => void)[] = [];
  #progressAt: number;
  #patienceMs = Infinity;
  #awaited: "reply" | "traffic" = "reply";
  #recipient: Recipient;
  #answered = false;
  #finished = false;

  constructor(record: TrafficRecord, recipient: Recipient, keeper: ExchangeKeeper, startedAt: number) {
    this.#startedAt = this.#progressAt = startedAt;
    this.record = record;
    this.#recipient = recipient;
    this.#keeper = keeper;
  }

  get finished(): boolean {
    return this.#finished;
  }

  onFinish(cleanUp: () => void): void {
    this.#cleanUps.push(cleanUp);
  }

  /** Puts a stage between this exchange and its recipient. Call before the reply begins. */
  interpose(stageBefore: (next: Recipient) => Recipient): void {
    this.#recipient = stageBefore(this.#recipient);
  }

  /** Fails as `timeout` unless `progress` is called within every `ms`. Replaces any earlier expectation. */
  expectProgress(ms: number, what: "reply" | "traffic"): void {
    this.#patienceMs = ms;
    this.#awaited = what;
    this.#progressAt = performance.now();
  }

  progress(bytes: number): void {
    this.#progressAt = performance.now();
    noteSpent(bytes);
  }

  failIfLate(now: number): void {
    const ms = this.#patienceMs;
    if (now - this.#progressAt < ms) return;
    const { host } = this.record;
    const detail =
      this.#awaited === "reply"
        ? `${host} sent no reply within ${ms} ms; it may still act on the request. Raise limits.timeout if it needs longer`
        : `no byte moved to or from ${host} for ${ms} ms; raise limits.idle if it may be silent for longer`;
    this.fail({ code: "timeout", detail });
  }

  noteMasked(): void {
    this.record.masked = true;
  }

  /** For a reply that is written straight to a socket. */
  noteAnswer(status: number): void {
    this.#answered = true;
    this.record.status = status;
    this.record.headersMs = this.#elapsedMs();
  }

  head(head: ReplyHead): void {
    if (this.#finished) return;
    this.#recipient.head(head);
    this.noteAnswer(head.status);
  }

  write(chunk: Buffer): boolean {
    if (this.#finished) return true;
    this.record.replyBytes += chunk.length;
    return this.#recipient.write(chunk);
  }

  onDrain(resume: () => void): void {
    this.#recipient.onDrain(resume);
  }

  end(trailers: RawHeaders): void {
    if (this.#finished) return;
    this.#recipient.end(trailers);
    // A stage may have failed it, on finding that the reply is not whole.
    if (!this.#finished) this.#finish();
  }

  fail(fault: Fault): void {
    if (this.#finished) return;
    this.#note(fault);
    if (this.#answered) {
      this.#recipient.cut(fault);
      this.#finish();
      return;
    }
    this.record.status = statusOf(fault.code);
    const due = this.#finish();
    if (due) due.then(() => this.#recipient.refuse(fault));
    else this.#recipient.refuse(fault);
  }

  /** The recipient has gone. */
  abandon(): void {
    this.fail(CALLER_LEFT);
  }

  #note({ code, detail, rule, address, addresses }: Fault): void {
    const { record } = this;
    record.code = code;
    record.detail = detail;
    record.verdict = VERDICT_BY_CODE[code] ?? record.verdict;
    record.rule = rule ?? record.rule;
    record.address = address ?? record.address;
    if (addresses) record.addresses = [...addresses];
  }

  #finish(): Promise<unknown> | undefined {
    this.#finished = true;
    for (const cleanUp of this.#cleanUps) cleanUp();
    this.record.totalMs = this.#elapsedMs();
    return this.#keeper.onFinished(this);
  }

  #elapsedMs(): number {
    return Math.round((performance.now() - this.#startedAt) * 100) / 100;
  }
}
