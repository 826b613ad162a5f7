import { execFileSync } from "node:child_process";
import { closeSync, openSync } from "node:fs";
import { devNull } from "node:os";
import { setTimeout as sleep } from "node:timers/promises";

/** What "unlimited" counts as. It is Linux's usual ceiling. */
const MAX_DESCRIPTORS = 1_048_576;

/** Enough to load code, which opens several files at once, or to start a process. */
const SPARE_DESCRIPTORS = 32;
const LOOK_AGAIN_MS = 250;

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

/** Resolves once descriptors are free. For work that gets one try, such as an `import()`: Node remembers its failure. */
export async function whenDescriptorsAreFree(): Promise<void> {
  while (!hasSpareDescriptors()) await sleep(LOOK_AGAIN_MS);
}

/** Calls `load` once, when first asked and descriptors are free. */
export function lazy<T>(load: () => Promise<T>): () => Promise<T> {
  let loading: Promise<T> | undefined;
  return () => (loading ??= whenDescriptorsAreFree().then(load));
}

export function hasSpareDescriptors(count = SPARE_DESCRIPTORS): boolean {
  const opened: number[] = [];
  try {
    while (opened.length < count) opened.push(openSync(devNull, "r"));
    return true;
  } catch (error) {
    return !isOutOfDescriptors(error);
  } finally {
    for (const descriptor of opened) closeSync(descriptor);
  }
}
