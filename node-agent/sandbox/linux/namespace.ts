import { type ChildProcess, spawnSync } from "node:child_process";
import { Server, type Socket } from "node:net";
import { PcxError } from "../../../proto/failure.ts";

/** Node has threads from its start, and so cannot enter a new user namespace by itself. */
export const UNSHARE = "/usr/bin/unshare";
const AS_ROOT = ["--net"];
/** The launcher needs the capabilities to raise loopback, and then drops them. */
const AS_USER = ["--user", "--map-current-user", "--keep-caps", "--net"];

let works = false;

/** What goes before a command to give it a network namespace of its own. Throws if this machine makes none. */
export function unshareCommand(): [program: string, ...args: string[]] {
  const flags = process.getuid?.() === 0 ? AS_ROOT : AS_USER;
  if (!works) {
    const { status, error, stderr } = spawnSync(UNSHARE, [...flags, UNSHARE, "--version"], {
      encoding: "utf8",
      env: {},
    });
    if (status !== 0) throw new PcxError("unavailable", noNamespace(error?.message ?? stderr.trim()));
    works = true;
  }
  return [UNSHARE, ...flags];
}

function noNamespace(cause: string): string {
  const needs = "it needs util-linux 2.35, and either user namespaces or root with CAP_SYS_ADMIN";
  return `this machine cannot enforce a network grant, since it makes no network namespace (${cause}); ${needs}`;
}

/** Takes the listener that the launcher made inside its namespace. */
export function adoptListener(launcher: ChildProcess, onConnection: (socket: Socket) => void): void {
  launcher.once("message", (_, listener) => {
    if (!(listener instanceof Server)) return;
    Object.assign(listener, { allowHalfOpen: true })
      .on("connection", onConnection)
      .on("error", () => {});
    if (launcher.exitCode !== null || launcher.signalCode !== null) listener.close();
    else launcher.once("exit", () => listener.close());
  });
}
