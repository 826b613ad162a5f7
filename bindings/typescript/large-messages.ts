// Each step of a message's way leaves another copy of it behind. With large ones, that would pass a module's bound.
import { setImmediate as nextTurn } from "node:timers/promises";
import type { Frame } from "../../proto/module/frames.ts";
import { MiB } from "../../proto/units.ts";

export const LARGE_BYTES = 4 * MiB;

let lastSent: Promise<unknown> = Promise.resolve();
let lastInLine: Promise<unknown> = Promise.resolve();

export function collectGarbage(): void {
  globalThis.gc?.();
}

export function isLarge({ call, output, toolCall }: Frame): boolean {
  return ((call?.input ?? output ?? toolCall?.input)?.length ?? 0) > LARGE_BYTES;
}

/** Frees what a large frame left behind on its way here, and what it is about to leave. */
export function tidyAround(frame: Frame): Frame {
  if (isLarge(frame)) {
    collectGarbage();
    setImmediate(collectGarbage);
  }
  return frame;
}

/** `written` resolves once a large message has left the process. */
export function noteLargeSend(written: Promise<unknown>): void {
  lastSent = written.then(() => nextTurn()).then(collectGarbage);
}

/** Resolves for one waiter at a time, when no large message is on its way out. The waiter must reply at once. */
export function roomForLargeReply(): Promise<unknown> {
  lastInLine = lastInLine.then(() => nextTurn()).then(() => lastSent);
  return lastInLine;
}
