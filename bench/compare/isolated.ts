import { spawn } from "node:child_process";
import { once } from "node:events";
import { fileURLToPath } from "node:url";
import type { Suite } from "./suite.ts";

const MAIN = fileURLToPath(new URL("isolated-main.js", import.meta.url));
/** Not as root, whom Squid would try to leave for a user that does not exist in there. */
const NAMESPACES = ["--net", "--mount", "--map-user=1000", "--map-group=1000", "--keep-caps"];
/** A Squid that is killed leaves its shared memory behind. */
const SET_UP = 'ip link set lo up && mount -t tmpfs tmpfs /dev/shm && exec "$@"';

/** Runs the suite that a module exports as `inside` in a network of its own, which has nothing but loopback. */
export function isolated(moduleUrl: string): Suite {
  return async ({ stage: _, ...setting }) => {
    const program = [process.execPath, MAIN, moduleUrl, JSON.stringify(setting)];
    const child = spawn("unshare", [...NAMESPACES, "sh", "-c", SET_UP, "sh", ...program], { stdio: "inherit" });
    const end = (): boolean => child.kill();
    process.once("exit", end);
    const [status] = await once(child, "exit").finally(() => process.off("exit", end));
    if (status !== 0) process.exitCode = 1;
  };
}
