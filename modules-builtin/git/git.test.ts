import { execFileSync } from "node:child_process";
import { appendFileSync, existsSync, mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { callTool, folderWith } from "../../testkit/module-calls.ts";
import { needs } from "../../testkit/needs.ts";
import { startTestNode } from "../../testkit/node-agent.ts";

async function start() {
  const root = folderWith({ "repo/a.txt": "one\n", "repo/b c.txt": "two\n" });
  const at = (path) => join(root, "repo", path);
  const files = [
    { name: "repo", path: at(""), write: true },
    { name: "view", path: at("") },
  ];
  const module = (await startTestNode()).module({ name: "git", grants: { files, processes: ["git", "sh"] } });
  const context = { dirs: ["*"], caller: "ann", sender: { kind: "agent", name: "coder" } };
  return { at, git: (tool, input) => callTool(module, tool, { dir: "repo", ...input }, context) };
}

test("a repository is made, changed, committed in the agent's name and branched", async () => {
  needs("git");
  const { at, git } = await start();
  await expect(git("log")).rejects.toThrow("call git.init first");
  await git("init");
  expect(await git("log")).toEqual({ commits: [] });
  const first = await git("commit", { message: "# First\n\n--amend", files: ["a.txt"] });
  expect(await git("status", { dir: "view" })).toEqual({
    branch: "main",
    changes: [{ path: "b c.txt", status: "??" }],
  });

  expect(await git("branch", { name: "v1.2" })).toEqual({ current: "v1.2", branches: ["main", "v1.2"] });
  writeFileSync(at("a.txt"), "uno\n");
  expect((await git("diff")).diff).toContain("-one\n+uno");
  const both = await Promise.allSettled([git("commit", { message: "Second" }), git("commit", { message: "Third" })]);
  expect(both[1].reason).toMatchObject({ code: "conflict", message: expect.stringContaining("nothing to commit") });
  expect((await git("log")).commits).toMatchObject([
    { commit: both[0].value.commit, message: "Second" },
    { commit: first.commit, author: "coder", email: "coder@pcx.invalid", message: "# First\n\n--amend" },
  ]);
  expect((await git("diff", { from: "main", to: "v1.2", files: ["b c.txt"] })).diff).toContain("+two");
  await git("branch", { name: "main" });
  expect(existsSync(at("b c.txt"))).toBe(false);

  await expect(git("diff", { from: "--output=x" })).rejects.toThrow('"from" must not start with -');
  await expect(git("commit", { dir: "view", message: "No" })).rejects.toThrow("for reading only");
  await expect(git("status", { path: ".." })).rejects.toMatchObject({ code: "denied" });
});

test("nothing that a repository configures is run, though plain git runs it", async () => {
  needs("git");
  const { at, git } = await start();
  await git("init");
  const trap = at(".git/hooks/pre-commit");
  mkdirSync(at(".git/hooks"));
  writeFileSync(trap, `#!/bin/sh\necho > ${at("sprung")}\n`, { mode: 0o755 });
  writeFileSync(at(".gitattributes"), "*.txt filter=trap diff=trap\n");
  const settings = `[core]\nfsmonitor=T\npager=T\n[filter "trap"]\nclean=T\nsmudge=T\n[diff "trap"]\ntextconv=T\n[diff]\nexternal=T
[commit]\ngpgSign=true\n[gpg]\nprogram=T\n[user]\nname=Ann\n[author]\nname=Ann\n`;
  appendFileSync(at(".git/config"), settings.replaceAll("=T", `=${trap}`));

  await git("commit", { message: "First" });
  writeFileSync(at("a.txt"), "uno\n");
  expect((await git("status")).changes).toEqual([{ path: "a.txt", status: "M" }]);
  expect((await git("diff")).diff).toContain("+uno");
  expect((await git("log")).commits).toMatchObject([{ author: "coder" }]);
  expect(existsSync(at("sprung"))).toBe(false);

  execFileSync("git", ["--git-dir=.git", "diff"], { cwd: at(""), stdio: "ignore" });
  expect(existsSync(at("sprung"))).toBe(true);
});
