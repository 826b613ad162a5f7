/** The files by which a repository tells git what to run. The user's own git reads them outside the sandbox. */
import { closeSync, constants, existsSync, fstatSync, lstatSync, openSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { MiB } from "../../proto/units.ts";
import { entriesOf } from "./survey.ts";

/** `commondir` names another folder to take the others from. */
const TRUSTED = ["hooks", "config", "config.worktree", "commondir"];
/** What `git push -u` and editors write as a matter of course. None of it names a program or a URL. */
const ABOUT_BRANCHES = /^(\[branch "[^"\\]*"\]|\t(remote = [\w.-]+|(merge|(vscode|github|gh)-[\w-]+) = [^\\]*))?$/;
const MAX_CONFIG_BYTES = MiB;

/** Whether they exist or not. A `.git` that is a file names the folder to use. */
export function trustedByGit(dotGit: string): string[] {
  if (!lstatSync(dotGit).isDirectory()) return [dotGit];
  return gitFoldersFrom(dotGit).flatMap((folder) => TRUSTED.map((name) => join(folder, name)));
}

/** With those of its work trees and submodules. A submodule's name may have slashes. */
function gitFoldersFrom(folder: string): string[] {
  const below = (parent: string): string[] =>
    (entriesOf(parent) ?? [])
      .flatMap((entry) => (entry.isDirectory() ? join(parent, entry.name) : []))
      .flatMap((path) => (existsSync(join(path, "HEAD")) ? gitFoldersFrom(path) : below(path)));
  const parents = (entriesOf(folder) ?? []).filter(
    (entry) => entry.isDirectory() && /^(worktrees|modules)$/.test(entry.name),
  );
  return [folder, ...parents.flatMap(({ name }) => below(join(folder, name)))];
}

/** Undefined for anything but a small, plain file: the program may have put a pipe or a link there. */
export function readGitConfig(path: string): string | undefined {
  let opened: number | undefined;
  try {
    opened = openSync(path, constants.O_NOFOLLOW | constants.O_NONBLOCK);
    const stats = fstatSync(opened);
    return stats.isFile() && stats.size <= MAX_CONFIG_BYTES ? readFileSync(opened, "latin1") : undefined;
  } catch {
    return undefined;
  } finally {
    if (opened !== undefined) closeSync(opened);
  }
}

export function differOnlyInBranches(one: string, other: string): boolean {
  const rest = (text: string): string =>
    text
      .split("\n")
      .filter((line) => !ABOUT_BRANCHES.test(line))
      .join("\n");
  return rest(one) === rest(other);
}
