// To git, a hidden file has changed into something that it cannot add. This has it pass over those files. It runs in
// the sandbox, after the walls are up, since a repository's settings can make git run anything.
import { spawnSync } from "node:child_process";
import { appendFileSync, mkdirSync, writeFileSync } from "node:fs";
import { dirname, join, relative } from "node:path";
import { SECOND } from "../../proto/units.ts";
import { isWithin } from "../paths.ts";
import { call } from "../sandbox/libc.ts";
import { GIT_SETTINGS, type View } from "./plan.ts";

/** For all of a run's repositories together, before it and again after it. */
export const MAX_GIT_MS = 10 * SECOND;
const [LOCK_TRIES, LOCK_WAIT_MS] = [10, 100];
const NO_PROGRAMS = ["-c", "core.fsmonitor=", "-c", "core.hooksPath=/dev/null"];
const SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin";

/** The tracked paths that are marked skip-worktree in the index, by work tree. */
export type Marks = ReadonlyMap<string, readonly string[]>;

/** Where git is missing or fails, nothing changes, and `git add` refuses the file. */
export function hideFromGit({ workTrees, mounts }: View): Marks {
  const deadline = performance.now() + MAX_GIT_MS;
  const marks = new Map<string, string[]>();
  for (const [index, workTree] of workTrees.entries()) {
    const hidden = mounts.flatMap(({ path, access }) =>
      access === "hide" && path !== workTree && isWithin(path, workTree) ? relative(workTree, path) : [],
    );
    if (hidden.length === 0) continue;
    const git = new Git(workTree, deadline);
    // A hidden folder may hold something that was granted by name.
    const isHidden = (line: string): boolean =>
      mounts.findLast(({ path }) => isWithin(join(workTree, line.slice(2)), path))?.access === "hide";
    const listed = git.list(["--cached", "--others", "--exclude-standard"], hidden)?.filter(isHidden);
    const [tracked, untracked] = [tagged(listed, "H"), tagged(listed, "?")];
    if (tracked.length > 0 && git.mark("--skip-worktree", tracked)) marks.set(workTree, tracked);
    if (untracked.length > 0) exclude(git, untracked, `${GIT_SETTINGS}-${index}`);
  }
  return marks;
}

/** Returns the paths that are still marked. */
export function removeMarks(marks: Marks): string[] {
  const deadline = performance.now() + MAX_GIT_MS;
  return [...marks].flatMap(([workTree, paths]) => {
    const git = new Git(workTree, deadline);
    const listed = git.list(["--cached"], paths);
    // The program may have taken some out of the index.
    const left = listed ? tagged(listed, "S") : paths;
    return left.length === 0 || git.mark("--no-skip-worktree", left) ? [] : left.map((path) => join(workTree, path));
  });
}

function tagged(listed: readonly string[] | undefined, tag: string): string[] {
  return (listed ?? []).flatMap((line) => (line[0] === tag ? line.slice(2) : []));
}

/** In this repository alone, and only in the sandbox. */
function exclude(git: Git, paths: readonly string[], file: string): void {
  const folder = git.run(["rev-parse", "--absolute-git-dir"])?.replace(/\n$/, "");
  if (folder === undefined) return;
  mkdirSync(dirname(file), { recursive: true });
  writeFileSync(`${file}.ignore`, paths.map((path) => `/${patternOf(path)}\n`).join(""));
  writeFileSync(file, `[core]\nexcludesFile = ${file}.ignore\n`);
  appendFileSync(GIT_SETTINGS, `[includeIf "gitdir:${patternOf(folder).replace(/["\\]/g, "\\$&")}"]\npath = ${file}\n`);
}

function patternOf(path: string): string {
  return path.replace(/[\\*?[ ]/g, "\\$&").replace(/[\r\n]/g, "?");
}

class Git {
  readonly #workTree: string;
  readonly #deadline: number;

  constructor(workTree: string, deadline: number) {
    this.#workTree = workTree;
    this.#deadline = deadline;
  }

  /** Each path comes after a letter for its state, and a space. */
  list(flags: readonly string[], paths: readonly string[]): string[] | undefined {
    return this.run(["--literal-pathspecs", "ls-files", "-zt", ...flags, "--", ...paths])?.split("\0");
  }

  /** An editor may hold the index's lock for a moment. */
  mark(flag: string, paths: readonly string[]): boolean {
    for (let tries = 0; tries < LOCK_TRIES && performance.now() < this.#deadline; tries++) {
      if (this.run(["update-index", flag, "-z", "--stdin"], `${paths.join("\0")}\0`) !== undefined) return true;
      call("poll", 0, 0, LOCK_WAIT_MS);
    }
    return false;
  }

  run(args: readonly string[], input = ""): string | undefined {
    const seconds = Math.ceil(this.#deadline - performance.now()) / SECOND;
    if (seconds <= 0) return undefined;
    const options = { cwd: this.#workTree, env: { PATH: SYSTEM_PATH }, input };
    // SIGTERM comes a second before SIGKILL, so that git removes its lock on the index.
    const { status, stdout } = spawnSync("timeout", ["-k", "1", `${seconds}`, "git", ...NO_PROGRAMS, ...args], options);
    return status === 0 ? stdout.toString() : undefined;
  }
}
