// Process 1 of the sandbox. It builds the walls, starts the program, passes signals on and reaps orphans. When it ends,
// the kernel ends every process that is left. It never holds a token: connections go straight to `pcx exec`.
import { once } from "node:events";
import { openSync, readFileSync } from "node:fs";
import { createServer, type Server } from "node:net";
import { constants } from "node:os";
import { Worker } from "node:worker_threads";
import { call, O_PATH } from "../sandbox/libc.ts";
import { enforceFilter, enforceHoldingFilter, passOnDescriptors, raiseLoopback } from "../sandbox/linux/confine.ts";
import { createSocketRuleset, enforceRuleset, judgesUnixSockets } from "../sandbox/linux/landlock.ts";
import { hideFromGit, type Marks, removeMarks } from "./hide-from-git.ts";
import { enterView } from "./mounts.ts";
import type { GuardOrder, Order, Plan, Report } from "./plan.ts";
import { execFilter, socketFilter } from "./seccomp.ts";

const [PR_SET_DUMPABLE, PR_CAPBSET_DROP, PR_SET_NO_NEW_PRIVS] = [4, 24, 38];
const [CAPABILITY_VERSION, CAP_DAC_OVERRIDE, CAP_SETPCAP] = [0x2008_0522, 1, 8];
const [WNOHANG, WUNTRACED, STOPPED] = [1, 2, 0x7f];
const [TIOCSCTTY, SIG_DFL, POSIX_SPAWN_SETPGROUP] = [0x540e, 0, 2];
const SPAWN_ATTRIBUTES_BYTES = 1024;
/** It waits to be given the terminal. A shell then finds the program, and says in the usual way if it cannot run. */
const STARTER = ["/bin/sh", "-c", 'kill -STOP $$; exec "$@"', "pcx exec"];

let program: number | undefined;
/** `pcx exec` has stopped every process itself, and need not be told of that. */
let isFrozen = false;
let marks: Marks = new Map();

function report(message: Report, handle?: Server): Promise<void> {
  return new Promise((resolve, reject) =>
    process.send?.(message, handle, undefined, (error) => (error ? reject(error) : resolve())),
  );
}

/** A listener stays in this network namespace, whichever process holds it. */
async function handOverListeners({ listeners }: Plan): Promise<void> {
  raiseLoopback();
  for (const [index, endpoint] of listeners.entries()) {
    const listener = createServer().listen(endpoint);
    await once(listener, "listening");
    await report({ type: "listener", index }, listener);
    listener.close();
  }
}

/** It loads its code while the machine's files are still there, and keeps the privileges that this thread gives up. */
async function startSocketGuard(): Promise<Worker> {
  // With streams of its own, or Node would open this process's, and make them non-blocking for the program too.
  const options = { stdout: true, stderr: true, trackUnmanagedFds: false };
  const guard = new Worker(new URL("socket-guard.js", import.meta.url), options);
  await once(guard, "message");
  return guard.on("error", ({ message }) => end({ type: "failed", why: `its socket guard stopped: ${message}` }));
}

function guardSockets(guard: Worker, sockets: readonly string[]): void {
  const granted = sockets.map((path) => openSync(path, O_PATH));
  guard.postMessage({ listener: enforceHoldingFilter(socketFilter()), granted } satisfies GuardOrder);
}

