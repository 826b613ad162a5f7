import { randomBytes } from "node:crypto";
import { accessSync, constants, existsSync, mkdirSync, readdirSync, rmdirSync, writeFileSync } from "node:fs";
import { rmdir, writeFile } from "node:fs/promises";
import { basename, dirname, join } from "node:path";
import { call } from "../libc.ts";
import type { Bounds } from "../sandbox.ts";
import type { Metering, ResourceMeter } from "./meter.ts";
import { fieldOf, readOrEmpty, statusOf } from "./proc.ts";

const MOUNT = "/sys/fs/cgroup";
/** Under version 2, a cgroup with children holds no process itself, so the agent moves here. */
const AGENT_LEAF = "pcx-agent";

/** The folders in which each job's cgroup is made. Under version 2 they are one. */
interface Parents {
  readonly version: 1 | 2;
  readonly memory: string;
  readonly pids: string;
}

/** Meters by cgroups below the agent's own, so that its own bounds still cover them. Undefined if it may make none. */
export function cgroupMetering(): Metering | undefined {
  let parents: Parents;
  try {
    parents = existsSync(join(MOUNT, "cgroup.controllers")) ? claimVersion2() : findVersion1();
    for (const folder of [parents.memory, parents.pids]) removeAbandoned(folder);
  } catch {
    return undefined;
  }
  return {
    name: `cgroup v${parents.version}`,
    everyMs: 250,
    start: (leader, _members, bounds) => startMeter(parents, leader, bounds),
  };
}

function ownCgroup(controller: string): string {
  const lines = readOrEmpty("/proc/self/cgroup").split("\n");
  const path = lines.map((line) => /^\d+:([^:]*):(.*)/.exec(line)).find((match) => match?.[1] === controller)?.[2];
  if (path === undefined) throw new Error(`there is no ${controller} cgroup`);
  const folder = join(MOUNT, controller, path);
  accessSync(folder, constants.W_OK);
  return folder;
}

function findVersion1(): Parents {
  return { version: 1, memory: ownCgroup("memory"), pids: ownCgroup("pids") };
}

function claimVersion2(): Parents {
  const own = ownCgroup("");
  const parent = basename(own) === AGENT_LEAF ? dirname(own) : own;
  if (parent === own) {
    // Root may write anywhere, but systemd stops a whole service for one process out of memory, unless it delegates.
    if (process.getuid?.() === 0 && existsSync("/run/systemd/system")) call("getxattr", own, "trusted.delegate", 0, 0);
    const offered = readOrEmpty(join(own, "cgroup.controllers")).split(/\s/);
    const members = readOrEmpty(join(own, "cgroup.procs")).match(/\d+/g) ?? [];
    const alone = members.map(Number).every(isOwnProcess);
    if (!alone || !offered.includes("memory") || !offered.includes("pids")) throw new Error(`${own} is not ours`);
    mkdirSync(join(own, AGENT_LEAF), { recursive: true });
    for (const pid of members) writeFileSync(join(own, AGENT_LEAF, "cgroup.procs"), pid);
  }
  writeFileSync(join(parent, "cgroup.subtree_control"), "+memory +pids");
  return { version: 2, memory: parent, pids: parent };
}

/** This one, or one that descends from it, as the gateway's workers do under `pcx up`. */
function isOwnProcess(pid: number): boolean {
  return pid === process.pid || (pid > 1 && isOwnProcess(fieldOf(statusOf(pid), "PPid")));
}

/** Those of an agent that was killed. One that still holds a process cannot be removed. */
function removeAbandoned(parent: string): void {
  for (const name of readdirSync(parent)) {
    const agent = /^pcx-(\d+)-[0-9a-f]{8}$/.exec(name)?.[1];
    try {
      if (agent && !existsSync(`/proc/${agent}`)) rmdirSync(join(parent, name));
    } catch {}
  }
}

function startMeter({ version, ...parents }: Parents, leader: number, bounds: Bounds): ResourceMeter {
  const name = `pcx-${process.pid}-${randomBytes(4).toString("hex")}`;
  const [memory, pids] = [join(parents.memory, name), join(parents.pids, name)];
  const folders = [...new Set([memory, pids])];
  const files =
    version === 1
      ? { limit: "memory.limit_in_bytes", swap: "memory.memsw.limit_in_bytes", events: "memory.oom_control" }
      : { limit: "memory.max", swap: "memory.swap.max", events: "memory.events" };

  async function enter(): Promise<void> {
    for (const folder of folders) mkdirSync(folder);
    writeFileSync(join(memory, files.limit), String(bounds.memoryBytes));
    const swap = join(memory, files.swap);
    if (existsSync(swap)) writeFileSync(swap, String(version === 1 ? bounds.memoryBytes : 0));
    writeFileSync(join(pids, "pids.max"), String(bounds.processes));
    // Moving a process makes the kernel wait for some milliseconds.
    for (const folder of folders) await writeFile(join(folder, "cgroup.procs"), String(leader));
  }

  const ready = enter();
  return {
    ready,
    exceeded() {
      if (fieldOf(readOrEmpty(join(pids, "pids.events")), "max") > 0) return "processes";
      return fieldOf(readOrEmpty(join(memory, files.events)), "oom_kill") > 0 ? "memoryBytes" : undefined;
    },
    async close() {
      await Promise.allSettled([ready]);
      await Promise.allSettled(folders.map((folder) => rmdir(folder)));
    },
  };
}
