import { closeSync, openSync, unlinkSync, writeFileSync, writeSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { Worker } from "node:worker_threads";
import type { Context } from "pcx-mesh/module";

const MB = 1024 * 1024;

function times<Item>(count: number, make: (index: number) => Item): Item[] {
  return Array.from({ length: count }, (_, index) => make(index));
}

/** Each takes no more than the amount asked, so a wall that fails harms nothing. */
export const CONSUMERS: Readonly<Record<string, (amount: number) => unknown[]>> = {
  memory: (megabytes) => times(megabytes, () => Buffer.alloc(MB, 1)),
  heap: (megabytes) => times(megabytes, (index) => Array(MB / 8).fill(index + 0.5)),
  scratch: (megabytes) => times(megabytes, (index) => writeFileSync(join(tmpdir(), `${index}`), Buffer.alloc(MB, 1))),
  deletedScratch: (megabytes) => {
    const file = openSync(join(tmpdir(), "hidden"), "w");
    unlinkSync(join(tmpdir(), "hidden"));
    return times(megabytes, () => writeSync(file, Buffer.alloc(MB, 1)));
  },
  emptyFiles: (count) => times(count, (index) => closeSync(openSync(join(tmpdir(), `empty-${index}`), "w"))),
  openFiles: (count) => times(count, () => quietly(() => openSync("/dev/null", "r"))),
  threads: (count) =>
    times(count, () => quietly(() => new Worker("setTimeout(() => {}, 9000)", { eval: true }).on("error", () => {}))),
};

function quietly(attempt: () => unknown): unknown {
  try {
    return attempt();
  } catch (error) {
    return error;
  }
}

async function repeatFor(durationMs: number, act: () => void): Promise<void> {
  for (const until = Date.now() + durationMs; Date.now() < until; await sleep(1)) act();
}

export const MISBEHAVIOURS: Readonly<Record<string, (ctx: Context) => unknown>> = {
  exit: () => process.exit(3),
  crash: () =>
    new Promise(() => {
      process.nextTick(() => {
        throw new RangeError("out of luck");
      });
    }),
  hang: () => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 60_000),
  floodLog: (ctx) => repeatFor(20_000, () => ctx.log("x".repeat(20_000))),
  floodOutput: () => times(20_000, () => console.log("x".repeat(20_000))),
  garbageBytes: () => writeSync(3, Buffer.alloc(64 * 1024, 0xff)),
  garbageReply: () => {
    JSON.stringify = () => "not JSON";
  },
};
