/** The namespaces that hold a whole run: no route out, mounts and process ids of their own. */
import { spawnSync } from "node:child_process";

/** In a `/run` that only this run sees, so two runs share no name. */
export const RUN_FOLDER = "/run/chaos";

// The shell stays as process 1, to reap orphans. When it ends, the kernel ends all else and frees every mount and link.
// Where Linux shares the CPU out by session, the harness gets as much as the nine machines together, since it plays
// every caller and upstream. With one machine's share, it would be the first to be late.
const INIT = `
PATH="$PATH:/usr/sbin:/sbin"
nft list tables && mount -t tmpfs chaos /run && mkdir ${RUN_FOLDER} || exit
setsid sh -c 'test -e /proc/self/autogroup && echo -10 >/proc/self/autogroup; exec "$@"' harness "$@"
exit`;

/** Runs the command after it in such namespaces, which end with whoever started it, however that ends. */
export const SEALED = [
  ...["setpriv", "--pdeathsig", "KILL"],
  ...["unshare", "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"],
  ...["sh", "-c", INIT, "chaos"],
] as [program: string, ...args: string[]];

/** Why no run can be made on this machine, if none can. */
export function obstacleToSealing(): string | undefined {
  if (process.platform !== "linux" || process.getuid?.() !== 0) return "it needs root on Linux, to make namespaces";
  const [program, ...args] = SEALED;
  const { status, error, stderr } = spawnSync(program, [...args, "ip", "link"], { encoding: "utf8" });
  if (status === 0) return undefined;
  return `it needs util-linux, iproute2, nftables and the right to make namespaces (${error?.message ?? stderr.trim()})`;
}
