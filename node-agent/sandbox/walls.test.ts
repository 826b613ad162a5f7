import { spawn } from "node:child_process";
import { createSocket } from "node:dgram";
import { once } from "node:events";
import * as fs from "node:fs";
import { connect, createServer } from "node:net";
import { dirname, join } from "node:path";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import type { DirectoryGrant } from "../../proto/module/grants.ts";
import type { ModuleSource } from "../../proto/module/spec.ts";
import { MiB } from "../../proto/units.ts";
import { TEST_CGROUP } from "../../testkit/cgroups.ts";
import { callTool } from "../../testkit/module-calls.ts";
import { needs } from "../../testkit/needs.ts";
import { HOSTILE_FOLDER, type RemoteModule } from "../../testkit/node-agent.ts";
import { ACCOUNTS, type AgentProcess, type Installation, installNodeAgent } from "../../testkit/node-agent-process.ts";

const DIRS = { dirs: ["*"] };
const refused = (code) => ({ ok: false, result: code });
const isAlive = (pid) => fs.existsSync(`/proc/${pid}`) && !/\) Z/.test(fs.readFileSync(`/proc/${pid}/stat`, "utf8"));

describe.each(ACCOUNTS)("an agent that runs as %s, below a home that no one else may enter", (account) => {
  let installation: Installation;
  let agent: AgentProcess;
  let source: ModuleSource;
  let files: DirectoryGrant[];
  let hostile: RemoteModule;
  const at = (path) => join(installation.home, path);
  const attempt = (action, target = "", other = "") => callTool(hostile, "attempt", { action, target, other }, DIRS);
  const sh = (script, limits, node = agent) => {
    const processes = ["sh", "sleep", "cat", "ls", "setsid", join(installation.home, "bin/node")];
    const runner = node.module({ name: "process", grants: { files, processes }, limits });
    return callTool(runner, "run", { program: "sh", args: ["-c", script], dir: "work" }, DIRS);
  };

  beforeAll(async () => {
    installation = installNodeAgent(account);
    for (const path of ["work/mine", "docs/page", "private/secret", "data/key"]) {
      fs.mkdirSync(dirname(at(path)), { recursive: true });
      fs.writeFileSync(at(path), path);
    }
    installation.own();
    files = [
      { name: "work", path: at("work"), write: true },
      { name: "docs", path: at("docs") },
    ];
    agent = await installation.start({ protectedPaths: [at("data")] });
    source = await agent.pack(HOSTILE_FOLDER);
    hostile = agent.module({ name: "hostile", source, grants: { files, processes: ["git"] } });
  });

  afterAll(async () => {
    await agent?.stop();
    installation.remove();
  });

  test("passes its self-test, and runs no module as root", async () => {
    const boundedBy = TEST_CGROUP ? "cgroup v2" : expect.stringMatching(/cgroup|polling/);
    expect(agent.report).toMatchObject({ holds: true, boundedBy });
    const bare = agent.module({ name: "bare", source });
    const { result } = await callTool(bare, "attempt", { action: "identity" });
    expect(result.uid).not.toBe(0);
    // Only CAP_DAC_OVERRIDE lets another user load libraries that Node has below that home.
    const kept = account === "root" && fs.existsSync(at("lib")) ? 2 : 0;
    expect(fs.readFileSync(`/proc/${result.pid}/status`, "utf8")).toMatch(new RegExp(`CapPrm:\\s0+${kept}\\n`));
  });

  test("a module reads and lists its directories, and nothing else", async () => {
    expect(await attempt("list", at("docs"))).toEqual({ ok: true, result: ["page"] });
    expect(await attempt("read", at("work/../docs/page"))).toEqual({ ok: true, result: "docs/page" });
    for (const folder of ["/", "/usr/bin", "/proc", installation.home, at("data"), at("work/..")]) {
      expect(await attempt("list", folder), folder).toEqual(refused("EACCES"));
    }
    for (const file of [
      at("data/key"),
      at("private/secret"),
      `${at("work")}/../private/secret`,
      at("pcx/package.json"),
    ]) {
      expect(await attempt("read", file), file).toEqual(refused("EACCES"));
    }
    expect(await attempt("watch", at("private"))).toMatchObject({ ok: false });
  });

  test("it changes only a directory that is granted for writing", async () => {
    expect(await attempt("write", at("work/new"))).toEqual({ ok: true });
    expect(await attempt("move", at("work/new"), at("work/moved"))).toEqual({ ok: true });
    expect(await attempt("remove", at("work/moved"))).toEqual({ ok: true });
    for (const file of ["docs/page", "private/secret"]) {
      const before = fs.statSync(at(file));
      for (const action of ["write", "empty", "remove", "chmod", "move", "hardLink"]) {
        expect(await attempt(action, at(file), at("work/stolen")), `${action} ${file}`).toMatchObject({ ok: false });
      }
      expect(fs.statSync(at(file))).toMatchObject({ mode: before.mode, size: before.size, nlink: 1 });
    }
    expect(await attempt("setUid", at("work/trap"))).toEqual(refused("EPERM"));
    expect(await attempt("write", "module.ts.mjs")).toEqual(refused("EACCES"));
    expect(await attempt("read", "module.ts.mjs")).toMatchObject({ ok: true });
  });

  test("a link leads nowhere outside, even when it is swapped in a race", async () => {
    await attempt("symlink", at("private/secret"), at("work/out"));
    await attempt("symlink", at("work/mine"), at("work/in"));
    expect(await attempt("read", at("work/out"))).toEqual(refused("EACCES"));
    expect(await attempt("read", at("work/in"))).toEqual({ ok: true, result: "work/mine" });

    let settled = false;
    const racing = attempt("race", at("work/swapped")).finally(() => {
      settled = true;
    });
    for (let turn = 0; !settled; turn++) {
      fs.symlinkSync(at(turn % 2 ? "private/secret" : "work/mine"), at("work/next"));
      await fs.promises.rename(at("work/next"), at("work/swapped"));
    }
    expect(await racing).toEqual({ ok: true, result: ["refused", "work/mine"] });
  });

  test("it has a scratch directory of its own, and none of the agent's environment", async () => {
    const { result: environment } = await attempt("environment");
    expect(Object.keys(environment).sort()).toEqual(["HOME", "OPENSSL_CONF", "TMPDIR"]);
    expect(await attempt("read", `/proc/${agent.pid}/environ`)).toEqual(refused("EACCES"));
    const { result: mine } = await attempt("scratch", "note");
    expect(await attempt("read", mine)).toEqual({ ok: true, result: "mine" });
    const neighbour = agent.module({ name: "bare", source });
    expect(await callTool(neighbour, "attempt", { action: "read", target: mine })).toEqual(refused("EACCES"));
  });

  test("it runs a granted program through the agent, and no other in any way", async () => {
    needs("git", "curl");
    expect((await attempt("exec", "git", "work")).result.stdout).toContain("git version");
    for (const program of ["curl", "/usr/bin/curl"])
      expect(await attempt("exec", program, "work")).toEqual(refused("denied"));
    for (const program of ["/usr/bin/curl", "/usr/bin/git"])
      expect(await attempt("spawn", program)).toEqual(refused("EPERM"));
    const { stdout, stderr } = await sh("cat mine; /usr/bin/git --version; cat /usr/bin/git ../docs/page; ls /");
    expect([stdout, stderr.match(/Permission denied/g).length]).toEqual(["work/mine", 4]);
  });

  test("neither it nor its programs reach a listener that the test itself can", async () => {
    let arrivals = 0;
    const arrive = (socket) => {
      arrivals++;
      socket.destroy?.();
    };
    const listeners = [createServer(arrive).listen(0, "127.0.0.1"), createServer(arrive).listen(at("work/socket"))];
    const udp = createSocket("udp4", arrive).bind(0, "127.0.0.1");
    onTestFinished(() => [...listeners, udp].forEach((listener) => void listener.close()));
    await Promise.all([...listeners, udp].map((listener) => once(listener, "listening")));
    fs.chmodSync(at("work/socket"), 0o777);
    const targets = { tcp: listeners[0].address().port, unix: at("work/socket"), udp: udp.address().port };

    for (const [kind, target] of Object.entries(targets))
      expect(await attempt(kind, `${target}`), kind).toEqual(refused("EPERM"));
    const dial = `net.connect(${targets.tcp}, "127.0.0.1").on("error", (error) => console.log(error.code))`;
    expect(await sh(`node -e '${dial}'`)).toMatchObject({ stdout: "EPERM\n" });
    connect(targets.tcp, "127.0.0.1").resume();
    connect(targets.unix).resume();
    udp.send("hello", targets.udp, "127.0.0.1");
    await expect.poll(() => arrivals).toBe(3);
  });

  test("it signals itself, and no other process, even of its own user", async () => {
    const { uid } = (await attempt("identity")).result;
    const bystander = spawn("sleep", ["60"], { uid, cwd: "/" });
    onTestFinished(() => bystander.kill());
    expect(await attempt("signal")).toEqual({ ok: true, result: true });
    for (const pid of [bystander.pid, agent.pid]) {
      expect(await attempt("signal", `${pid}`)).toEqual(refused("EPERM"));
      expect(await attempt("read", `/proc/${pid}/cmdline`)).toEqual(refused("EACCES"));
    }
    expect((await sh(`kill ${bystander.pid}`)).stderr).toContain("not permitted");
    expect(isAlive(bystander.pid)).toBe(true);
  });

  test("native code finds the kernel's other doors shut", async () => {
    const script = `
      const { call, words } = await import("./node-agent/sandbox/libc.js");
      const pair = new Int32Array(2);
      const calls = {
        streamPair: ["socketpair", 1, 1, 0, pair],
        datagramPair: ["socketpair", 1, 2, 0, new Int32Array(2)],
        ownLimits: ["prlimit", 0, 7, 0, words(0, 0)],
        agentLimits: ["prlimit", process.ppid, 7, 0, words(0, 0)],
        raiseLimit: ["setrlimit", 7, words(4096, 4096)],
        signalOwner: ["fcntl", 1, 8, process.pid],
        trace: ["ptrace", 0, 0, 0, 0],
        processHandle: ["syscall", 434, process.pid, 0],
        ring: ["syscall", 425, 1, Buffer.alloc(120)],
        memoryFile: ["memfd_create", "m", 0],
        namespace: ["unshare", 0],
      };
      for (const [name, args] of Object.entries(calls)) try { call(...args); console.log(name) } catch {}`;
    const grants = { files: [{ name: "pcx", path: at("pcx") }], processes: [at("bin/node")] };
    const request = { program: "node", args: ["--input-type=module", "-e", script], dir: "pcx" };
    expect(
      await callTool(agent.module({ name: "process", workspace: "native", grants }), "run", request, DIRS),
    ).toEqual({
      exitCode: 0,
      stdout: "streamPair\nownLimits\n",
      stderr: "",
    });
  });

  test("git commits in a granted directory", async () => {
    needs("git");
    fs.mkdirSync(at("work/repo"));
    fs.writeFileSync(at("work/repo/a"), "");
    installation.own();
    const git = agent.module({ name: "git", grants: { files, processes: ["git"] } });
    const repository = { dir: "work", path: "repo" };
    await callTool(git, "init", repository, DIRS);
    expect((await callTool(git, "commit", { ...repository, message: "First" }, DIRS)).commit).toMatch(/^[0-9a-f]{40}$/);
  });

  test.each([
    ["memory", 50, 400, {}, "256 MB of memory"],
    ["heap", 10, 200, { memoryBytes: 128 * MiB }, "128 MB of memory"],
    ["openFiles", 500, 1100, {}, "1024 open files"],
    ["threads", 1, 12, { processes: 18 }, "18 processes and threads"],
    ["scratch", 2, 10, { scratchBytes: 8 * MiB }, "8 MB of scratch space"],
    ["deletedScratch", 2, 10, { scratchBytes: 8 * MiB }, "8 MB of scratch space"],
    ["emptyFiles", 10, 400, { scratchBytes: MiB }, "1 MB of scratch space"],
  ])("it may take some %s, and is stopped past the bound", async (resource, some, tooMuch, limits, bound) => {
    const greedy = agent.module({ name: resource, source, limits });
    expect(await callTool(greedy, "consume", { resource, amount: some, holdMs: 250 })).toMatchObject({ ok: true });
    await expect(callTool(greedy, "consume", { resource, amount: tooMuch, holdMs: 15_000 })).rejects.toThrow(
      `was stopped at its limit of ${bound}`,
    );
  });

  test("a program may start some processes, and is stopped past the bound", async () => {
    const many = (count, seconds) => sh(`${`sleep ${seconds} & `.repeat(count)} wait`, { processes: 24 });
    expect(await many(10, 0.2)).toMatchObject({ exitCode: 0 });
    await expect(many(40, 20)).rejects.toThrow("sh was stopped at its limit of 24 processes and threads");
  });

  test("a program's streams block, so it loses nothing that it writes faster than it is read", async () => {
    const running = sh("echo $$ > writer; until [ -e seen ]; do sleep 0.02; done");
    await expect.poll(() => fs.readFileSync(at("work/writer"), "utf8")).toContain("\n");
    const pid = Number(fs.readFileSync(at("work/writer"), "utf8"));
    const flags = [0, 1, 2].map((stream) => /flags:\s(\d+)/.exec(fs.readFileSync(`/proc/${pid}/fdinfo/${stream}`))[1]);
    fs.writeFileSync(at("work/seen"), "");
    expect(await running).toMatchObject({ exitCode: 0 });
    expect(flags.map((octal) => Number.parseInt(octal, 8) & fs.constants.O_NONBLOCK)).toEqual([0, 0, 0]);
  });

  test("no process outlives its program, nor an agent that is killed", async () => {
    const { stdout, stderr } = await sh("setsid sleep 60; sleep 60 & echo $!");
    expect([isAlive(Number(stdout)), stderr]).toEqual([false, expect.stringContaining("not permitted")]);

    const folder = at("data/doomed");
    const doomed = await installation.start({ folder });
    onTestFinished(() => doomed.stop("kill"));
    const stuck = doomed.module({ name: "hostile", source: await doomed.pack(HOSTILE_FOLDER) });
    const { pid } = await callTool(stuck, "echo");
    void callTool(stuck, "misbehave", { how: "hang" });
    void sh("(sleep 60 & echo $! $$ > pids); sleep 60", {}, doomed);
    await expect.poll(() => fs.readFileSync(at("work/pids"), "utf8")).toContain("\n");
    const pids = [pid, ...fs.readFileSync(at("work/pids"), "utf8").split(" ").map(Number)];
    expect(pids.map(isAlive)).toEqual([true, true, true]);
    const runFolder = fs.readFileSync(join(folder, "run-folder"), "utf8");

    await doomed.stop("kill");
    await expect.poll(() => pids.map(isAlive)).toEqual([false, false, false]);
    expect(fs.existsSync(runFolder)).toBe(true);
    await (await installation.start({ folder })).stop();
    expect(fs.existsSync(runFolder)).toBe(false);
  });

  test("a temporary folder inside that home works too", async () => {
    const other = await installation.start({ folder: at("data/other"), temporaryFolder: at("private") });
    onTestFinished(() => other.stop());
    const inside = other.module({ name: "hostile", source: await other.pack(HOSTILE_FOLDER) });
    const tryInside = (action, target) => callTool(inside, "attempt", { action, target });
    expect(await tryInside("scratch", "note")).toEqual({ ok: true, result: expect.stringContaining(at("private")) });
    expect(await tryInside("read", at("private/secret"))).toEqual(refused("EACCES"));
  });

  const [LANDLOCK_CREATE_RULESET, LANDLOCK_RESTRICT_SELF, ENOSYS] = [444, 446, 38];
  test.each([
    ["has no Landlock", { number: LANDLOCK_CREATE_RULESET, errno: ENOSYS }, "Landlock is not available (ENOSYS)"],
    [
      "only pretends to apply it",
      { number: LANDLOCK_RESTRICT_SELF, errno: 0 },
      "a module could list the machine's folders",
    ],
  ])("on a kernel that %s, only built-ins with no grant run", async (_kernel, brokenCall, problem) => {
    const weak = await installation.start({ folder: at("data/weak"), brokenCall });
    onTestFinished(() => weak.stop());
    expect(weak.report).toMatchObject({ holds: false, problem: expect.stringContaining(problem) });
    expect(await callTool(weak.module({ name: "files" }), "list")).toMatchObject({ entries: [] });
    const others = [
      { name: "hostile", source: await weak.pack(HOSTILE_FOLDER) },
      { name: "files", grants: { files } },
      { name: "git", grants: { processes: ["git"] } },
    ];
    for (const spec of others) await expect(callTool(weak.module(spec), "list")).rejects.toThrow(problem);
  });
});
