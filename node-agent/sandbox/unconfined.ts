import { spawn } from "node:child_process";
import { exitCodeOf, outputRead, streamsOf } from "./child.ts";
import type { Sandbox } from "./sandbox.ts";

/** Where there is no sandbox: for pcx's own code with no grant, and nothing else. It exits when its channel closes. */
export const unconfined: Sandbox = {
  boundedBy: "nothing",
  mechanism: "none",
  uid: process.getuid?.() ?? -1,
  start({ program, args, env, cwd }) {
    const child = spawn(program, args, { env, cwd, detached: true, stdio: ["pipe", "pipe", "pipe", "pipe"] });
    const streams = streamsOf(child);
    const ended = exitCodeOf(child).then((exitCode) => outputRead(streams).then(() => ({ exitCode })));
    return { ...streams, kill: () => void child.kill("SIGKILL"), ended };
  },
};
