import { chmodSync, existsSync, readFileSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { callTool, folderWith } from "../../testkit/module-calls.ts";
import { startTestNode } from "../../testkit/node-agent.ts";

const TEST = 'require("node:test")("adds", () => require("node:assert").equal(1 + 1, 2));';

async function start(processes) {
  const root = folderWith({ "work/sub/a.test.js": TEST, "work/tool": "#!/bin/sh\necho tool", "hr/pay": "secret" });
  const at = (path) => join(root, path);
  chmodSync(at("work/tool"), 0o755);
  const files = ["work", "hr"].map((name) => ({ name, path: at(name), write: true }));
  const module = (await startTestNode()).module({ name: "process", grants: { files, processes: processes(at) } });
  const run = (program, args, input, context) =>
    callTool(module, "run", { program, args, dir: "work", ...input }, { dirs: ["work"], ...context });
  return { at, run };
}

test("a program gets its arguments, input and environment, and its exit code is a result", async () => {
  const { at, run } = await start((at) => ["sh", "cat", "env", process.execPath, at("work/tool")]);
  const script = ["-c", 'cat; echo "$1" >&2; echo made > made; exit 4', "sh", "$(not run)"];
  expect(await run("sh", script, { stdin: "in" })).toEqual({ exitCode: 4, stdout: "in", stderr: "$(not run)\n" });
  expect(readFileSync(at("work/made"), "utf8")).toBe("made\n");
  const { stdout } = await run("env", [], { env: { MODE: "a=b" } });
  expect(stdout.match(/^\w+/gm).sort()).toEqual(["HOME", "MODE", "OPENSSL_CONF", "PATH", "TMPDIR"]);
  expect(await run("node", ["--test"], { cwd: "sub" })).toMatchObject({
    exitCode: 0,
    stdout: expect.stringMatching(/pass 1/),
  });
  expect(await run("tool")).toMatchObject({ stdout: "tool\n" });
});

test("it sees one directory, and only granted programs run", async () => {
  const { at, run } = await start((at) => ["cat", "no-such-program", at("work/tool"), at("work/alias")]);
  expect(await run("cat", ["pay"], { dir: "hr" }, { dirs: ["hr"] })).toMatchObject({ stdout: "secret" });
  expect(await run("cat", ["../hr/pay"], {}, { dirs: ["*"] })).toMatchObject({ exitCode: 1, stdout: "" });
  await expect(run("cat", ["pay"], { dir: "hr" })).rejects.toThrow('you have no directory "hr"');
  await expect(run("cat", ["pay"], { cwd: "../hr" })).rejects.toThrow("leads out");
  await expect(run("cat", [], { cwd: "none" })).rejects.toMatchObject({ code: "not_found" });
  await expect(run("cat", ["a\0"])).rejects.toMatchObject({ code: "invalid" });
  await expect(run("sh")).rejects.toThrow('the program "sh" is not granted');
  await expect(run("no-such-program")).rejects.toThrow("this node does not have it");
  await expect(run("tool")).rejects.toThrow("grant its interpreter too");
  symlinkSync("/bin/sh", at("work/alias"));
  await expect(run("alias")).rejects.toThrow("out of a writable directory");
});

test("it is stopped at its limits of time and output, and when its call ends", async () => {
  const { at, run } = await start(() => ["sh", "sleep", "head"]);
  await expect(run("sleep", ["20"], { timeoutMs: 200 })).rejects.toThrow("stopped at its limit of 200 ms");
  await expect(run("head", ["-c", "9M", "/dev/zero"])).rejects.toThrow("8 MB of output");
  expect((await run("head", ["-c", "1M", "/dev/zero"])).stdout.length).toBe(2 ** 20);

  const caller = new AbortController();
  const running = run("sh", ["-c", "echo $$ > pid; sleep 20"], {}, { hooks: { signal: caller.signal } });
  await expect.poll(() => readFileSync(at("work/pid"), "utf8")).toContain("\n");
  caller.abort();
  await expect(running).rejects.toMatchObject({ code: "cancelled" });
  await expect.poll(() => existsSync(`/proc/${readFileSync(at("work/pid"), "utf8").trim()}`)).toBe(false);
});
