/** What a process holds: as gauge.ts tells it from inside, and as the kernel does. */
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { KiB } from "../../proto/units.ts";
import { RUN_FOLDER } from "../seal.ts";

/** Sizes are in bytes. */
export interface Memory {
  /** The full collections that V8 has made so far. */
  readonly collections: number;
  /** Used in V8's heap, without the young generation and compiled code. */
  readonly heap: number;
  /** Taken from `malloc` and not given back: buffers, TLS, HTTP/2, LMDB and V8's own tables. */
  readonly malloc: number;
}

/** Not on the process's disk, which a fault may fill. */
export function memoryFile(pid: number): string {
  return join(RUN_FOLDER, `memory-${pid}.json`);
}

export function memoryOf(pid: number): Memory | undefined {
  return existsSync(memoryFile(pid)) ? JSON.parse(readFileSync(memoryFile(pid), "utf8")) : undefined;
}

/** In bytes, without mapped files: those are the kernel's to take back. */
export interface Resident {
  readonly resident: number;
  /** Without V8's pages, of which the young generation's alone swing by 100 MB. */
  readonly outsideHeap: number;
}

/** V8's own count will not do: it leaves out the pages that it keeps for later, so they would pass for a leak. */
export function residentOf(pid: number): Resident {
  const mappings = readFileSync(`/proc/${pid}/smaps`, "latin1").matchAll(/^Anonymous: +(\d+).*?^VmFlags:([^\n]*)/gms);
  let [resident, outsideHeap] = [0, 0];
  for (const [, size, flags] of mappings) {
    resident += Number(size) * KiB;
    // V8 marks its mappings "do not copy on fork".
    if (!flags?.includes(" dc")) outsideHeap += Number(size) * KiB;
  }
  return { resident, outsideHeap };
}
