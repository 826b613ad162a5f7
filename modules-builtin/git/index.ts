import { type Context, Effect, Module, ModuleError } from "../../bindings/typescript/index.ts";
import type { Handler } from "../../bindings/typescript/options.ts";
import { directoryNamed } from "../../proto/module/grants.ts";
import { git, notAnOption, type Repository, tryGit } from "./run-git.ts";

const RPC = "/pcx.git.v1.Git";
const DEFAULT_LOG_LIMIT = 20;

export function createGitModule(): Module {
  const reads = { effect: Effect.READ, reach: ["dir"], required: ["dir"] };
  const writes = { ...reads, effect: Effect.WRITE };
  const turns = new Map<string, Promise<unknown>>();

  /** A change takes several runs of git, so those in one directory wait for each other. */
  function inTurn<Request extends Repository>(change: Handler<Request, object>): Handler<Request, object> {
    return (ctx, request) => {
      const { name } = directoryNamed(ctx.directories, request.dir, { write: true });
      const done = Promise.allSettled([turns.get(name)]).then(() => change(ctx, request));
      turns.set(name, done);
      return done;
    };
  }

  return new Module({
    id: "post-cortex.git",
    version: "1.0.0",
    description: "Keeps git repositories in the directories that you were given.",
    proto: new URL("proto/git.proto", import.meta.url),
    grants: { files: [{ name: "*", write: true }], processes: ["git"] },
  })
    .tool(`${RPC}/Init`, writes, inTurn(init))
    .tool(`${RPC}/Status`, reads, status)
    .tool(`${RPC}/Diff`, reads, diff)
    .tool(`${RPC}/Log`, reads, log)
    .tool(`${RPC}/Branch`, writes, inTurn(branch))
    .tool(`${RPC}/Commit`, { ...writes, required: ["dir", "message"] }, inTurn(commit));
}

async function init(ctx: Context, repository: Repository): Promise<object> {
  await git(ctx, repository, ["init", "--quiet", "--template=", "--initial-branch=main"]);
  return {};
}

async function status(ctx: Context, repository: Repository): Promise<object> {
  const options = ["--porcelain", "-z", "--branch", "--no-renames", "--untracked-files=all", "--ignore-submodules"];
  const [head = "", ...changes] = (await git(ctx, repository, ["status", ...options])).split("\0").slice(0, -1);
  return {
    branch: /^## (?:No commits yet on )?(\S+?)(?:\.\.\.| |$)/.exec(head)?.[1],
    changes: changes.map((line) => ({ path: line.slice(3), status: line.slice(0, 2).trim() })),
  };
}

async function diff(
  ctx: Context,
  request: Repository & { from: string; to: string; files: string[] },
): Promise<object> {
  const from = notAnOption("from", request.from) || (await lastCommit(ctx, request));
  const revisions = [from, notAnOption("to", request.to)].filter(Boolean);
  const options = ["--no-color", "--no-ext-diff", "--no-textconv", "--ignore-submodules"];
  return { diff: await git(ctx, request, ["diff", ...options, ...revisions, "--", ...request.files]) };
}

async function log(ctx: Context, request: Repository & { revision: string; limit?: number }): Promise<object> {
  const revision = notAnOption("revision", request.revision) || (await lastCommit(ctx, request));
  if (!revision) return {};
  const options = ["-z", "--format=%H%n%an%n%ae%n%aI%n%B", `--max-count=${request.limit ?? DEFAULT_LOG_LIMIT}`];
  const entries = (await git(ctx, request, ["log", ...options, revision, "--"])).split("\0").slice(0, -1);
  return {
    commits: entries.map((entry) => {
      const [commit, author, email, at, ...message] = entry.split("\n");
      return { commit, author, email, at, message: message.join("\n").trimEnd() };
    }),
  };
}

async function branch(ctx: Context, request: Repository & { name: string }): Promise<object> {
  const name = notAnOption("name", request.name);
  const listed = await git(ctx, request, ["for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads"]);
  const branches = listed.split("\n").slice(0, -1);
  if (name) await git(ctx, request, ["switch", "--quiet", ...(branches.includes(name) ? [] : ["--create"]), name]);
  const current = name || (await git(ctx, request, ["branch", "--show-current"])).trim();
  return { current, branches: [...new Set([...branches, current])].filter(Boolean).sort() };
}

async function commit(ctx: Context, request: Repository & { message: string; files: string[] }): Promise<object> {
  const { message, files } = request;
  if (!message.trim()) throw new ModuleError("invalid", 'git.commit: "message" must not be empty');
  await git(ctx, request, ["add", "--all", "--", ...files]);
  await git(ctx, request, ["commit", "--quiet", "--cleanup=whitespace", "--file=-", "--", ...files], message);
  return { commit: await lastCommit(ctx, request), author: ctx.sender.name };
}

/** Empty in a repository that has none yet. */
async function lastCommit(ctx: Context, repository: Repository): Promise<string> {
  const args = ["rev-parse", "--quiet", "--verify", "HEAD"];
  const { exitCode, stdout } = await tryGit(ctx, repository, args);
  // Any other code is a failure, which `git` puts into words.
  return (exitCode <= 1 ? stdout : await git(ctx, repository, args)).trim();
}
