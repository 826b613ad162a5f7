/** The limit on the time that one expression may take. */
import { createContext, Script } from "node:vm";
import { hasSpareDescriptors, whenDescriptorsAreFree } from "../../../platform/descriptors.ts";
import { PcxError } from "../../../proto/failure.ts";
import { SECOND } from "../../../proto/units.ts";

export const TIME_LIMIT_MS = SECOND;
const STARVED_TIME_LIMIT_MS = 3 * SECOND;
/** Node's watchdog starts an event loop, and aborts the process if that cannot open its files. */
const WATCHDOG_DESCRIPTORS = 8;

export const NO_DESCRIPTORS = new PcxError(
  "overloaded",
  "this host has no file descriptors left for a workflow's expressions; try again, or raise its ulimit -n",
);

const watchdog = { context: createContext({ work: undefined }), script: new Script("work()") };

export function withinTimeLimit<T>(work: () => T, timeout = TIME_LIMIT_MS): T {
  if (!hasSpareDescriptors(WATCHDOG_DESCRIPTORS)) throw NO_DESCRIPTORS;
  const before = process.cpuUsage();
  watchdog.context.work = work;
  try {
    return watchdog.script.runInContext(watchdog.context, { timeout });
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code !== "ERR_SCRIPT_EXECUTION_TIMEOUT") throw error;
    // The watchdog goes by the clock, and a busy machine is not the expression's fault.
    const wasStarved = process.cpuUsage(before).user / 1000 < timeout / 2;
    if (wasStarved && timeout === TIME_LIMIT_MS) return withinTimeLimit(work, STARVED_TIME_LIMIT_MS);
    throw new Error(`it ran for over ${TIME_LIMIT_MS} ms; do that work in a tool`);
  } finally {
    watchdog.context.work = undefined;
  }
}

/** For work on expressions that must not fail a run for want of descriptors. It may be begun several times. */
export async function waitingForDescriptors<T>(work: () => T | Promise<T>): Promise<T> {
  for (;;) {
    try {
      return await work();
    } catch (error) {
      if (error !== NO_DESCRIPTORS) throw error;
    }
    await whenDescriptorsAreFree();
  }
}
