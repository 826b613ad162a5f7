import { ranOutOfHeap } from "./runtimes/node.ts";
import { type Bounds, describeBound, type ExitStatus } from "./sandbox/sandbox.ts";

/** Why a module's process ended, if it passed a bound or never ran. `lastErrors` is the end of its standard error. */
export function forcedEnding(
  { bound, launchError }: ExitStatus,
  lastErrors: string,
  bounds: Bounds,
): string | undefined {
  const passed = bound ?? (ranOutOfHeap(lastErrors) ? "memoryBytes" : undefined);
  if (passed) return describeBound(passed, bounds);
  return launchError ? `could not be started: ${launchError}` : undefined;
}
