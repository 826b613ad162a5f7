import type { ChildProcess } from "node:child_process";
import { constants } from "node:os";
import type { Duplex } from "node:stream";
import { finished } from "node:stream/promises";
import { PcxError } from "../../proto/failure.ts";
import type { Confined } from "./sandbox.ts";

type Streams = Pick<Confined, "stdin" | "stdout" | "stderr" | "channel">;

/** A child's first four descriptors. Their errors only say that it has gone, which its exit says too. */
export function streamsOf(child: ChildProcess): Streams & { pid: number } {
  child.on("error", () => {});
  const { pid, stdin, stdout, stderr } = child;
  if (pid === undefined || !stdin || !stdout || !stderr) {
    throw new PcxError(
      "overloaded",
      "this machine cannot start another process; check its limits on processes and files",
    );
  }
  for (const stream of child.stdio) stream?.on("error", () => {});
  return { pid, stdin, stdout, stderr, channel: child.stdio[3] as Duplex };
}

export function exitCodeOf(child: ChildProcess): Promise<number> {
  return new Promise((resolve) => {
    child.once("exit", (code, signal) => resolve(signal ? 128 + constants.signals[signal] : (code ?? 0)));
  });
}

export async function outputRead({ stdout, stderr }: Streams): Promise<void> {
  await Promise.allSettled([stdout, stderr].map((stream) => finished(stream.resume(), { writable: false })));
}
