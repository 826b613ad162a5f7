import { readdirSync, readFileSync } from "node:fs";
import { readdir, stat } from "node:fs/promises";
import { spaceOf } from "../scratch.ts";

const TRUSTED_FOR_MS = 500;

/** Empty for a file that is gone, as a process's or a cgroup's may be at any moment. */
export function readOrEmpty(path: string): string {
  try {
    return readFileSync(path, "latin1");
  } catch {
    return "";
  }
}

function listOrEmpty(folder: string): string[] {
  try {
    return readdirSync(folder);
  } catch {
    return [];
  }
}

/** The number after a name at the start of a line, or 0. */
export function fieldOf(text: string, name: string): number {
  return Number(new RegExp(`^${name}:?\\s+(\\d+)`, "m").exec(text)?.[1] ?? 0);
}

/** Finds a group's processes. A confined one never changes its group, so each is asked only once. */
export class ProcessTable {
  #groups = new Map<string, number>();
  #readAt = 0;

  membersOf(group: number): number[] {
    const pids = listOrEmpty("/proc").filter((name) => /^\d/.test(name));
    // After a pause, a number may have passed to another process.
    if (performance.now() - this.#readAt > TRUSTED_FOR_MS) this.#groups.clear();
    this.#readAt = performance.now();
    this.#groups = new Map(pids.map((pid) => [pid, this.#groups.get(pid) ?? groupOf(pid)]));
    return pids.filter((pid) => this.#groups.get(pid) === group).map(Number);
  }
}

/** Numbered as in proc(5), less 2: the name before them may hold spaces. */
function statFields(pid: number | string): string[] {
  const stat = readOrEmpty(`/proc/${pid}/stat`);
  return stat.slice(stat.lastIndexOf(")")).split(" ");
}

function groupOf(pid: string): number {
  return Number(statFields(pid)[3]);
}

/** Changes with every 10 ms of processor time that the process uses. */
export function workDoneBy(pid: number): string {
  return `${pid}:${statFields(pid).slice(12, 14)}`;
}

/** A process whose first thread has ended shows its memory only under the others. */
export function statusOf(pid: number): string {
  const status = readOrEmpty(`/proc/${pid}/status`);
  if (status.includes("RssAnon") || fieldOf(status, "Threads") < 2) return status;
  return readOrEmpty(`/proc/${pid}/task/${listOrEmpty(`/proc/${pid}/task`).at(-1)}/status`);
}

/** How many files a process has open, and the space of those that no folder shows any more. */
export async function openFilesOf(pid: number): Promise<{ count: number; deleted: Map<number, number> }> {
  const descriptors = await readdir(`/proc/${pid}/fd`).catch(() => []);
  const deleted = new Map<number, number>();
  for (const descriptor of descriptors) {
    const stats = await stat(`/proc/${pid}/fd/${descriptor}`).catch(() => undefined);
    if (stats?.isFile() && stats.nlink === 0) deleted.set(stats.ino, spaceOf(stats));
  }
  return { count: descriptors.length, deleted };
}
