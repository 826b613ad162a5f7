import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { closeSync, mkdirSync, openSync, readdirSync, rmSync } from "node:fs";
import { connect, createServer } from "node:net";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { messageOf, PcxError } from "../proto/failure.ts";
import type { Stop } from "./mesh.ts";

const CLAIM = /^lock-[0-9a-f]{8}$/;
const ATTEMPTS = 4;

/**
 * Keeps other processes out of a folder, which it makes if need be. A claim is a listening Unix socket in the folder:
 * the kernel ends it with its process, and it is seen from other containers, where a process id would mean nothing.
 */
export async function lockFolder(folder: string): Promise<Stop> {
  for (let attempt = 1; attempt <= ATTEMPTS; attempt++) {
    const release = await claim(folder).catch((error: unknown) => {
      throw new PcxError("unavailable", `cannot lock ${folder} (${messageOf(error)}); choose a writable local folder`);
    });
    if (release) return release;
    // Two that claim at the same moment both step back.
    await sleep(Math.random() * 40);
  }
  throw new PcxError("conflict", `${folder} is in use by another pcx process; stop it, or give each its own folder`);
}

async function claim(folder: string): Promise<Stop | undefined> {
  mkdirSync(folder, { recursive: true, mode: 0o700 });
  const descriptor = openSync(folder, "r");
  // A socket's path is cut at about 100 bytes. This one is short however deep the folder lies.
  const base = process.platform === "linux" ? `/proc/self/fd/${descriptor}` : folder;
  const own = `lock-${randomBytes(4).toString("hex")}`;
  const server = createServer((socket) => socket.destroy()).unref();
  let released = false;
  const release = (): void => {
    if (released) return;
    released = true;
    server.close();
    closeSync(descriptor);
  };

  try {
    // Claim first and look second, so that of two rivals at least one sees the other.
    await once(server.listen({ path: join(base, own), exclusive: true }), "listening");
    const rivals = readdirSync(folder).filter((name) => CLAIM.test(name) && name !== own);
    const alive = await Promise.all(rivals.map((name) => isListening(join(base, name))));
    if (alive.includes(true)) return void release();
    for (const name of rivals) rmSync(join(folder, name), { force: true });
    return release;
  } catch (error) {
    release();
    throw error;
  }
}

async function isListening(path: string): Promise<boolean> {
  const socket = connect(path);
  try {
    await once(socket, "connect");
    return true;
  } catch (error) {
    return !["ECONNREFUSED", "ENOENT"].includes((error as NodeJS.ErrnoException).code ?? "");
  } finally {
    socket.destroy();
  }
}
