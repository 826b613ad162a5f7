/** What gauge.ts tells the harness from inside a process. */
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
  /** Resident, without V8's heap, whose young generation alone swings by 100 MB. */
  readonly outsideHeap: number;
}

/** Not on the process's disk, which a fault may fill. */
export function memoryFile(pid: number): string {
  return join(RUN_FOLDER, `memory-${pid}.json`);
}

export function memoryOf(pid: number): Memory | undefined {
  return existsSync(memoryFile(pid)) ? JSON.parse(readFileSync(memoryFile(pid), "utf8")) : undefined;
}

/** `status` is a process's file of that name in /proc. */
export function anonymousBytesIn(status: string): number {
  return Number(/RssAnon:\s*(\d+)/.exec(status)?.[1]) * KiB;
}
