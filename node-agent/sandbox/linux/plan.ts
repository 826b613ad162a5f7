import { existsSync, realpathSync, statSync } from "node:fs";
import { dirname } from "node:path";
import { RELAY } from "../../../proto/module/relay.ts";
import type { Job } from "../sandbox.ts";
import { type LandlockRule, SIGNALS_SCOPED_FROM_ABI } from "./landlock.ts";
import type { Plan } from "./launcher.ts";
import { readOrEmpty } from "./proc.ts";
import { seccompFilter } from "./seccomp.ts";

const [RLIMIT_CORE, RLIMIT_NPROC, RLIMIT_NOFILE] = [4, 6, 7];

/** What any program needs to start. No folder of programs is here, and nothing of /etc but these files. */
const SYSTEM_PATHS: Readonly<Record<LandlockRule["access"], readonly string[]>> = {
  read: [
    ...["/lib", "/lib64", "/usr/lib", "/usr/lib64", "/usr/local/lib", "/usr/share"],
    ...["/etc/ld.so.cache", "/etc/localtime", "/dev/random", "/dev/urandom", "/dev/zero"],
    ...["/proc/cpuinfo", "/proc/meminfo", "/proc/stat", "/sys/devices/system/cpu"],
  ],
  write: ["/dev/null"],
  execute: [
    "/lib64/ld-linux-x86-64.so.2",
    "/lib/ld-linux-aarch64.so.1",
    "/lib/ld-musl-x86_64.so.1",
    "/lib/ld-musl-aarch64.so.1",
  ],
};

export interface KernelSupport {
  readonly landlockAbi: number;
  readonly systemRules: readonly LandlockRule[];
  /** Set when the agent is root. */
  readonly become: number | undefined;
}

export function systemRules(): LandlockRule[] {
  return (["read", "write", "execute"] as const).flatMap((access) =>
    SYSTEM_PATHS[access].filter(existsSync).map((path) => ({ path: realpathSync(path), access })),
  );
}

export function planFor(job: Job, pid: number, scratch: string, machine: KernelSupport): Plan {
  const { kind, bounds, directories } = job;
  const rules = (access: LandlockRule["access"], paths: readonly string[]): LandlockRule[] =>
    paths.map((path) => ({ path, access }));
  return {
    argv: [job.program, ...job.args],
    env: Object.entries({ HOME: scratch, TMPDIR: scratch, ...job.env }).map(([name, value]) => `${name}=${value}`),
    cwd: job.cwd,
    descriptors: kind === "module" ? 4 : 3,
    rlimits: [
      [RLIMIT_CORE, 0],
      [RLIMIT_NOFILE, bounds.openFiles],
      // A backstop for a fork bomb between two readings. The kernel counts all of a user's threads against it.
      ...(kind === "family" ? [[RLIMIT_NPROC, threadsOnMachine() + 2 * bounds.processes] as const] : []),
    ],
    become: machine.become,
    // A granted directory is seldom the sandbox user's own, and code may lie below root's home.
    overrideModes: directories.length > 0 || !job.code.every((path) => anyoneMayEnter(dirname(path))),
    paths: [
      ...machine.systemRules,
      // The C library finds the main thread's stack in `maps`, and Deno gives up if it cannot.
      ...rules("read", [...job.code, `/proc/${pid}/stat`, `/proc/${pid}/maps`]),
      ...rules("execute", job.programs),
      ...rules(job.readOnly ? "read" : "write", [scratch]),
      ...directories.map(({ path, write }): LandlockRule => ({ path, access: write ? "write" : "read" })),
    ],
    relay: job.onConnection && RELAY,
    filter: seccompFilter(job, pid, machine.landlockAbi >= SIGNALS_SCOPED_FROM_ABI).toString("base64"),
  };
}

function anyoneMayEnter(folder: string): boolean {
  return folder === "/" || ((statSync(folder).mode & 0o001) !== 0 && anyoneMayEnter(dirname(folder)));
}

function threadsOnMachine(): number {
  return Number(/\/(\d+)/.exec(readOrEmpty("/proc/loadavg"))?.[1] ?? 0);
}
