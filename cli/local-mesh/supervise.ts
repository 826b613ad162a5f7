import type { ChildProcess } from "node:child_process";
import { once } from "node:events";
import type { Logger } from "pino";
import { PcxError } from "../../proto/failure.ts";

export interface SuperviseDeps {
  readonly log: Logger;
  onStop(stop: () => Promise<void>): unknown;
}

/** Stops the child with its supervisor. One that ends sooner is not replaced, so that its loss can be watched. */
export async function supervise<T>(
  supervisor: SuperviseDeps,
  name: string,
  child: ChildProcess,
  ready: Promise<T>,
): Promise<T> {
  const closed = once(child, "close");
  // Ctrl-C reaches every child at once, and that is no loss.
  const tellOfLoss = (code: number | null): void => {
    if (code !== 0) supervisor.log.warn(`${name} has ended`);
  };
  supervisor.onStop(async () => {
    child.off("close", tellOfLoss).kill();
    await closed.catch(() => {});
  });
  const ended = closed.then(() => Promise.reject(new PcxError("unavailable", `${name} ended as it started`)));
  const result = await Promise.race([ready, ended]);
  child.once("close", tellOfLoss);
  return result;
}
