import { execFileSync } from "node:child_process";
import { existsSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { SECOND } from "../../proto/units.ts";
import { needs } from "../../testkit/needs.ts";
import { scratchFolder } from "../../testkit/scratch.ts";
import { hideFromGit, MAX_GIT_MS, removeMarks } from "./hide-from-git.ts";

const LEFT_MS = 1.5 * SECOND;

/** A repository that tracks `.env`. As it writes the index, git filters any file that is newer than the index. */
function setUp() {
  needs("git");
  const cwd = scratchFolder();
  const env = { PATH: process.env.PATH };
  const sh = (script: string) => execFileSync("sh", ["-ec", script], { cwd, env, encoding: "utf8" });
  sh(
    "git init -q; echo key >.env; echo 1 >code; touch -d tomorrow code; echo 'code filter=slow' >.gitattributes; git add .",
  );
  const hidden = join(cwd, ".env");
  return {
    hidden,
    hide: () => hideFromGit({ workTrees: [cwd], mounts: [{ path: hidden, access: "hide" }] }),
    slowDown: (ms: number) => sh(`git config filter.slow.clean 'sleep ${ms / SECOND}; cat'`),
    state: () => ({
      isMarked: sh("git ls-files -t .env")[0] === "S",
      isLocked: existsSync(join(cwd, ".git/index.lock")),
    }),
  };
}

/** Once the next deadline has been set, most of its time is gone at once. */
function skipAhead(): void {
  const now = performance.now.bind(performance);
  const clock = vi.spyOn(performance, "now").mockImplementation(() => now() + MAX_GIT_MS - LEFT_MS);
  clock.mockImplementationOnce(now);
  onTestFinished(() => clock.mockRestore());
}

const SPEEDS = [
  ["in time", LEFT_MS - 1.25 * SECOND, true],
  ["too late", LEFT_MS + 0.5 * SECOND, false],
] as const;

test.for(SPEEDS)("git has 10 s to mark hidden files, and leaves no lock: %s", ([, ms, isDone]) => {
  const { hide, slowDown, state } = setUp();
  slowDown(ms);
  skipAhead();
  expect(hide().size).toBe(isDone ? 1 : 0);
  expect(state()).toEqual({ isMarked: isDone, isLocked: false });
});

test.for(SPEEDS)("git has 10 s to remove the marks, and those that stay are named: %s", ([, ms, isDone]) => {
  const { hidden, hide, slowDown, state } = setUp();
  const marks = hide();
  slowDown(ms);
  skipAhead();
  expect(removeMarks(marks)).toEqual(isDone ? [] : [hidden]);
  expect(state()).toEqual({ isMarked: !isDone, isLocked: false });
});
