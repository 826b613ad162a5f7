// Each step of a message's way leaves another copy of it behind. With large ones, that would pass a module's bound.
import { setImmediate as nextTurn } from "node:timers/promises";
import { MiB } from "../../proto/units.ts";

export const LARGE_BYTES = 4 * MiB;

let lastSent: Promise<unknown> = Promise.resolve();
let lastInLine: Promise<unknown> = Promise.resolve();

export function collectGarbage(): void {
  globalThis.gc?.();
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
