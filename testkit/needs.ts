/** What a test may need of the machine. Where it is lacking, the test is skipped and `skips.ts` says why. */
import { spawnSync } from "node:child_process";
import { TestRunner } from "vitest";

const NATS = '"${PCX_TEST_NATS:-$(command -v nats-server)}"';

/** Each is there if its line of shell succeeds. setup.ts has put `.tools/` on the PATH. */
const PROBES = {
  root: '[ "$(id -u)" = 0 ]',
  "20,000 descriptors": "ulimit -n 20000",
  "cgroup v1": '[ -w "/sys/fs/cgroup/memory$(sed -n "s/^[0-9]*:memory://p" /proc/self/cgroup)" ]',
  "user namespaces": "unshare --user --map-current-user --net true",
  "network namespaces": "unshare --net true || unshare --user --map-root-user --net true",
  "the namespaces of pcx exec":
    'unshare $([ "$(id -u)" = 0 ] || echo --user --map-current-user) --mount --net --pid --fork --mount-proc true',
  "nats-server": `${NATS} --version | grep -E 'v(2\\.[1-9][0-9]|[3-9])\\.'`,
  "chromium-headless-shell": 'command -v "${PCX_TEST_CHROMIUM:-chromium-headless-shell}"',
  deno: "command -v deno",
  "python3.14t": "command -v python3.14t",
  "python3.11": "command -v python3.11 || python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))'",
  curl: "command -v curl",
  git: "command -v git",
  openssl: "command -v openssl",
  perl: "command -v perl",
  script: "command -v script",
  ip: "PATH=$PATH:/usr/sbin:/sbin command -v ip",
  haproxy: "PATH=$PATH:/usr/sbin:/sbin command -v haproxy",
  nft: "PATH=$PATH:/usr/sbin:/sbin command -v nft",
};
export type Need = keyof typeof PROBES;

const found = new Map<Need, boolean>();

export function has(need: Need): boolean {
  const isThere = found.get(need) ?? spawnSync("sh", ["-c", PROBES[need]]).status === 0;
  found.set(need, isThere);
  return isThere;
}

/** For a test, a `beforeEach`, or a helper that one of them calls. */
export function needs(...wanted: Need[]): void {
  const lacking = wanted.find((need) => !has(need));
  if (!lacking) return;
  TestRunner.getCurrentTest()?.context.skip(`needs ${lacking}`);
  throw new Error(`${lacking} is needed outside a test, where nothing can be skipped`);
}
