import type { Socket } from "node:net";
import type { Duplex, Readable, Writable } from "node:stream";
import type { ModuleLimits } from "../../proto/module/spec.ts";
import { MiB } from "../../proto/units.ts";

/** What one operating system does to confine a process. */
export interface Sandbox {
  /** What stops a process at its limit of memory or processes. */
  readonly boundedBy: "cgroup v1" | "cgroup v2" | "polling" | "nothing";
  /** Such as `Landlock ABI 6 and seccomp, as user 65534`. */
  readonly mechanism: string;
  /** Whom confined processes run as. */
  readonly uid: number;
  start(job: Job): Confined;
}

export interface SandboxFolders {
  /** Only the agent's user may enter it. The launcher, which starts with that user's rights, is kept here. */
  readonly privateFolder: string;
  /** The sandbox's user must be able to reach it. */
  readonly scratchFolder: string;
}

export type Bounds = Omit<ModuleLimits, "idleMs">;

/** A process and all that it may touch. Every path but `program` is absolute and free of links. */
export interface Job {
  /** A module gets a channel as descriptor 3. Only a `family` may start other processes. */
  readonly kind: "module" | "lone program" | "family";
  readonly program: string;
  readonly args: readonly string[];
  /** Besides HOME and TMPDIR, which name its scratch directory. */
  readonly env: Readonly<Record<string, string>>;
  readonly cwd: string;
  /** The files that it may execute. */
  readonly programs: readonly string[];
  /** What it reads to run, besides the system's libraries. */
  readonly code: readonly string[];
  readonly directories: readonly { readonly path: string; readonly write?: boolean }[];
  /** It may write nowhere, not even in its scratch directory. */
  readonly readOnly?: boolean;
  readonly bounds: Bounds;
  /** Gives it a network of its own, in which it can connect only to `RELAY`. Each such connection comes here. */
  readonly onConnection?: (socket: Socket) => void;
}

export interface Confined {
  readonly pid: number | undefined;
  readonly stdin: Writable;
  readonly stdout: Readable;
  readonly stderr: Readable;
  /** Only a module's is connected. */
  readonly channel: Duplex;
  /** With a network grant: how many of its requests have been denied. */
  networkDenials?(): number;
  /** Ends it, with every process that it started. */
  kill(): void;
  /** Resolves once they are all gone, with their scratch directory, and their output is read. Never rejects. */
  readonly ended: Promise<ExitStatus>;
}

export interface ExitStatus {
  /** After a signal, 128 plus its number. */
  readonly exitCode: number;
  /** The bound that it was stopped at. */
  readonly bound?: keyof Bounds;
  /** Why it never ran. */
  readonly launchError?: string;
}

export function describeBound(bound: keyof Bounds, bounds: Bounds): string {
  const amounts = {
    memoryBytes: `${bounds.memoryBytes / MiB} MB of memory`,
    openFiles: `${bounds.openFiles} open files`,
    processes: `${bounds.processes} processes and threads`,
    scratchBytes: `${bounds.scratchBytes / MiB} MB of scratch space`,
  };
  return `was stopped at its limit of ${amounts[bound]}`;
}
