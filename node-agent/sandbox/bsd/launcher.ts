// A short-lived process that confines itself and then becomes the job's program, on macOS or FreeBSD.
import { readFileSync, writeSync } from "node:fs";
import koffi from "koffi";
import { call, words } from "../libc.ts";

export type Entrance =
  | { readonly profile: string; readonly parameters: Readonly<Record<string, string>> }
  | { readonly jid: number; readonly mayFork: boolean };

export interface Plan {
  readonly entrance: Entrance;
  readonly executable: string;
  readonly argv: readonly string[];
  readonly env: readonly string[];
  readonly cwd: string;
  /** Descriptors below this number are passed on. */
  readonly descriptors: number;
  readonly openFiles: number;
  /** From root: the user and group to become. */
  readonly become: number | undefined;
}

/** The plan comes in here, and an error goes back. It closes when the program starts. */
const PLAN_FD = 4;
const STDERR_FD = 2;

// The same on both systems.
const [RLIMIT_CORE, RLIMIT_NPROC, RLIMIT_NOFILE] = [4, 7, 8];
const [FIOCLEX, FIONCLEX] = [0x2000_6601, 0x2000_6602];
const [SIGPIPE, SIGXFSZ, SIG_DFL] = [13, 25, 0];
const [CLOSE_RANGE_CLOEXEC, F_SETFL] = [4, 4];

/** Apple's processors expect its third argument elsewhere than `call` puts it. */
const fcntl = koffi.load(null).func("int fcntl(int, int, ...)");

function limit(resource: number, most: number): void {
  const current = words(0, 0);
  call("getrlimit", resource, current);
  const lowered = Math.min(most, Number(current[1]));
  call("setrlimit", resource, words(lowered, lowered));
}

function enterSeatbelt(profile: string, parameters: Readonly<Record<string, string>>): void {
  const complaint = words(0);
  try {
    call("sandbox_init_with_parameters", profile, 0, [...Object.entries(parameters).flat(), null], complaint);
  } catch (error) {
    throw complaint[0] ? new Error(`Seatbelt refused the profile: ${koffi.decode(complaint, "const char *")}`) : error;
  }
}

function launch({ entrance, executable, argv, env, cwd, descriptors, openFiles, become }: Plan): void {
  limit(RLIMIT_CORE, 0);
  limit(RLIMIT_NOFILE, openFiles);
  if ("jid" in entrance) {
    // On macOS, Node itself passes on only the descriptors that it is asked to.
    call("close_range", descriptors, 0xffff_ffff, CLOSE_RANGE_CLOEXEC);
    if (!entrance.mayFork) limit(RLIMIT_NPROC, 1);
    call("jail_attach", entrance.jid);
  }
  for (let descriptor = 0; descriptor <= PLAN_FD; descriptor++) {
    call("ioctl", descriptor, descriptor < descriptors ? FIONCLEX : FIOCLEX);
  }
  // Importing `node:util` makes stderr non-blocking on Node 24, and most programs give up at a full pipe.
  fcntl(STDERR_FD, F_SETFL, "int", 0);
  // Node ignores these, and a program would inherit that.
  for (const signal of [SIGPIPE, SIGXFSZ]) call("signal", signal, SIG_DFL);
  if (become !== undefined) {
    call("setgroups", 1, Uint32Array.of(become));
    call("setgid", become);
    call("setuid", become);
  }
  call("chdir", cwd);
  if ("profile" in entrance) enterSeatbelt(entrance.profile, entrance.parameters);
  call("execve", executable, [...argv, null], [...env, null]);
}

try {
  launch(JSON.parse(readFileSync(PLAN_FD, "utf8")));
} catch (error) {
  writeSync(PLAN_FD, (error as Error).message);
}
process.exit(127);
