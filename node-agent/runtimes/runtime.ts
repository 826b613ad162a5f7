import { execFile } from "node:child_process";
import { promisify } from "node:util";
import type { PackageFiles } from "../../files/module-package.ts";
import type { Dependency } from "../../proto/module/runtimes.ts";
import { SECOND } from "../../proto/units.ts";
import type { Archives } from "../code/archives.ts";
import type { CodeStore } from "../code/store.ts";
import type { Bounds, Job } from "../sandbox/sandbox.ts";

const ASK_TIMEOUT_MS = 20 * SECOND;

/** Deno or a Python, as found on this machine. */
export interface Runtime<Report = unknown> {
  readonly report: Report;
  /** Free of links. */
  readonly program: string;
  /** What the program reads to run. */
  readonly libraries: readonly string[];
  /** Adds a module's dependencies and the bindings. */
  prepare(layout: ModuleLayout): Promise<Commands>;
}

export interface ModuleLayout {
  /** For this module alone. */
  readonly root: string;
  /** Below the root. It already holds `files`. */
  readonly folder: string;
  readonly files: PackageFiles;
  readonly dependencies: readonly Dependency[];
  readonly archives: Archives;
  readonly code: CodeStore;
  readonly bounds: Bounds;
}

export interface Commands extends Pick<Job, "env"> {
  readonly serve: readonly string[];
  /** Undefined if it has no tests. */
  readonly test: readonly string[] | undefined;
}

/** Where a runtime may be, and how to tell that it is. */
export interface RuntimeSearch<Report> {
  /** The environment variable that names the one program to use. */
  readonly variable: string;
  /** On the PATH, best first. */
  readonly names: readonly string[];
  readonly needed: string;
  readonly howToGet: string;
  /** Fails if it will not do. */
  open(program: string): Promise<Runtime<Report>>;
}

/** What a runtime prints of itself, as JSON. */
export async function ask(program: string, args: readonly string[], variables = {}): Promise<unknown> {
  const env = { ...process.env, ...variables };
  const { stdout } = await promisify(execFile)(program, args, { cwd: "/", env, timeout: ASK_TIMEOUT_MS });
  return JSON.parse(stdout);
}

export function isAtLeast(version: string, least: string): boolean {
  return version.localeCompare(least, "en", { numeric: true }) >= 0;
}
