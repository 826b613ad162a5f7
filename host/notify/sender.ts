import { pause } from "../../mesh/pacing.ts";
import { type Backoff, backoffMs, retryAfterMs } from "../../platform/backoff.ts";
import { messageOf } from "../../proto/failure.ts";
import type { NoticeOutcome } from "../../proto/gateway/notice.ts";
import { MINUTE, SECOND } from "../../proto/units.ts";
import { type Backlog, type Backlogs, type Batch, type Receiver, sizeOf } from "./backlog.ts";

/** A receiver gets this many notices at once, and then one in each interval, which sums up all that waits. */
export const NOTICE_BURST = 10;
export const NOTICE_INTERVAL_MS = 10 * SECOND;
export const NOTICE_RETRY: Backoff = { firstMs: SECOND, maxMs: 5 * MINUTE };

export interface SenderDeps {
  readonly backlogs: Backlogs;
  /** Undefined if the receiver is no longer in any rule. */
  send(receiver: Receiver, batch: Batch): Promise<NoticeOutcome | undefined>;
  /** Stores a batch for another receiver, and has it sent. */
  enqueue(receiver: Receiver, batch: Batch): Promise<void>;
}

/** Empties one receiver's backlog, at a pace that a person can read, and for as long as that takes. */
export class Sender {
  /** As it was last read. Undefined when nothing waits. */
  backlog: Backlog | undefined;
  failure: string | undefined;
  readonly receiver: Receiver;
  readonly #deps: SenderDeps;
  readonly #signal: AbortSignal;
  #allowance = { notices: NOTICE_BURST, at: performance.now() };
  #failures = 0;
  #running: Promise<void> | undefined;
  #isWoken = false;
  #backingOff: AbortController | undefined;

  constructor(receiver: Receiver, deps: SenderDeps, signal: AbortSignal) {
    this.receiver = receiver;
    this.#deps = deps;
    this.#signal = signal;
  }

  /** A new one would do the same. */
  get isAtRest(): boolean {
    return !this.#running && this.#allowed() >= NOTICE_BURST;
  }

  /** Call when the backlog has grown. */
  wake(): void {
    this.#isWoken = true;
    if (!this.#signal.aborted) this.#running ??= this.#run();
  }

  /** Cuts a back-off short, and resolves when there is no more to do. Call on a change, and once the signal aborts. */
  async retryNow(): Promise<void> {
    this.#backingOff?.abort();
    await this.#running;
  }

  async #run(): Promise<void> {
    while ((this.#isWoken || this.backlog) && !this.#signal.aborted) {
      const lacking = 1 - this.#allowed();
      if (lacking > 0) {
        await pause(Math.ceil(lacking * NOTICE_INTERVAL_MS), this.#signal);
        continue;
      }
      this.#isWoken = false;
      this.#backingOff = new AbortController();
      const { failure, retryAfter } = await this.#attempt().catch((error): NoticeOutcome => {
        this.#isWoken = true;
        return { failure: messageOf(error) };
      });
      this.failure = failure;
      this.#failures = failure === undefined ? 0 : this.#failures + 1;
      if (failure === undefined) continue;
      if (failure !== this.backlog?.failure)
        await this.#deps.backlogs.noteFailure(this.receiver, failure).catch(() => {});
      const askedMs = Math.min(retryAfterMs(retryAfter) ?? 0, NOTICE_RETRY.maxMs);
      await pause(Math.max(askedMs, backoffMs(this.#failures, NOTICE_RETRY)), this.#backingOff.signal);
    }
    this.#running = undefined;
  }

  async #attempt(): Promise<NoticeOutcome> {
    const { backlogs, send, enqueue } = this.#deps;
    const { receiver } = this;
    this.backlog = await backlogs.get(receiver);
    if (!this.backlog) return {};
    const { events, omitted } = this.backlog;
    const hasRoomForEach = events.length > 0 && sizeOf(this.backlog) <= this.#allowed();
    const batch = hasRoomForEach ? { events: events.slice(0, 1), omitted: {} } : { events, omitted };
    const outcome = await send(receiver, batch);
    if (!outcome) return backlogs.delete(receiver).then(() => ({}));
    if (outcome.failure !== undefined && !outcome.missed) return outcome;
    this.#allowance = { notices: this.#allowed() - 1, at: performance.now() };
    // One full mailbox must neither hold up the others nor have them sent the same again.
    for (const recipient of outcome.missed ?? []) await enqueue({ ...receiver, recipient }, batch);
    await backlogs.remove(receiver, batch);
    this.backlog = await backlogs.get(receiver);
    return {};
  }

  #allowed(): number {
    const { notices, at } = this.#allowance;
    return Math.min(NOTICE_BURST, notices + (performance.now() - at) / NOTICE_INTERVAL_MS);
  }
}
