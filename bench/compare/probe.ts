/** A light, steady caller in a thread of its own, so that the load which the bench makes cannot hold it up. */
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { parentPort, Worker, workerData } from "node:worker_threads";
import { statusOf } from "./get.ts";

const PAUSE_MS = 10;

export interface Probe {
  readonly url: string;
  readonly headers: Readonly<Record<string, string>>;
  /** Of the process that serves it. */
  readonly pid: number;
}

export interface Stall {
  readonly longestMs: number;
  /** The most CPU time that the server's event loop used during one request. A busy machine barely changes it. */
  readonly longestCpuMs: number;
  readonly failed: number;
}

/** Sends requests one after another, each on a new connection, for as long as the work lasts. */
export async function stallDuring<T>(probe: Probe, work: () => Promise<T>): Promise<[Stall, T]> {
  const thread = new Worker(new URL(import.meta.url), { workerData: probe });
  try {
    await once(thread, "message");
    const result = await work();
    thread.postMessage("stop");
    return [(await once(thread, "message"))[0], result];
  } finally {
    await thread.terminate();
  }
}

async function isServed({ url, headers }: Probe): Promise<boolean> {
  return (await statusOf(url, { headers, agent: false })) === 200;
}

if (parentPort) {
  const probe: Probe = workerData;
  const cpuMs = (): number => Number.parseInt(readFileSync(`/proc/${probe.pid}/schedstat`, "utf8"), 10) / 1e6;
  const stall = { longestMs: 0, longestCpuMs: 0, failed: 0 };
  let stopped = false;
  parentPort.once("message", () => (stopped = true));
  await isServed(probe);
  parentPort.postMessage("ready");
  while (!stopped) {
    const [sentAt, cpuBefore] = [performance.now(), cpuMs()];
    if (!(await isServed(probe))) stall.failed++;
    stall.longestMs = Math.max(stall.longestMs, performance.now() - sentAt);
    stall.longestCpuMs = Math.max(stall.longestCpuMs, cpuMs() - cpuBefore);
    await sleep(PAUSE_MS);
  }
  parentPort.postMessage(stall);
}
