import { execFileSync } from "node:child_process";

/** What "unlimited" counts as. It is Linux's usual ceiling. */
const MAX_DESCRIPTORS = 1_048_576;

let limit: number | undefined;

/** How many files and sockets this process may have open. Node raises that to the hard limit as it starts. */
export function descriptorLimit(): number {
  // Node has no getrlimit, and a child inherits the limit.
  limit ??= Number(execFileSync("/bin/sh", ["-c", "ulimit -n"], { encoding: "utf8" })) || MAX_DESCRIPTORS;
  return limit;
}

export function isOutOfDescriptors(error: unknown): boolean {
  const code = (error as NodeJS.ErrnoException | undefined)?.code;
  return code === "EMFILE" || code === "ENFILE";
}
