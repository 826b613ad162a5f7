/**
 * A program under `pcx exec` can write a file of pcx's that is made or replaced in its folder, for the moment until it
 * is ended. Each run notes such files in the data folder, so that `pcx up` applies no version that it could have written.
 */
import { randomUUID } from "node:crypto";
import { lstatSync, readdirSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { trace } from "../node-agent/paths.ts";
import { PcxError } from "../proto/failure.ts";

interface Exposure {
  /** While the run lasts: its process, and the only inode to trust at each path. Null where there was no file. */
  readonly pid?: number;
  readonly trusted?: Readonly<Record<string, string | null>>;
  /** Afterwards: the version of each file that it could have written. */
  readonly suspect?: Readonly<Record<string, string | null>>;
}

const NOTE = /^exec-.*\.json$/;

function inodeOf(path: string): string | null {
  return lstatSync(path, { bigint: true, throwIfNoEntry: false })?.ino.toString() ?? null;
}

function versionOf(path: string): string | null {
  const stats = lstatSync(path, { bigint: true, throwIfNoEntry: false });
  return stats ? `${stats.ino}:${stats.ctimeNs}` : null;
}

function readNote(note: string): Exposure {
  try {
    return JSON.parse(readFileSync(note, "utf8"));
  } catch (error) {
    // Its run has just ended, with nothing replaced.
    if ((error as NodeJS.ErrnoException).code === "ENOENT") return {};
    throw error;
  }
}

/** Not by /proc, where systemd's `ProtectProc` hides the processes of other users. */
function isAlive(pid: number): boolean {
  try {
    return process.kill(pid, 0);
  } catch (error) {
    return (error as NodeJS.ErrnoException).code !== "ESRCH";
  }
}

/** Call before the program starts. The function returned takes the paths that were replaced, once it has ended. */
export function noteExposedFiles(data: string, paths: readonly string[]): (replaced: readonly string[]) => void {
  const note = join(data, `exec-${randomUUID()}.json`);
  const write = (exposure: Exposure): void => {
    writeFileSync(`${note}.new`, JSON.stringify(exposure));
    renameSync(`${note}.new`, note);
  };
  write({ pid: process.pid, trusted: Object.fromEntries(paths.map((path) => [path, inodeOf(path)])) });
  return (replaced) => {
    if (replaced.length === 0) rmSync(note, { force: true });
    else write({ suspect: Object.fromEntries(replaced.map((path) => [path, versionOf(path)])) });
  };
}

/** Call after reading these files, and before acting on them. */
export function refuseExposedFiles(data: string, files: Iterable<string>): void {
  const names = readdirSync(data).filter((name) => NOTE.test(name));
  if (names.length === 0) return;
  const read = new Set(Array.from(files, trace).flatMap(({ real, steps }) => [real, ...steps]));
  for (const note of names.map((name) => join(data, name))) {
    const { pid, trusted = {}, suspect = {} } = readNote(note);
    const isRunning = pid !== undefined && isAlive(pid);
    const exposed = isRunning
      ? Object.keys(trusted).filter((path) => trusted[path] === null || trusted[path] !== inodeOf(path))
      : Object.keys(suspect).filter((path) => suspect[path] !== null && suspect[path] === versionOf(path));
    const path = exposed.find((each) => read.has(each));
    if (path !== undefined) {
      const why = `${path} was made or replaced while a program under pcx exec could write it`;
      throw new PcxError("denied", `${why}; read it, and save it again once that run has ended`);
    }
    if (!isRunning && exposed.length === 0) rmSync(note, { force: true });
  }
}
