import { setImmediate as nextTurn, setTimeout as sleep } from "node:timers/promises";
import type { Stop } from "../../../mesh/mesh.ts";
import { hasCode } from "../../../proto/failure.ts";
import { HOUR, SECOND } from "../../../proto/units.ts";

const SLICE_MS = 20;
const FIRST_PAUSE_MS = 50;
const LONGEST_PAUSE_MS = SECOND;

/** Rings at a time on the wall clock, however far off. A timer alone overflows, and stands still while a machine sleeps. */
export function setAlarm(at: number, ring: () => void): Stop {
  const arm = (): NodeJS.Timeout => setTimeout(look, Math.min(Math.max(at - Date.now(), 0), HOUR)).unref();
  let timer = arm();
  function look(): void {
    if (Date.now() >= at) ring();
    else timer = arm();
  }
  return () => clearTimeout(timer);
}

export function isTransient(error: unknown): boolean {
  return (["unavailable", "outcome_unknown", "overloaded", "timeout"] as const).some((code) => hasCode(error, code));
}

/** Retries idempotent work, with backoff, until the store or the other host is back. */
export async function retryTransient<T>(work: () => Promise<T>, isWanted: (error: unknown) => boolean): Promise<T> {
  for (let pauseMs = FIRST_PAUSE_MS; ; pauseMs = Math.min(pauseMs * 2, LONGEST_PAUSE_MS)) {
    try {
      return await work();
    } catch (error) {
      if (!isTransient(error) || !isWanted(error)) throw error;
      await sleep(pauseMs);
      if (!isWanted(error)) throw error;
    }
  }
}

let slice: { readonly endsAt: number; readonly over: Promise<void> } | undefined;

/** Runs `work` when expressions have not just had their share of the event loop. */
export async function inTurn<T>(work: () => T): Promise<T> {
  while (slice && performance.now() > slice.endsAt) await slice.over;
  slice ??= {
    endsAt: performance.now() + SLICE_MS,
    over: nextTurn().then(() => {
      slice = undefined;
    }),
  };
  return work();
}
