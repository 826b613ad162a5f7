import { realpathSync } from "node:fs";
import { MiB } from "../../proto/units.ts";
import { librariesOf } from "../paths.ts";
import type { Bounds } from "../sandbox/sandbox.ts";

/** Modules run on the Node that runs pcx. */
export const NODE = realpathSync(process.execPath);
export const NODE_LIBRARIES = librariesOf(NODE);

/** Otherwise Node dies reading OpenSSL's configuration, which the sandbox refuses. */
export const NODE_ENVIRONMENT = { OPENSSL_CONF: "/dev/null" };

/** V8 sizes its heap by the machine's memory, and so would not collect garbage before the module's bound. */
export function heapFlags({ memoryBytes }: Bounds): string[] {
  return [`--max-old-space-size=${Math.ceil((0.75 * memoryBytes) / MiB)}`, "--expose-gc"];
}

export function nodeArguments(entry: string, bounds: Bounds): string[] {
  return [...heapFlags(bounds), entry];
}

/** In the words of Node, of Deno, and of either's workers. */
export function ranOutOfHeap(stderr: string): boolean {
  return /^FATAL ERROR: .*heap out of memory|^# Fatal JavaScript out of memory|^Error: .*JS heap out of memory/m.test(
    stderr,
  );
}
