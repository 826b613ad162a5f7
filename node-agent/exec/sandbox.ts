/** The sandbox of `pcx exec`, as seen from outside it. */
import { spawn } from "node:child_process";
import { once } from "node:events";
import { Server, type Socket } from "node:net";
import { extname } from "node:path";
import { fileURLToPath } from "node:url";
import { PcxError } from "../../proto/failure.ts";
import { UNSHARE } from "../sandbox/linux/namespace.ts";
import type { Exit, Order, Plan, Report } from "./plan.ts";

const INIT = fileURLToPath(new URL(`init${extname(import.meta.url)}`, import.meta.url));
const NAMESPACES = ["--mount", "--net", "--ipc", "--uts", "--pid", "--fork", "--kill-child"];
const AS_USER = ["--user", "--map-current-user", "--keep-caps"];

export interface Hooks {
  /** The program's standard input, output and error. */
  readonly stdio: readonly number[];
  /** `index` is that of the plan's listener. */
  onConnection(socket: Socket, index: number): void;
  onStop(): void;
}

export interface Running {
  /** Settles once no process is left. It fails if the walls could not be built, and then nothing has run. */
  readonly ended: Promise<Exit>;
  signal(signal: NodeJS.Signals, to: "program" | "group" | "all"): void;
}

function unshareFlags(): string[] {
  return process.getuid?.() === 0 ? NAMESPACES : [...AS_USER, ...NAMESPACES];
}

function noWalls(cause: string): PcxError {
  const advice =
    process.getuid?.() === 0
      ? "As root it needs CAP_SYS_ADMIN, which a container lacks unless it is given it"
      : "Allow user namespaces (sysctl user.max_user_namespaces, or AppArmor on Ubuntu), or run it as root";
  const needs = "It needs Linux 5.13 and util-linux 2.35; docs/exec.md has the steps, under Where it cannot run";
  return new PcxError("unavailable", `pcx exec cannot build its sandbox here (${cause}). ${advice}. ${needs}`);
}

/** Throws, with what to do, unless this machine makes the namespaces. */
export async function requireNamespaces(): Promise<void> {
  const trial = spawn(UNSHARE, [...unshareFlags(), "--mount-proc", UNSHARE, "--version"], { env: {} });
  const [complaint, [code]] = await Promise.all([trial.stderr.toArray(), once(trial, "close")]).catch(
    ({ message }: Error) => Promise.reject(noWalls(message)),
  );
  if (code !== 0) throw noWalls(complaint.join("").trim());
}

export function startSandbox(plan: Plan, { stdio, onConnection, onStop }: Hooks): Running {
  // The program's own variables would act on Node, which is not yet confined.
  const child = spawn(UNSHARE, [...unshareFlags(), process.execPath, INIT], {
    env: {},
    cwd: "/",
    detached: true,
    stdio: [...stdio, "ipc"],
  });
  const send = (order: Order): void => void child.send(order, () => {});
  const listeners: Server[] = [];
  let last: Report | undefined;
  child.on("message", (report: Report, listener) => {
    last = report;
    if (report.type === "stopped") onStop();
    if (report.type !== "listener" || !(listener instanceof Server)) return;
    listeners.push(Object.assign(listener, { allowHalfOpen: true }));
    listener.on("connection", (socket) => onConnection(socket, report.index)).on("error", () => {});
  });
  send({ type: "plan", plan });

  async function whenEnded(): Promise<Exit> {
    await once(child, "close");
    for (const listener of listeners) listener.close();
    if (last?.type === "ended") return last;
    if (last?.type === "failed") throw noWalls(last.why);
    throw new PcxError("unavailable", "the sandbox was ended from outside, and the program with it");
  }
  return { ended: whenEnded(), signal: (signal, to) => send({ type: "signal", signal, to }) };
}
