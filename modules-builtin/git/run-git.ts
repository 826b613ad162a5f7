import { type Context, ModuleError } from "../../bindings/typescript/index.ts";
import type { ProgramResult } from "../../proto/module/frames.ts";

export interface Repository {
  readonly dir: string;
  readonly path: string;
}

/**
 * Git runs `alone`, so the kernel refuses it any hook, filter or other program, whatever a repository configures.
 * These only keep it from trying, and failing the command.
 */
const START_NOTHING = [
  "core.hooksPath=/dev/null",
  "core.fsmonitor=false",
  "commit.gpgSign=false",
  "log.showSignature=false",
  "maintenance.auto=false",
  "gc.auto=0",
  "diff.ignoreSubmodules=all",
  "submodule.recurse=false",
].flatMap((setting) => ["-c", setting]);

const ENVIRONMENT = {
  // Named outright, so that git looks in no folder above, and minds neither core.worktree nor who owns the files.
  GIT_DIR: ".git",
  GIT_WORK_TREE: ".",
  GIT_CONFIG_NOSYSTEM: "1",
  GIT_CONFIG_GLOBAL: "/dev/null",
  GIT_ATTR_NOSYSTEM: "1",
  GIT_LITERAL_PATHSPECS: "1",
  GIT_OPTIONAL_LOCKS: "0",
};

export function tryGit(ctx: Context, { dir, path }: Repository, args: string[], stdin = ""): Promise<ProgramResult> {
  const { name } = ctx.sender;
  const email = `${name}@pcx.invalid`;
  const author = {
    GIT_AUTHOR_NAME: name,
    GIT_AUTHOR_EMAIL: email,
    GIT_COMMITTER_NAME: name,
    GIT_COMMITTER_EMAIL: email,
  };
  const env = { ...ENVIRONMENT, ...author };
  return ctx.exec("git", [...START_NOTHING, ...args], { dir, cwd: path, env, stdin, alone: true });
}

/** Returns what git printed, or fails with its complaint. */
export async function git(ctx: Context, repository: Repository, args: string[], stdin = ""): Promise<string> {
  const { exitCode, stdout, stderr } = await tryGit(ctx, repository, args, stdin);
  if (exitCode === 0) return stdout;
  const where = [repository.dir, repository.path].filter(Boolean).join("/");
  const complaint = (stderr || stdout).trim();
  if (/not a git repository/i.test(complaint)) {
    throw new ModuleError("not_found", `${where} is not a git repository; call git.init first`);
  }
  throw new ModuleError(exitCode === 1 ? "conflict" : "invalid", `git ${args[0]} in ${where}: ${complaint}`);
}

/** A revision or a branch's name, which git must not take for an option. */
export function notAnOption(field: string, value: string): string {
  if (value.startsWith("-")) throw new ModuleError("invalid", `"${field}" must not start with -`);
  return value;
}
