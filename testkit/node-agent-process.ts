import { execFileSync, fork } from "node:child_process";
import { once } from "node:events";
import { chmodSync, copyFileSync, mkdirSync, mkdtempSync, realpathSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { packFolder } from "../files/module-package.ts";
import { hashOf } from "../mesh/rules.ts";
import type { Send } from "../module-rpc/client.ts";
import { OwnCode } from "../node-agent/code/own-code.ts";
import type { SandboxReport } from "../node-agent/sandbox/open.ts";
import { delegateCgroup, TEST_CGROUP } from "./cgroups.ts";
import { moduleBehind, type TestNode } from "./node-agent.ts";
import type { MainOptions, ToAgent } from "./node-agent-main.ts";

export type Account = "root" | "a plain user";

const IS_ROOT = process.getuid?.() === 0;
/** No account has this number. */
const PLAIN_UID = 64_123;

/** Only root can try both. */
export const ACCOUNTS: readonly Account[] = IS_ROOT ? ["root", "a plain user"] : ["a plain user"];

export interface AgentProcess extends Pick<TestNode, "pack" | "module"> {
  readonly pid: number;
  readonly report: SandboxReport;
  /** Stores a blob, and gives its hash. */
  put(blob: Uint8Array): string;
  stop(how?: "drain" | "kill"): Promise<void>;
}

/** A copy of the node agent and of Node, in a home folder that only its account may enter. */
export interface Installation {
  readonly home: string;
  /** Gives the account everything in its home. */
  own(): void;
  start(options?: Partial<MainOptions>): Promise<AgentProcess>;
  remove(): void;
}

/** Some builds, such as conda-forge's, load libraries from the `lib` folder beside their `bin`. */
function copyNodeTo(home: string): string {
  const node = join(home, "bin/node");
  mkdirSync(join(home, "bin"));
  copyFileSync(process.execPath, node);
  chmodSync(node, 0o755);
  const linked = execFileSync("ldd", [process.execPath], { encoding: "utf8" });
  for (const [, name = "", path = ""] of linked.matchAll(/(\S+) => (\S+\/bin\/\.\.\/lib\/\S+)/g)) {
    mkdirSync(join(home, "lib"), { recursive: true });
    copyFileSync(path, join(home, "lib", name));
  }
  return node;
}

export function installNodeAgent(account: Account): Installation {
  const home = realpathSync(mkdtempSync(join(tmpdir(), "pcx-test-home-")));
  const uid = IS_ROOT && account !== "root" ? PLAIN_UID : undefined;
  const code = new OwnCode(join(home, "pcx"), "copy");
  const main = code.add("testkit/node-agent-main");
  const builtIns = ["files", "process", "git"].map((name) => `modules-builtin/${name}/module`);
  for (const entry of ["node-agent/sandbox/linux/launcher", "node-agent/sandbox/probe", ...builtIns]) code.add(entry);
  for (const entry of ["node-agent/runtimes/deno/bindings", "bindings/typescript/testing"]) code.add(entry);
  for (const folder of ["node-agent/runtimes/python", "bindings/python"]) code.addPython(folder);
  code.addPackage("sucrase");
  const node = copyNodeTo(home);
  mkdirSync(join(home, "data"));
  const own = (): void => void (uid && execFileSync("chown", ["-hR", `${uid}:${uid}`, home]));
  own();
  return {
    home,
    own,
    start: (options) => start(main, node, uid, { folder: join(home, "data/node"), ...options }),
    remove: () => rmSync(home, { recursive: true, force: true }),
  };
}

async function start(main: string, node: string, uid: number | undefined, options: MainOptions): Promise<AgentProcess> {
  const env = {
    PATH: "/usr/local/bin:/usr/bin:/bin",
    ...options.environment,
    TMPDIR: options.temporaryFolder,
    AGENT_SECRET: "hunter2",
  };
  const cgroup = TEST_CGROUP && delegateCgroup(uid);
  const child = fork(main, [JSON.stringify(options)], {
    execPath: node,
    execArgv: [],
    cwd: "/",
    env,
    uid,
    gid: uid,
    serialization: "advanced",
  });
  if (cgroup) writeFileSync(cgroup, String(child.pid));
  const exited = once(child, "exit");
  const [report] = await Promise.race([
    once(child, "message"),
    exited.then(() => Promise.reject(new Error("the agent exited"))),
  ]);
  const tell = (message: ToAgent): void => void child.send(message);
  const waiting: ((body: Uint8Array) => void)[] = [];
  child.on("message", ({ id, body }: { id: number; body: Uint8Array }) => waiting[id]?.(body));
  const send: Send = (body) => new Promise((resolve) => tell({ id: waiting.push(resolve) - 1, body }));
  const put = (blob: Uint8Array): string => {
    tell({ hash: hashOf(blob), blob });
    return hashOf(blob);
  };
  return {
    pid: child.pid ?? 0,
    report,
    module: (spec) => moduleBehind(send, spec),
    put,
    pack: async (folder) => ({ package: put(await packFolder(folder)) }),
    async stop(how = "drain") {
      if (how === "kill") child.kill("SIGKILL");
      else if (child.connected) tell("drain");
      await exited;
    },
  };
}
