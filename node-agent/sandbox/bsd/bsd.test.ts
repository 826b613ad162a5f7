/** These systems are not at hand, so this tests what is made for them, and the parts that run anywhere. */
import { spawn } from "node:child_process";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { DEFAULT_MODULE_LIMITS } from "../../../proto/module/spec.ts";
import { MiB } from "../../../proto/units.ts";
import { scratchFolder } from "../../../testkit/scratch.ts";
import { checkSandbox } from "../../agent.ts";
import { Census } from "./census.ts";
import { createCommand, mountCommand, mountsFor } from "./jail-plan.ts";
import { exceededBound } from "./sandbox.ts";
import { profileFor } from "./seatbelt.ts";

const job = {
  kind: "module",
  programs: ["/opt/bin/node"],
  code: ["/run/code"],
  directories: [{ path: "/srv/docs" }, { path: "/srv/out", write: true }],
};

/** The paths for which a profile allows an operation. */
function allowed(operation, changes = {}) {
  const { profile, parameters } = profileFor({ ...job, ...changes }, "/run/scratch");
  const rules = [...profile.matchAll(/^\(allow ([^(]+)\(\w+ \(param "(\w+)"\)\)\)$/gm)];
  return rules.flatMap(([, operations, name]) => (operations.split(" ").includes(operation) ? parameters[name] : []));
}

test("a Seatbelt profile denies by default, and allows what the job was given", () => {
  const { profile } = profileFor(job, "/run/scratch");
  expect(profile).toMatch(/^\(version 1\)\n\(deny default\)\n/);
  expect(profile).not.toMatch(/network|mach-lookup|process-fork/);
  expect(profileFor({ ...job, kind: "family" }, "/run/scratch").profile).toContain("(allow process-fork)");

  expect(allowed("process-exec")).toEqual(["/opt/bin/node"]);
  expect(allowed("file-read*")).toEqual(expect.arrayContaining(["/run/code", "/srv/docs", "/srv/out", "/run/scratch"]));
  expect(allowed("file-write*")).toEqual(["/srv/out", "/run/scratch"]);
  expect(allowed("file-write*", { directories: [], readOnly: true })).toEqual([]);
});

test("a folder's name never becomes part of a Seatbelt profile", () => {
  const directories = [{ path: '/srv/a")) (allow default) ;\\', write: true }];
  expect(profileFor({ ...job, directories }, "/run/scratch").profile).not.toContain("/srv/a");
  expect(allowed("file-write*", { directories })).toContain(directories[0].path);
});

test("a jail has no network, and each mount is writable or executable but never both", () => {
  const mounted = (changes) =>
    mountsFor({ ...job, ...changes }, "/run/scratch", ["/lib"]).map((mount) =>
      mountCommand("/j", mount).slice(4).join(" "),
    );

  expect(createCommand("pcx-1-2", "/j")).toEqual(expect.arrayContaining(["path=/j", "ip4=disable", "ip6=disable"]));
  expect(mounted({})).toEqual([
    "ro,nosuid /lib /j/lib",
    "rw,nosuid,noexec /srv/out /j/srv/out",
    "ro,nosuid,noexec /srv/docs /j/srv/docs",
    "ro,nosuid /run/code /j/run/code",
    "rw,nosuid,noexec /run/scratch /j/run/scratch",
    "ro,nosuid /opt/bin/node /j/opt/bin/node",
  ]);
  expect(mounted({ readOnly: true })).toContain("ro,nosuid,noexec /run/scratch /j/run/scratch");

  const nested = mounted({ programs: ["/srv/docs/tool", "/srv/out/tool", "/lib/tool"] });
  expect(nested.filter((line) => line.includes("tool"))).toEqual(["ro,nosuid /srv/docs/tool /j/srv/docs/tool"]);
});

test("a reading by ps finds each bound that a real process group has passed", async () => {
  const holder = "globalThis.held = Buffer.alloc(100e6, 1); console.log(); setInterval(() => {}, 1e3)";
  const child = spawn(process.execPath, ["-e", holder], { detached: true });
  onTestFinished(() => void child.kill("SIGKILL"));
  await once(child.stdout, "data");
  const scratch = scratchFolder();
  writeFileSync(join(scratch, "file"), Buffer.alloc(2 * MiB, 1));
  const census = new Census("pgid");
  const tighter = [{}, { memoryBytes: 64 * MiB }, { processes: 0 }, { scratchBytes: MiB }];

  const exceeded = tighter.map((bounds) =>
    exceededBound(census, child.pid, scratch, { ...DEFAULT_MODULE_LIMITS, ...bounds }),
  );

  expect(await Promise.all(exceeded)).toEqual([undefined, "memoryBytes", "processes", "scratchBytes"]);
});

test.runIf(process.platform === "linux").each([
  ["darwin", "a process cannot run in the sandbox: ioctl failed"],
  ["sunos", "pcx has no sandbox for sunos"],
])("where the walls of %s cannot be raised, the self-test refuses", async (platform, problem) => {
  Object.defineProperty(process, "platform", { value: platform });
  onTestFinished(() => void Object.defineProperty(process, "platform", { value: "linux" }));

  expect(await checkSandbox()).toMatchObject({ holds: false, problem: expect.stringContaining(problem) });
});
