import { setMaxListeners } from "node:events";
import type { Stop } from "../../../mesh/mesh.ts";
import { KeyedMutex } from "../../../mesh/pacing.ts";
import { type Failure, failureOf, PcxError } from "../../../proto/failure.ts";
import type { Json } from "../../../proto/module/json.ts";
import { MiB } from "../../../proto/units.ts";
import type { StepLogLine } from "../../../proto/workflow/api.ts";
import type { LoadedWorkflow } from "../versions/library.ts";
import type { Journal } from "./journal.ts";
import { isOpen, type RunHead, type StepFields, type StepRecord, type StoredValue } from "./state.ts";
import { retryTransient, setAlarm } from "./timing.ts";
import { textOfValue } from "./values.ts";

export const MAX_RUN_BYTES = 512 * MiB;
const MAX_DETAIL_LENGTH = 4000;

export interface RunContextHooks {
  /** A step or item has ended. */
  ended(key: string): void;
  /** Its `wakeAt` has come. */
  woke(key: string): Promise<void> | void;
  /** No work is under way, so only a timer or a command can make more. */
  rested(): void;
  /** The journal is another host's, or there is a bug. */
  broke(error: unknown): void;
}

/** What the parts of one execution share: its journal, its timers, and the count of the work under way. */
export class RunContext {
  readonly journal: Journal;
  readonly version: LoadedWorkflow;
  readonly #hooks: RunContextHooks;
  readonly #alarms = new Map<string, { readonly at: number; readonly stop: Stop }>();
  readonly #effects = new KeyedMutex();
  #calls: AbortController | undefined;
  #tasks = 0;
  #stopped = false;

  constructor(journal: Journal, version: LoadedWorkflow, hooks: RunContextHooks) {
    this.journal = journal;
    this.version = version;
    this.#hooks = hooks;
  }

  get head(): RunHead {
    return this.journal.state.head;
  }

  get isBusy(): boolean {
    return this.#tasks > 0;
  }

  /** Whether steps may still change. */
  get isLive(): boolean {
    return !this.#stopped && isOpen(this.journal.state.run.status);
  }

  /** Ends the calls that are in flight now. */
  get signal(): AbortSignal {
    if (!this.#calls) {
      this.#calls = new AbortController();
      setMaxListeners(0, this.#calls.signal);
    }
    return this.#calls.signal;
  }

  abortCalls(reason: PcxError): void {
    this.#calls?.abort(reason);
    this.#calls = undefined;
  }

  step(key: string): StepRecord | undefined {
    return this.journal.state.steps.get(key);
  }

  /** Does nothing once the run has ended, so a late result changes nothing. */
  set(key: string, set: StepFields, log?: readonly StepLogLine[]): void {
    if (!this.isLive) return;
    this.journal.record({ at: Date.now(), step: key, set, log: log?.length ? log : undefined });
    this.#alarms.get(key)?.stop();
    this.#alarms.delete(key);
    if (set.wakeAt !== undefined) this.arm(key, set.wakeAt);
    // A step that ends must not wait in memory for a slow neighbour.
    this.spawn(() => this.journal.flush());
    if (!isOpen(set.status)) this.#hooks.ended(key);
  }

  fail(key: string, error: unknown, fields: Partial<StepFields> = {}, log?: readonly StepLogLine[]): void {
    const failure = shortFailure(error);
    const status = failure.code === "outcome_unknown" ? failure.code : "failed";
    this.set(key, { ...fields, status, error: failure }, log);
  }

  arm(key: string, at: number): void {
    this.#alarms.get(key)?.stop();
    const stop = setAlarm(at, () => {
      this.#alarms.delete(key);
      this.spawn(async () => this.#hooks.woke(key));
    });
    this.#alarms.set(key, { at, stop });
  }

  /** Stops the timers, and says when the first would have rung. */
  disarm(): number | undefined {
    let first: number | undefined;
    for (const { at, stop } of this.#alarms.values()) {
      stop();
      first = Math.min(first ?? at, at);
    }
    this.#alarms.clear();
    return first;
  }

  async keep(value: Json, what: string): Promise<StoredValue> {
    const text = textOfValue(value, what);
    if (this.journal.bytes + text.length > MAX_RUN_BYTES)
      throw new PcxError(
        "too_large",
        `${what} would take the run past ${MAX_RUN_BYTES / MiB} MB; split it into several`,
      );
    return this.retryTransient(() => this.journal.values.keep(value, text));
  }

  read(kept: StoredValue | undefined): Promise<Json> {
    return this.retryTransient(() => this.journal.values.read(kept));
  }

  retryTransient<T>(work: () => Promise<T>): Promise<T> {
    return retryTransient(work, () => !this.#stopped);
  }

  /** Something outside the run that follows from what is recorded. It is done again after a take-over. */
  effect(key: string, work: () => Promise<unknown>): void {
    this.spawn(() =>
      this.#effects.take(key, async () => {
        await this.journal.flush();
        if (!this.#stopped) await this.retryTransient(work);
      }),
    );
  }

  spawn(task: () => Promise<unknown>): void {
    if (this.#stopped) return;
    this.#tasks++;
    Promise.resolve()
      .then(task)
      .then(() => {
        if (--this.#tasks === 0 && !this.#stopped) this.#hooks.rested();
      })
      .catch((error: unknown) => this.#stopped || this.#hooks.broke(error));
  }

  /** Leaves the run as it is recorded. Returns when it next needs waking. */
  stop(): number | undefined {
    this.#stopped = true;
    this.abortCalls(new PcxError("cancelled", "this host let go of the run"));
    return this.disarm();
  }
}

export function shortFailure(error: unknown): Failure {
  const failure = failureOf(error);
  return { ...failure, detail: failure.detail.slice(0, MAX_DETAIL_LENGTH) };
}
