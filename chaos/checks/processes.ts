/** What the kernel says of the processes on the fleet's machines. */
import { readdirSync, readFileSync, readlinkSync, statSync } from "node:fs";
import { type Resident, residentOf } from "../fleet/memory.ts";
import { NAMES, type Name } from "../fleet/names.ts";
import { type Verdict, verdict } from "./verdict.ts";

export interface Process extends Resident {
  readonly machine: Name;
  readonly pid: number;
  readonly command: string;
  readonly descriptors: number;
}

export function listProcesses(): Process[] {
  const byNetwork = new Map(NAMES.map((name) => [`net:[${statSync(`/run/netns/${name}`).ino}]`, name]));
  return readdirSync("/proc")
    .filter((entry) => /^\d+$/.test(entry))
    .flatMap((pid) => {
      try {
        const machine = byNetwork.get(readlinkSync(`/proc/${pid}/ns/net`));
        if (!machine) return [];
        return {
          machine,
          pid: Number(pid),
          command: readFileSync(`/proc/${pid}/cmdline`, "utf8").replaceAll("\0", " ").trim(),
          ...residentOf(Number(pid)),
          descriptors: readdirSync(`/proc/${pid}/fd`).length,
        };
      } catch (error) {
        // It ended while it was being read.
        if (["ENOENT", "ESRCH"].includes((error as NodeJS.ErrnoException).code ?? "")) return [];
        throw error;
      }
    });
}

/** Of the time that the harness has wanted a CPU, the share that it has spent waiting for one. */
export function shareSpentWaiting(): number {
  const [ran = 0, waited = 0] = readFileSync("/proc/self/schedstat", "utf8").split(" ").map(Number);
  return waited / (ran + waited);
}

export function noneLeft(before: readonly Process[], after: readonly Process[]): Verdict {
  const left = after.map(({ machine, pid, command }) => `${machine} still runs ${command} (${pid})`);
  return verdict("no process is left", { "processes before the stop": before.length }, left);
}
