import type { Readable } from "node:stream";
import type { Timeouts } from "../limits/timeouts.ts";
import type { Watchdog } from "../limits/watchdog.ts";
import { noteSpent } from "./spent-bytes.ts";

/** A slow caller is held to `idle` alone. An upstream that takes no more is as late as one that does not answer. */
export function watchUpload(
  body: Readable,
  { headersMs, idleMs }: Timeouts,
  observer: { readonly watchdog: Watchdog; onBodySent(bytes: number): void },
  hasReply: () => boolean,
): void {
  const { watchdog } = observer;
  const isWaiting = (): boolean => !hasReply() && !body.readableEnded;
  watchdog.expect("traffic", idleMs);
  body.on("data", ({ length }: Buffer) => {
    observer.onBodySent(length);
    watchdog.progress();
    noteSpent(length);
  });
  body.on("end", () => hasReply() || watchdog.expect("reply", headersMs));
  if (idleMs <= headersMs) return;
  body.on("pause", () => isWaiting() && watchdog.expect("reply", headersMs));
  body.on("resume", () => isWaiting() && watchdog.expect("traffic", idleMs));
}
