/** Loaded into each pcx process of a soak, to write down what only it can see of its memory. It starts no collection. */
import { renameSync, writeFileSync } from "node:fs";
import { constants, type NodeGCPerformanceDetail, type PerformanceEntry, PerformanceObserver } from "node:perf_hooks";
import { getHeapSpaceStatistics } from "node:v8";
import { isMainThread } from "node:worker_threads";
import koffi from "koffi";
import { SECOND } from "../../proto/units.ts";
import { type Memory, memoryFile } from "./memory.ts";

const WRITE_EVERY_MS = 2 * SECOND;
/** Of glibc's `struct mallinfo2`. */
const FIELDS = "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost".split(" ");
const MallocInfo = koffi.struct(Object.fromEntries(FIELDS.map((field) => [field, "size_t"])));
const mallocInfo = koffi.load("libc.so.6").func("mallinfo2", MallocInfo, []);

let collections = 0;

function isFull(entry: PerformanceEntry & { detail?: unknown }): boolean {
  return (entry.detail as NodeGCPerformanceDetail).kind === constants.NODE_PERFORMANCE_GC_MAJOR;
}

function measure(): Memory {
  const old = getHeapSpaceStatistics().filter(({ space_name: name }) => !/^(new|code|trusted)_/.test(name));
  const { uordblks: inArenas, hblkhd: mapped } = mallocInfo();
  return {
    collections,
    heap: old.reduce((sum, { space_used_size: used }) => sum + used, 0),
    malloc: inArenas + mapped,
  };
}

function writeDown(): void {
  const file = memoryFile(process.pid);
  try {
    writeFileSync(`${file}.new`, JSON.stringify(measure()));
    renameSync(`${file}.new`, file);
  } catch (error) {
    // A fault may leave the process no descriptor.
    if ((error as NodeJS.ErrnoException).code !== "EMFILE") throw error;
  }
}

if (isMainThread) {
  new PerformanceObserver((list) => (collections += list.getEntries().filter(isFull).length)).observe({ type: "gc" });
  setInterval(writeDown, WRITE_EVERY_MS).unref();
}
