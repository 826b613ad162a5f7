import { setTimeout as sleep } from "node:timers/promises";

const POLL_MS = 200;

/** Asks until the answer is true, and says whether it came to that in time. A failure to answer is a no. */
export async function becomes(isSo: () => boolean | Promise<boolean>, withinMs: number): Promise<boolean> {
  for (const deadline = Date.now() + withinMs; Date.now() < deadline; await sleep(POLL_MS)) {
    try {
      if (await isSo()) return true;
    } catch {}
  }
  return false;
}