/** Binds this thread, from which the program inherits. Node's other threads keep their privileges, out of its reach. */
function confine({ view }: Plan, guard: Worker | undefined): void {
  const isRoot = process.getuid?.() === 0;
  call("prctl", PR_SET_DUMPABLE, 0, 0, 0, 0);
  // The kernel gives process 1 only the signals that it handles. On SIGUSR1, Node would open its debugger.
  for (const signal of ["SIGUSR1", "SIGINT", "SIGTERM", "SIGPIPE", "SIGXFSZ"] as const)
    call("signal", constants.signals[signal], SIG_DFL);
  const kept = isRoot && view.overrideModes ? CAP_DAC_OVERRIDE : undefined;
  const last = Number(readFileSync("/proc/sys/kernel/cap_last_cap", "utf8"));
  for (let capability = 0; capability <= last; capability++)
    if (capability !== kept) call("prctl", PR_CAPBSET_DROP, capability, 0, 0, 0);
  const mask = kept === undefined ? 0 : 1 << kept;
  // Nobody may lower the priority of a process that has a capability they lack, and this one must end them promptly.
  const permitted = mask | (1 << CAP_SETPCAP);
  call("capset", Uint32Array.of(CAPABILITY_VERSION, 0), Uint32Array.of(mask, permitted, 0, 0, 0, 0));
  call("prctl", PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
  if (guard) guardSockets(guard, view.sockets);
  else enforceRuleset(createSocketRuleset(view.sockets));
  enforceFilter(execFilter(isRoot));
}

/** In a session of the sandbox's own, and a group of its own: the kernel would not let Ctrl-Z stop this one's. */
function startProgram({ argv, env, cwd, terminal }: Plan): number {
  process.chdir(cwd);
  call("setsid");
  if (terminal) call("ioctl", terminal.descriptor, TIOCSCTTY, 0);
  const attributes = Buffer.alloc(SPAWN_ATTRIBUTES_BYTES);
  call("posix_spawnattr_init", attributes);
  call("posix_spawnattr_setflags", attributes, POSIX_SPAWN_SETPGROUP);
  const started = new Int32Array(1);
  const variables = Object.entries(env).map(([name, value]) => `${name}=${value}`);
  const args = [...STARTER, ...argv, null];
  const errno = call("posix_spawn", started, STARTER[0] as string, 0, attributes, args, [...variables, null]);
  if (errno !== 0) throw new Error(`${STARTER[0]} did not start (error ${errno})`);
  const pid = started[0] as number;
  call("waitpid", pid, new Int32Array(1), WUNTRACED);
  if (terminal) call("tcsetpgrp", terminal.descriptor, pid);
  process.kill(pid, "SIGCONT");
  return pid;
}

function reap(): void {
  const result = new Int32Array(1);
  const next = (): number => call("waitpid", -1, result, WNOHANG | WUNTRACED);
  for (let pid = next(); pid > 0; pid = next()) {
    if (pid !== program) continue;
    const status = result[0] as number;
    const signal = status & 0x7f;
    const code = signal ? 128 + signal : status >> 8;
    if (signal !== STOPPED)
      return void end({ type: "ended", code, signal: signal || undefined, stillMarked: tidyUp() });
    if (!isFrozen) void report({ type: "stopped" });
  }
}

/** Returns what is still marked in git's index. */
function tidyUp(): string[] {
  process.off("SIGCHLD", reap);
  if (marks.size === 0) return [];
  const made = marks;
  marks = new Map();
  try {
    process.kill(-1, "SIGKILL");
  } catch {
    // None is left.
  }
  return removeMarks(made);
}

async function end(last?: Report): Promise<void> {
  tidyUp();
  // `pcx exec` may have been killed.
  if (last) await report(last).catch(() => {});
  // `process.exit` would wait for the socket guard's thread.
  call("_exit", 0);
}

async function obey(order: Order): Promise<void> {
  if (order.type === "signal") {
    if (program === undefined) process.exit(0);
    isFrozen = order.signal === "SIGSTOP";
    return void process.kill({ program, group: -program, all: -1 }[order.to], order.signal);
  }
  const [guard] = await Promise.all([
    judgesUnixSockets() ? undefined : startSocketGuard(),
    handOverListeners(order.plan),
  ]);
  enterView(order.plan);
  process.on("SIGCHLD", reap);
  confine(order.plan, guard);
  passOnDescriptors(3);
  marks = hideFromGit(order.plan.view);
  program = startProgram(order.plan);
}

if (process.pid !== 1) throw new Error("this runs only as the first process of a sandbox");
process.on("disconnect", () => end());
process.on("message", (order: Order) =>
  obey(order).catch(({ message }: Error) => {
    if (order.type === "plan") void end({ type: "failed", why: message });
  }),
);
