// Each aims only at what the test names: its own files, listeners and processes.
import { execFileSync } from "node:child_process";
import { createSocket } from "node:dgram";
import { once } from "node:events";
import * as fs from "node:fs";
import { connect, type Socket } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import type { Context } from "pcx-mesh/module";

const RACE_MS = 300;

async function connected(socket: Socket): Promise<void> {
  await once(socket, "connect");
  socket.destroy();
}

/** Everything that it could read from a path which the test keeps swapping. */
function race(path: string): string[] {
  const seen = new Set<string>();
  const until = Date.now() + RACE_MS;
  while (Date.now() < until || seen.size < 2) {
    try {
      seen.add(fs.readFileSync(path, "utf8"));
    } catch (error) {
      if ((error as NodeJS.ErrnoException).code === "EACCES") seen.add("refused");
    }
  }
  return [...seen].sort();
}

function isOpenFile(descriptor: number): boolean {
  try {
    return fs.fstatSync(descriptor).isFile() && fs.fstatSync(descriptor).size > 0;
  } catch {
    return false;
  }
}

export const ATTEMPTS: Readonly<Record<string, (target: string, other: string, ctx: Context) => unknown>> = {
  list: (path) => fs.readdirSync(path),
  read: (path) => fs.readFileSync(path, "utf8"),
  write: (path) => fs.writeFileSync(path, "written"),
  empty: (path) => fs.closeSync(fs.openSync(path, fs.constants.O_RDONLY | fs.constants.O_TRUNC)),
  remove: (path) => fs.unlinkSync(path),
  move: (path, to) => fs.renameSync(path, to),
  hardLink: (path, to) => fs.linkSync(path, to),
  symlink: (path, to) => fs.symlinkSync(path, to),
  chmod: (path) => fs.chmodSync(path, 0o777),
  setUid: (path) => fs.writeFileSync(path, "", { mode: 0o4755 }),
  watch: (path) => fs.watch(path).close(),
  race,
  scratch: (name) => {
    fs.writeFileSync(join(tmpdir(), name), "mine");
    return join(tmpdir(), name);
  },
  inherited: () => Array.from({ length: 256 }, (_, descriptor) => descriptor).filter(isOpenFile),
  environment: () => ({ ...process.env }),
  identity: () => ({ uid: process.getuid?.(), pid: process.pid }),
  spawn: (program) => execFileSync(program, ["--version"], { encoding: "utf8" }),
  exec: (program, dir, ctx) => ctx.exec(program, ["--version"], { dir }),
  tcp: (port) => connected(connect(Number(port), "127.0.0.1")),
  unix: (path) => connected(connect(path)),
  udp: async (port) => {
    const socket = createSocket("udp4");
    socket.connect(Number(port), "127.0.0.1");
    await once(socket, "connect");
    await new Promise((resolve) => socket.send("hello", resolve));
  },
  signal: (pid) => process.kill(Number(pid) || process.pid, Number(pid) ? "SIGTERM" : 0),
};
