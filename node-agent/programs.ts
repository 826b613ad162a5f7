import { existsSync, realpathSync, statSync } from "node:fs";
import { delimiter, dirname, isAbsolute, join, resolve } from "node:path";
import type { Readable } from "node:stream";
import { PcxError } from "../proto/failure.ts";
import type { ProgramRequest, ProgramResult } from "../proto/module/frames.ts";
import { type DirectoryGrant, programName } from "../proto/module/grants.ts";
import { formatDuration, MAX_TIMER_MS, MiB } from "../proto/units.ts";
import type { OffLimits } from "./grants.ts";
import { isProgram, isWithin, librariesOf, realPathOf } from "./paths.ts";
import { NODE_ENVIRONMENT } from "./runtimes/node.ts";
import { type Bounds, describeBound, type Job, type Sandbox } from "./sandbox/sandbox.ts";

export const MAX_OUTPUT_BYTES = 8 * MiB;
export const MAX_PROGRAMS_AT_ONCE = 16;

export interface ProgramGrants {
  readonly sandbox: Sandbox;
  /** By name or absolute path. */
  readonly granted: readonly string[];
  /** All of the module's. */
  readonly directories: readonly DirectoryGrant[];
  readonly offLimits: OffLimits;
  readonly bounds: Bounds;
}

/** Runs the programs that one module asks for, each in a sandbox of its own. */
export class Programs {
  readonly #grants: ProgramGrants;
  readonly #running = new Set<Promise<unknown>>();

  constructor(grants: ProgramGrants) {
    this.#grants = grants;
  }

  async run(request: ProgramRequest, directory: DirectoryGrant, signal: AbortSignal): Promise<ProgramResult> {
    const { name, timeoutMs = MAX_TIMER_MS } = request;
    if (this.#running.size >= MAX_PROGRAMS_AT_ONCE) {
      throw new PcxError("overloaded", `the module already runs ${MAX_PROGRAMS_AT_ONCE} programs; try again soon`);
    }
    const program = this.#grants.sandbox.start(this.#jobFor(request, directory));
    let stopped: PcxError | undefined;
    const stop = (reason: PcxError): void => {
      stopped ??= reason;
      program.kill();
    };
    let printedBytes = 0;
    const collect = (stream: Readable): Buffer[] => {
      const chunks: Buffer[] = [];
      stream.on("data", (chunk: Buffer) => {
        printedBytes += chunk.length;
        if (printedBytes <= MAX_OUTPUT_BYTES) chunks.push(chunk);
        else
          stop(new PcxError("too_large", `${name} was stopped at its limit of ${MAX_OUTPUT_BYTES / MiB} MB of output`));
      });
      return chunks;
    };
    const [stdout, stderr] = [collect(program.stdout), collect(program.stderr)];
    const onAbort = (): void => stop(new PcxError("cancelled", `${name} was stopped, since its call has ended`));
    const onTimeout = (): void =>
      stop(new PcxError("timeout", `${name} was stopped at its limit of ${formatDuration(timeoutMs)}`));
    const timer = setTimeout(onTimeout, Math.min(timeoutMs, MAX_TIMER_MS));
    signal.addEventListener("abort", onAbort);
    program.stdin.end(request.stdin);

    this.#running.add(program.ended);
    const { exitCode, bound, launchError } = await program.ended;
    this.#running.delete(program.ended);
    clearTimeout(timer);
    signal.removeEventListener("abort", onAbort);
    if (stopped) throw stopped;
    if (bound) throw new PcxError("too_large", `${name} ${describeBound(bound, this.#grants.bounds)}`);
    if (launchError) {
      const hint = launchError.includes("EACCES") ? "; if it is a script, grant its interpreter too" : "";
      throw new PcxError("denied", `${name} could not be started: ${launchError}${hint}`);
    }
    return { exitCode, stdout: Buffer.concat(stdout).toString(), stderr: Buffer.concat(stderr).toString() };
  }

  /** Resolves once none is running. */
  async ended(): Promise<void> {
    await Promise.all(this.#running);
  }

  #jobFor({ name, args, env, cwd, alone }: ProgramRequest, directory: DirectoryGrant): Job {
    const { granted, bounds, offLimits } = this.#grants;
    const asked = granted.find((grant) => grant === name || programName(grant) === name);
    if (!asked) {
      const names = granted.map(programName).join(", ") || "none";
      throw new PcxError(
        "denied",
        `the program ${JSON.stringify(name.slice(0, 100))} is not granted; granted are: ${names}`,
      );
    }
    const program = findProgram(asked, this.#grants);
    if (!program) throw new PcxError("not_found", `the program ${asked} is granted, but this node does not have it`);
    if (
      [...args, ...Object.entries(env).flat()].some((text) => text.includes("\0")) ||
      Object.keys(env).some(isBadName)
    ) {
      throw new PcxError("invalid", "arguments and variables cannot hold a NUL, nor a variable's name an =");
    }
    const found = alone ? [program] : granted.flatMap((grant) => findProgram(grant, this.#grants) ?? []);
    return {
      kind: alone ? "lone program" : "family",
      program: program.path,
      args,
      env: { ...NODE_ENVIRONMENT, PATH: [...new Set(found.map(({ path }) => dirname(path)))].join(delimiter), ...env },
      cwd: folderBelow(directory, cwd),
      programs: found.map(({ real }) => real),
      code: found
        .flatMap(({ path, real }) => [path, real].flatMap(librariesOf))
        .filter((folder) => !offLimits.touchedBy(folder)),
      directories: [directory],
      bounds,
    };
  }
}

export interface Executable {
  readonly path: string;
  /** Free of links. */
  readonly real: string;
}

/** On the agent's PATH, unless granted by its path. */
export function findProgram(grant: string, { directories, offLimits }: ProgramGrants): Executable | undefined {
  const folders = (process.env.PATH ?? "").split(delimiter).filter(isAbsolute);
  const path = (isAbsolute(grant) ? [resolve(grant)] : folders.map((folder) => join(folder, grant))).find(isProgram);
  if (!path) return undefined;
  const real = realpathSync(path);
  // To run a file is also to read it, so a link that the module can replace must not lead anywhere else.
  const strays = directories.some((dir) => dir.write && isWithin(path, dir.path) && !isWithin(real, dir.path));
  if (!strays && !offLimits.touchedBy(real)) return { path, real };
  throw new PcxError("denied", `the program ${grant} leads to a protected file, or out of a writable directory`);
}

function isBadName(variable: string): boolean {
  return variable === "" || variable.includes("=");
}

/** Only for a clear message: a program that started elsewhere could still open nothing there. */
function folderBelow({ name, path }: DirectoryGrant, below: string): string {
  const what = `${JSON.stringify(below.slice(0, 500))} in ${name}`;
  const folder = realPathOf(resolve(path, below.slice(0, 4096)));
  if (isAbsolute(below) || !isWithin(folder, path)) throw new PcxError("denied", `${what} leads out of the directory`);
  if (!existsSync(folder) || !statSync(folder).isDirectory())
    throw new PcxError("not_found", `${what} is not a folder`);
  return folder;
}
