import { spawn } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import { release } from "node:os";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import { delegateCgroup } from "../../../testkit/cgroups.ts";
import { startDns } from "../../../testkit/dns.ts";
import { PLAIN_USER, shellOf, USERS } from "../../../testkit/exec.ts";
import { atEnd } from "../../../testkit/lifetime.ts";
import { ANY_PORTS, ownerOf, whenReady, writeConfig } from "../../../testkit/pcx.ts";
import { scratchFolder } from "../../../testkit/scratch.ts";

/** Runs `pcx` in a cgroup of its own, as its systemd units do. */
function serviceOf(user, config) {
  const [shell, cwd] = [shellOf(user), scratchFolder()];
  const cgroup = delegateCgroup(user === "root" ? 0 : Number(PLAIN_USER));
  writeConfig(cwd, config);
  shell.own(cwd);
  function start(...args: string[]) {
    const running = shell.launch([...shell.pcx, ...args], { cwd, env: { HOME: cwd } });
    writeFileSync(cgroup, String(running.child.pid));
    return running;
  }
  return { cwd, cgroup, start };
}

test.for(USERS)("pcx up as %s bounds modules by cgroup v2, although it has a gateway beside it", async (user) => {
  const { cwd, start } = serviceOf(user, { ...ANY_PORTS, modules: { files: {} } });
  await whenReady(start("up", "--json"));
  const sandbox = async () => JSON.stringify(await ownerOf(cwd).status());
  await expect.poll(sandbox, { timeout: 60_000, interval: 1000 }).toContain("boundedBy");
  expect(await sandbox()).toMatch(/"holds":true,[^}]*"boundedBy":"cgroup v2"/);
});

test.for(USERS)("pcx doctor as %s passes by polling, and leaves a cgroup that it shares as it is", async (user) => {
  const { cgroup, start } = serviceOf(user, { dns: { servers: [(await startDns({})).address] } });
  const neighbour = spawn("sleep", ["600"]);
  atEnd(() => void neighbour.kill());
  writeFileSync(cgroup, String(neighbour.pid));
  const { stdout } = await start("doctor").exited;
  console.log(`Linux ${release()}\n${stdout}`);
  expect(stdout).toMatch(/^ok +sandbox .*Landlock ABI.* polling/m);
  expect(stdout).toMatch(/^ok +pcx exec .*\nok +network namespaces/m);
  expect(readFileSync(cgroup, "utf8")).toBe(`${neighbour.pid}\n`);
  expect(readFileSync(join(dirname(cgroup), "cgroup.subtree_control"), "utf8").trim()).toBe("");
});
