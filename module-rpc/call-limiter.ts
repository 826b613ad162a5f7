import type { Signal } from "../platform/signal.ts";
import { PcxError } from "../proto/failure.ts";
import { type Call, UndeliveredError } from "../proto/module/call.ts";
import type { JsonObject } from "../proto/module/json.ts";
import { MAX_TIMER_MS } from "../proto/units.ts";

export const MAX_WAITING_CALLS = 4096;

export interface StartedCall {
  /** The call holds its place until this settles. */
  readonly done: Promise<JsonObject>;
  /** Tells the tool that nobody waits for it any more. */
  cancel(reason: PcxError): void;
}

/** Lets a module's calls run a bounded number at a time, oldest first, and ends each by its deadline or signal. */
export class CallLimiter {
  readonly #module: string;
  /** Not a `Set`, for the reason that `Roster` gives. It is short enough to search for one that gives up. */
  readonly #waiting: (() => void)[] = [];
  #running = 0;
  #concurrency: number;
  #admitting = false;

  constructor(module: string, concurrency: number) {
    this.#module = module;
    this.#concurrency = concurrency;
  }

  get running(): number {
    return this.#running;
  }

  get waiting(): number {
    return this.#waiting.length;
  }

  /** 0 holds every call back. */
  setConcurrency(concurrency: number): void {
    this.#concurrency = concurrency;
    this.#admit();
  }

  pass(call: Call, signal: Signal, start: () => StartedCall): Promise<JsonObject> {
    return new Promise((resolve, reject) => {
      const tool = `${this.#module}.${call.tool}`;
      const timeLeftMs = call.context.deadline - Date.now();
      if (this.#waiting.length >= MAX_WAITING_CALLS) {
        throw new UndeliveredError("overloaded", `${MAX_WAITING_CALLS} calls wait for ${this.#module}; try again soon`);
      }

      let started: StartedCall | undefined;
      const giveUp = (code: "timeout" | "cancelled", what: string): void => {
        stopWatching();
        const place = this.#waiting.indexOf(run);
        if (place >= 0) this.#waiting.splice(place, 1);
        const reason = started
          ? new PcxError(code, `${tool} ${what}`)
          : new UndeliveredError(code, `${tool} ${what}, and had not started`);
        reject(reason);
        started?.cancel(reason);
      };
      const onAbort = (): void => giveUp("cancelled", "was cancelled");
      const onDeadline = (): void => giveUp("timeout", `passed its deadline of ${Math.max(timeLeftMs, 0)} ms`);
      const stopWatching = (): void => {
        clearTimeout(timer);
        signal.removeEventListener("abort", onAbort);
      };
      const run = async (): Promise<void> => {
        this.#running++;
        try {
          started = start();
          resolve(await started.done);
        } catch (error) {
          reject(error);
        }
        stopWatching();
        this.#running--;
        this.#admit();
      };

      const timer = setTimeout(onDeadline, Math.min(Math.max(timeLeftMs, 1), MAX_TIMER_MS));
      signal.addEventListener("abort", onAbort);
      if (signal.aborted) onAbort();
      else if (timeLeftMs <= 0) onDeadline();
      else {
        this.#waiting.push(run);
        this.#admit();
      }
    });
  }

  #admit(): void {
    // A call that fails as it starts comes straight back here; the loop below is already serving the next.
    if (this.#admitting) return;
    this.#admitting = true;
    while (this.#running < this.#concurrency && this.#waiting.length > 0) this.#waiting.shift()?.();
    this.#admitting = false;
  }
}
