import { setImmediate as nextTurn, setTimeout as sleep } from "node:timers/promises";
import type { Logger } from "pino";
import { messageOf } from "../proto/failure.ts";

const SLICE_MS = 2;

/** Goes through a long list, and lets the event loop serve requests after each few milliseconds of it. */
export async function inSlices<T>(items: Iterable<T>, visit: (item: T) => Promise<unknown> | unknown): Promise<void> {
  let endsAt = performance.now() + SLICE_MS;
  for (const item of items) {
    const visiting = visit(item);
    if (visiting instanceof Promise) await visiting;
    if (performance.now() < endsAt) continue;
    await nextTurn();
    endsAt = performance.now() + SLICE_MS;
  }
}

/** Runs one at a time. Each call is answered by a run that starts after it, which calls made meanwhile share. */
export function coalesce(job: () => Promise<void>): () => Promise<void> {
  let last: Promise<void> = Promise.resolve();
  let waiting: Promise<void> | undefined;
  const start = (): Promise<void> => {
    waiting = undefined;
    return job();
  };
  return () => {
    waiting ??= last.then(start, start);
    last = waiting;
    return waiting;
  };
}

/** Runs one piece of work at a time for each key. */
export class KeyedMutex {
  readonly #last = new Map<string, Promise<unknown>>();

  take<T>(key: string, work: () => Promise<T>): Promise<T> {
    const outcome = (this.#last.get(key) ?? Promise.resolve()).then(work);
    const forget = (): void => void (this.#last.get(key) === settled && this.#last.delete(key));
    const settled: Promise<void> = outcome.then(forget, forget);
    this.#last.set(key, settled);
    return outcome;
  }
}

/** Resolves when the work ends, however it ends, or when the time is up. */
export function waitAtMost(timeoutMs: number, work: Promise<unknown>): Promise<void> {
  return new Promise((resolve) => {
    const done = (): void => {
      clearTimeout(timer);
      resolve();
    };
    const timer = setTimeout(done, timeoutMs);
    work.then(done, done);
  });
}

/** Resolves when the time is up, or as soon as the signal aborts. It keeps no process alive. */
export function pause(ms: number, signal: AbortSignal): Promise<void> {
  return sleep(ms, undefined, { signal, ref: false }).catch(() => {});
}

export interface FailureLog {
  failed(error: unknown): void;
  succeeded(): void;
}

/** For work that is retried many times a second: one line when it starts to fail, and one when it works again. */
export function logFailures(log: Logger, words: { failing: string; recovered: string }): FailureLog {
  let failing = false;
  return {
    failed(error): void {
      if (!failing) log.warn(`${words.failing}: ${messageOf(error)}`);
      failing = true;
    },
    succeeded(): void {
      if (failing) log.info(words.recovered);
      failing = false;
    },
  };
}

/** Does a job again and again, with a pause before each turn, until it is stopped. */
export function repeatEvery(job: () => Promise<void>, pauseMs: number, failures: FailureLog): () => void {
  let stopped = false;
  const timer = setTimeout(async () => {
    await job().then(failures.succeeded, (error: unknown) => stopped || failures.failed(error));
    if (!stopped) timer.refresh();
  }, pauseMs).unref();
  return () => {
    stopped = true;
    clearTimeout(timer);
  };
}
