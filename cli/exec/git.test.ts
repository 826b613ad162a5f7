// Every repository here, and all that its settings name, is one that the test set up.
import * as fs from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { shellOf, USERS, type User, writeFiles } from "../../testkit/exec.ts";
import { forThisFile } from "../../testkit/lifetime.ts";
import { needs } from "../../testkit/needs.ts";
import { startPcx, TOKEN } from "../../testkit/pcx.ts";
import { scratchFolder } from "../../testkit/scratch.ts";

const shared = forThisFile(async () => ({ pcx: await startPcx({}) }));
const WHO = "export GIT_AUTHOR_NAME=a GIT_COMMITTER_NAME=a EMAIL=a@b.test; set -e";
const WAIT = "echo started; while [ ! -e ../go/now ]; do sleep 0.05; done";

/** A repository that tracks hidden files, has others that it does not ignore, and has a submodule. */
async function setUp(user: User) {
  needs("git", "perl");
  const shell = shellOf(user);
  const grounds = fs.realpathSync(scratchFolder());
  const cwd = join(grounds, 'a [odd] "project"');
  writeFiles(grounds, { "home/file": "", "go/file": "", "library/file": "" });
  writeFiles(cwd, { "pcx.yaml": "callers: {}\n", "deploy/.aws/config": "kept\n", ".env.mine": "", code: "1\n" });
  shell.own(grounds);
  const env = { HOME: join(grounds, "home"), XDG_STATE_HOME: "", PCX_URL: shared.pcx.admin, PCX_TOKEN: TOKEN };
  async function outside(script: string): Promise<string> {
    const { code, stdout, stderr } = await shell.launch(["sh", "-c", `${WHO}; ${script}`], { cwd, env }).exited;
    expect(code, stderr).toBe(0);
    return stdout;
  }
  await outside(`(cd ../library; git init -q; git add .; git commit -qm first)
    git init -qb main; git -c protocol.file.allow=always submodule -q add ../library vendor/library
    git add .; git commit -qm first; git update-index --skip-worktree .env.mine
    echo '# not committed' >>pcx.yaml; echo key >.env; echo key >'.env.a [b]'`);
  const exec = (script: string) =>
    shell.launch([...shell.pcx, "exec", "--read", "../go", "--", "sh", "-c", `${WHO}; ${script}`], { cwd, env });
  async function started(script: string) {
    const running = exec(`${WAIT}; ${script}`);
    await expect.poll(running.stdout).toContain("started");
    return running;
  }
  return { cwd, outside, exec, started, go: () => writeFiles(grounds, { "go/now": "" }) };
}

describe.for(USERS)("as %s", (user) => {
  test("git passes over hidden files, and the index is as it was afterwards, even if pcx exec is killed", async () => {
    const { outside, exec, started } = await setUp(user);
    const marked = () => outside("git ls-files -t | grep ^S");
    const script = `git status --short; echo 2 >code; git stash -q; git stash pop -q; git reset -q --hard
      echo 3 >code; touch new; git add -A; git commit -qam second
      cd $(mktemp -d); git init -q; touch .env; git status --short`;
    const { code, stdout, stderr } = await exec(script).exited;
    expect([code, stdout], stderr).toEqual([0, "?? .env\n"]);
    expect(await outside("git show --name-status --format=")).toBe("M\tcode\nA\tnew\n");
    expect(await outside("git status --short")).toBe(' M pcx.yaml\n?? .env\n?? ".env.a [b]"\n');
    expect(await marked()).toBe("S .env.mine\n");

    const running = await started("true");
    expect(await marked()).toContain("pcx.yaml");
    await running.stop("SIGKILL");
    await expect.poll(marked).toBe("S .env.mine\n");
  });
});

test("with the marks gone, a commit still takes no hidden file for deleted; marks that stay are named", async () => {
  const { outside, exec } = await setUp("a plain user");
  const script = `git update-index --no-skip-worktree deploy/.aws/config
    echo 2 >code; git add -A; git commit -qam second; touch .git/index.lock`;
  const { code, stderr } = await exec(script).exited;
  expect([code, stderr]).toEqual([0, expect.stringMatching(/git still passes over .*\/pcx\.yaml/)]);
  expect(await outside("git show --name-status --format=")).toBe("M\tcode\n");
});

test("a program cannot tell the user's git what to run", async () => {
  const { cwd, exec } = await setUp("a plain user");
  const trusted = [".git/config", "vendor/library/.git", ".git/modules/vendor/library/config"];
  const paths = [...trusted, ".git/modules/vendor/library/hooks/new", ".git/description"];
  const written = await exec(`for path in ${paths.join(" ")}; do (echo >>$path) && echo $path; done`).exited;
  expect(written.stdout).toBe(".git/description\n");

  fs.rmSync(join(cwd, ".git/hooks"), { recursive: true });
  for (const [name, plant] of Object.entries({ commondir: "echo ../mine >", hooks: "mkdir" })) {
    const outcome = await exec(`${plant} .git/${name}; sleep 60`).exited;
    expect(outcome).toMatchObject({ code: 137, stderr: expect.stringContaining(`.git/${name} appeared`) });
    expect(fs.existsSync(join(cwd, ".git", name))).toBe(false);
  }

  const covered = await exec("perl -e 'open F, q(>), q(.git/commondir); chmod 0, q(.)'; sleep 60").exited;
  expect(covered).toMatchObject({ code: 137, stderr: expect.stringContaining(".git/commondir appeared") });
  expect(fs.existsSync(join(cwd, ".git/commondir"))).toBe(false);
});

test("git outside may note a branch's upstream during a run, and any other change to its settings is undone", async () => {
  const { cwd, outside, started, go } = await setUp("a plain user");
  const config = join(cwd, ".git/config");
  const planting = await started("git config core.pager planted; sleep 60");
  const harmless = await started("true");
  const before = fs.readFileSync(config, "utf8");
  await outside("git config branch.main.remote origin; git config branch.main.merge refs/heads/main");
  expect((await harmless.stop("SIGTERM")).stderr).toBe("");
  go();
  expect(await planting.exited).toMatchObject({ code: 137, stderr: expect.stringContaining("as it was again") });
  expect(fs.readFileSync(config, "utf8")).toBe(before);
});
