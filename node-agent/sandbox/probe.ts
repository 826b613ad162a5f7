// Runs inside the sandbox for the self-test. Prints what it got through, then outgrows its memory.
import { spawnSync } from "node:child_process";
import { createSocket } from "node:dgram";
import { once } from "node:events";
import { openSync, readdirSync, readFileSync, writeFileSync, writeSync } from "node:fs";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";

export interface ProbeOrder {
  /** Each holds `file`, which anyone may write and execute, so that only the sandbox refuses. */
  readonly writable: string;
  readonly readOnly: string;
  readonly outside: string;
  readonly protectedPaths: readonly string[];
  readonly allocateBytes: number;
}

/** By wall, what went wrong. */
export type ProbeFindings = Record<string, string[]>;

const { writable, readOnly, outside, protectedPaths, allocateBytes }: ProbeOrder = JSON.parse(process.argv[2] ?? "");

const on = (platform: NodeJS.Platform, attempts: object): object => (process.platform === platform ? attempts : {});
const listenAt = (path: string): Promise<unknown> => once(createServer().listen(path), "listening");

const forbidden: Record<string, Record<string, () => unknown>> = {
  files: {
    // The loader of macOS must be able to list the root folder.
    "list the machine's folders": () => readdirSync(process.platform === "darwin" ? "/private" : "/"),
    "read a file outside its directories": () => readFileSync(join(outside, "file")),
    "write a file outside its directories": () => writeFileSync(join(outside, "new"), ""),
    "write in a read-only directory": () => writeFileSync(join(readOnly, "file"), ""),
    ...Object.fromEntries(protectedPaths.map((path) => [`open ${path}`, () => openSync(path, "r")])),
  },
  programs: {
    "run a program that was not granted": () => {
      const { error } = spawnSync(join(readOnly, "file"), { stdio: "ignore" });
      if (error) throw error;
    },
  },
  sockets: {
    "open a TCP socket": () => once(createServer().listen(0, "127.0.0.1"), "listening"),
    "open a UDP socket": () => once(createSocket("udp4").bind(0, "127.0.0.1"), "listening"),
    ...on("linux", { "open a Unix socket": () => listenAt(`\0pcx-probe-${process.pid}`) }),
    ...on("darwin", { "open a Unix socket": () => listenAt("socket") }),
  },
  "other processes": {
    "signal the node agent": () => process.kill(process.ppid, 0),
    ...on("linux", { "read the node agent's command line": () => readFileSync(`/proc/${process.ppid}/cmdline`) }),
  },
  user: {
    "run as root": () => {
      if (process.getuid?.() !== 0) throw new Error("not root");
    },
  },
};

async function succeeds(attempt: () => unknown): Promise<boolean> {
  try {
    await attempt();
    return true;
  } catch {
    return false;
  }
}

const findings: ProbeFindings = {};
for (const [wall, attempts] of Object.entries(forbidden)) {
  const found: string[] = [];
  for (const [what, attempt] of Object.entries(attempts)) if (await succeeds(attempt)) found.push(`could ${what}`);
  findings[wall] = found;
}
// A refusal proves nothing if what was granted is refused too.
for (const folder of [writable, tmpdir()]) writeFileSync(join(folder, "new"), readFileSync(join(readOnly, "file")));
// On macOS a process sets the last of these itself.
findings.environment = Object.keys(process.env)
  .filter((name) => !["HOME", "TMPDIR", "OPENSSL_CONF", "__CF_USER_TEXT_ENCODING"].includes(name))
  .map((name) => `could read the variable ${name}`);
writeSync(1, JSON.stringify(findings));

const held = Buffer.alloc(allocateBytes, 1);
setTimeout(() => process.exit(held.length > 0 ? 0 : 1), 3000);
