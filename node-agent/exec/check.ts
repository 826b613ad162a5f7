import { closeSync, mkdirSync, mkdtempSync, openSync, rmSync, writeFileSync } from "node:fs";
import { devNull, tmpdir } from "node:os";
import { join } from "node:path";
import { requireNamespaces, startSandbox } from "./sandbox.ts";
import { planView } from "./view.ts";

/** Each is a line of shell that succeeds if the wall holds. */
const TRIALS = {
  "could not write in its folder": "echo >new",
  "could read a hidden file": "! cat .env",
  "could read outside its folder": "! cat ../outside",
  "could see the machine's network": "! grep -qv Iface /proc/net/route",
  "kept a capability": "grep -q '^CapEff:.0*$' /proc/self/status",
};

/** Runs a real program in the sandbox of `pcx exec`. Says what holds, or throws what does not. */
export async function checkExec(): Promise<string> {
  await requireNamespaces();
  const grounds = mkdtempSync(join(tmpdir(), "pcx-exec-"));
  const nothing = openSync(devNull, "r+");
  try {
    const [cwd, home] = [join(grounds, "work"), join(grounds, "home")];
    for (const folder of [cwd, home]) mkdirSync(folder);
    for (const file of [join(cwd, ".env"), join(grounds, "outside")]) writeFileSync(file, "");
    const grants = { cwd, home, userHome: home, read: [], write: [], searchPath: "", program: undefined };
    const { view } = planView({ ...grants, ownPaths: () => ({ secrets: [], code: [] }) });
    const script = Object.values(TRIALS).map((trial, index) => `${trial} || exit ${index + 1}`);
    const argv = ["/bin/sh", "-c", script.join("\n")];
    const plan = { argv, env: { PATH: "/usr/bin:/bin" }, cwd, view, files: {}, listeners: [] };
    const { code } = await startSandbox(plan, { stdio: [nothing, nothing, nothing], onConnection() {}, onStop() {} })
      .ended;
    if (code !== 0)
      throw new Error(`a program in its sandbox ${Object.keys(TRIALS)[code - 1] ?? `ended with ${code}`}`);
  } finally {
    closeSync(nothing);
    rmSync(grounds, { recursive: true, force: true });
  }
  return "its namespaces and seccomp hold";
}
