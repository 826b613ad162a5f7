import {
  chmodSync,
  closeSync,
  constants,
  type FSWatcher,
  fstatSync,
  lstatSync,
  openSync,
  renameSync,
  statSync,
  watch,
  writeFileSync,
} from "node:fs";
import { dirname } from "node:path";
import { SECOND } from "../../proto/units.ts";
import { O_PATH } from "../sandbox/libc.ts";
import { differOnlyInBranches, readGitConfig } from "./repositories.ts";
import type { Guarded } from "./view.ts";

/** For file systems that report no changes, and for a folder further up that is replaced. */
const LOOK_AGAIN_MS = SECOND / 4;

export interface Breach {
  readonly path: string;
  /** It was not there at the start. */
  readonly isNew: boolean;
  /** Where it has been moved. */
  readonly setAside?: string;
}

interface Entry extends Guarded {
  /** Open, so that no new file can be given its number. */
  readonly held: number | undefined;
  /** What git's settings were at the start. */
  readonly text: string | undefined;
}

/**
 * A mount covers an entry, and not a name. It is lost when someone outside replaces the file, as many editors do, and
 * there can be none on a name that is still free. This notices both, so that the program can be ended.
 */
export class Tripwire {
  readonly #entries: Entry[];
  readonly #watchers: FSWatcher[] = [];
  /** These count even if they are put back, since they may have been read meanwhile. */
  readonly #tripped = new Set<string>();
  #timer: NodeJS.Timeout | undefined;

  constructor(guarded: readonly Guarded[]) {
    this.#entries = guarded.map((entry) => ({
      ...entry,
      held: inodeAt(entry.path) === undefined ? undefined : openSync(entry.path, O_PATH | constants.O_NOFOLLOW),
      text: entry.isGitConfig ? readGitConfig(entry.path) : undefined,
    }));
  }

  get isBreached(): boolean {
    return this.#breached().length > 0;
  }

  watch(onBreach: () => void): void {
    const look = (): void => {
      for (const { path } of this.#breached()) this.#tripped.add(path);
      if (this.#tripped.size > 0) onBreach();
    };
    this.#timer = setInterval(look, LOOK_AGAIN_MS);
    const byPath = new Map(this.#entries.map((entry) => [entry.path, entry]));
    for (const folder of new Set(this.#entries.map(({ path }) => dirname(path)))) {
      const watcher = watch(folder, (_, name) => {
        const entry = byPath.get(`${folder}/${name}`);
        if (entry && entry.held === undefined) this.#tripped.add(entry.path);
        if (entry) look();
      });
      this.#watchers.push(watcher.on("error", look));
    }
  }

  /** Call once no process of the program is left. What it may have planted is moved to where nothing reads it. */
  close(): Breach[] {
    clearInterval(this.#timer);
    for (const watcher of this.#watchers) watcher.close();
    // The program owns the folder, and may have closed it, or one above it, over what it planted.
    for (const folder of Array.from(this.#tripped, (path) => dirname(path))) reopen(folder);
    const breaches = this.#breached().map(({ path, held, text }): Breach => {
      const isNew = held === undefined;
      if ((!isNew && text === undefined) || inodeAt(path) === undefined) return { path, isNew };
      const setAside = `${path}.untrusted-${Date.now()}`;
      renameSync(path, setAside);
      if (!isNew) writeFileSync(path, text as string, { encoding: "latin1", flag: "wx", mode: fstatSync(held).mode });
      return { path, isNew, setAside };
    });
    for (const { held } of this.#entries.splice(0)) if (held !== undefined) closeSync(held);
    return breaches;
  }

  #breached(): Entry[] {
    return this.#entries.filter((entry) => this.#tripped.has(entry.path) || hasChanged(entry));
  }
}

function hasChanged({ path, isOwn, held, text }: Entry): boolean {
  const [now, before] = [inodeAt(path), held === undefined ? undefined : fstatSync(held, { bigint: true }).ino];
  if (now === before) return false;
  if (now === undefined) return isOwn;
  const current = text === undefined ? undefined : readGitConfig(path);
  return current === undefined || !differOnlyInBranches(text as string, current);
}

function reopen(folder: string): void {
  if (inodeAt(folder) === undefined) reopen(dirname(folder));
  const mode = statSync(folder, { throwIfNoEntry: false })?.mode ?? 0o700;
  if ((mode & 0o700) !== 0o700) chmodSync(folder, mode | 0o700);
}

function inodeAt(path: string): bigint | undefined {
  try {
    return lstatSync(path, { bigint: true }).ino;
  } catch {
    return undefined;
  }
}
