/** What the comparison needs of Linux. */
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { type AddressInfo, connect, createServer } from "node:net";
import { delimiter, join } from "node:path";
import { fileURLToPath } from "node:url";
import { PcxError } from "../../proto/failure.ts";
import { KiB } from "../../proto/units.ts";

export const TOOLS = fileURLToPath(new URL("../../../.tools", import.meta.url));
const TICKS_A_SECOND = 100;

export function findProgram(name: string): string | undefined {
  const folders = [TOOLS, ...(process.env.PATH ?? "").split(delimiter), "/usr/sbin"];
  return folders.map((folder) => join(folder, name)).find(existsSync);
}

/** Those that this process may run on. */
export function ownCores(): number[] {
  return statusField("self", "Cpus_allowed_list")
    .split(",")
    .flatMap((range) => {
      const [first = 0, last = first] = range.split("-").map(Number);
      return Array.from({ length: last - first + 1 }, (_, offset) => first + offset);
    });
}

/** Moves this process off one of its cores, and returns that core. */
export function reserveCore(): number {
  const cores = ownCores();
  const reserved = cores.pop();
  if (reserved === undefined || cores.length === 0)
    throw new PcxError("unavailable", "the comparison needs two cores: one for what it measures, one for the load");
  pin(process.pid, cores);
  return reserved;
}

/** Moves a process and its children. */
export function pin(pid: number, cores: readonly number[]): void {
  const children = readFileSync(`/proc/${pid}/task/${pid}/children`, "utf8").match(/\d+/g) ?? [];
  for (const each of [`${pid}`, ...children])
    execFileSync("taskset", ["--all-tasks", "--cpu-list", "--pid", cores.join(","), each]);
}

/** A process, and its gateway workers if it has any. */
export function withWorkers(pid: number): number[] {
  return familyOf(pid).filter(
    (each) => each === pid || readIfAlive(`/proc/${each}/cmdline`).includes("gateway/worker.js"),
  );
}

function sumWithWorkers(pid: number, read: (pid: number) => number): number {
  return withWorkers(pid).reduce((sum, each) => sum + read(each), 0);
}

/** Of all its threads and workers, in the kernel too. */
export function cpuSeconds(pid: number): number {
  return sumWithWorkers(pid, ownCpuSeconds);
}

/** Of the programs that this process has run to their end. */
export function endedChildrenCpuSeconds(): number {
  return secondsInStat(process.pid, 13);
}

function ownCpuSeconds(pid: number): number {
  return secondsInStat(pid, 11);
}

/** `at` counts fields from the one after the program's name. The kernel's time follows the user's. */
function secondsInStat(pid: number, at: number): number {
  const stat = readFileSync(`/proc/${pid}/stat`, "utf8");
  const [user, system] = stat
    .slice(stat.lastIndexOf(")") + 2)
    .split(" ")
    .slice(at, at + 2);
  return (Number(user) + Number(system)) / TICKS_A_SECOND;
}

/** A process and all below it. */
function familyOf(pid: number): number[] {
  const children = readIfAlive(`/proc/${pid}/task/${pid}/children`).match(/\d+/g) ?? [];
  return [pid, ...children.flatMap((child) => familyOf(Number(child)))];
}

/** For each thread of a process's family. It is exact, where `cpuSeconds` counts in ticks. */
export function cpuMsByThread(pid: number): Map<string, number> {
  const threads = familyOf(pid).flatMap((member) => {
    const folder = `/proc/${member}/task`;
    return unlessGone(() => readdirSync(folder), []).map((thread) => `${folder}/${thread}`);
  });
  const stats = threads.map((thread) => [thread, readIfAlive(`${thread}/schedstat`)] as const);
  return new Map(stats.flatMap(([thread, stat]) => (stat ? [[thread, Number.parseInt(stat, 10) / 1e6]] : [])));
}

/** For each process of a family that still has memory. */
export function peakBytesByProcess(pid: number): number[] {
  return familyOf(pid)
    .map((member) => unlessGone(() => statusBytes(member, "VmHWM"), 0))
    .filter(Boolean);
}

export function peakRssBytes(pid: number): number {
  return sumWithWorkers(pid, (each) => statusBytes(each, "VmHWM"));
}

export function rssBytes(pid: number): number {
  return sumWithWorkers(pid, (each) => statusBytes(each, "VmRSS"));
}

/** The same, with the files that they all map, Node's own above all, counted once. */
export function distinctRssBytes(pid: number): number {
  const mapped = withWorkers(pid).map((each) => statusBytes(each, "RssFile"));
  return sumWithWorkers(pid, (each) => statusBytes(each, "RssAnon")) + Math.max(...mapped);
}

function statusBytes(pid: number, field: string): number {
  return Number.parseInt(statusField(pid, field), 10) * KiB;
}

/** For a program that cannot choose one itself and say which. */
export async function freePort(): Promise<number> {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address() as AddressInfo;
  await once(server.close(), "close");
  return port;
}

export function isListening(port: number): Promise<boolean> {
  const socket = connect(port, "127.0.0.1");
  return once(socket, "connect")
    .then(
      () => true,
      () => false,
    )
    .finally(() => socket.destroy());
}

function statusField(pid: number | "self", name: string): string {
  return new RegExp(`^${name}:\\s*(.*)$`, "m").exec(readFileSync(`/proc/${pid}/status`, "utf8"))?.[1] ?? "";
}

function readIfAlive(path: string): string {
  return unlessGone(() => readFileSync(path, "utf8"), "");
}

/** A process may end between being listed and being read. */
function unlessGone<T>(read: () => T, otherwise: T): T {
  try {
    return read();
  } catch (error) {
    if (["ENOENT", "ESRCH"].includes((error as NodeJS.ErrnoException).code ?? "")) return otherwise;
    throw error;
  }
}
