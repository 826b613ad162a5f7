import { closeSync, existsSync, openSync, readSync } from "node:fs";
import { basename, delimiter, dirname, isAbsolute, join } from "node:path";
import { PcxError } from "../../proto/failure.ts";
import type { ServerSource } from "../../proto/module/mcp-server.ts";
import { checkDirectory } from "../grants.ts";
import { isWithin, librariesOf, realPathOf } from "../paths.ts";
import { type Executable, findProgram, type ProgramGrants } from "../programs.ts";
import { heapFlags, NODE, NODE_ENVIRONMENT } from "../runtimes/node.ts";
import type { Job } from "../sandbox/sandbox.ts";

/** As much as the kernel reads of a script's first line. */
const SHEBANG_BYTES = 256;

/** How to run the server's command, and what it must read in order to start. */
export function serverJob({ command, args, env, code }: ServerSource, grants: ProgramGrants): Job {
  const { sandbox, granted, directories, offLimits, bounds } = grants;
  const named = find(command, grants);
  const [interpreter, ...options] = interpreterOf(named.real);
  const program = interpreter === undefined ? named : find(interpreter, grants);
  const others = granted.flatMap((grant) => findProgram(grant, grants) ?? []);
  const all = [program, ...others];

  const script = interpreter === undefined ? args.find(isAbsolute) : undefined;
  const inferred = [named.real, ...(script && existsSync(script) ? [realPathOf(script)] : [])].flatMap(packagesAround);
  const folders = [...inferred, ...code].map(
    (path) => checkDirectory({ name: "of its code", path }, offLimits, sandbox.uid).path,
  );
  const places = new Set([...all.flatMap(({ path, real }) => [path, real]), installedAt(program, grants)]);
  const libraries = [...places]
    .flatMap((path) => [...librariesOf(path), ...virtualEnvironmentOf(path)])
    .filter((path) => !offLimits.touchedBy(path));
  return {
    kind: others.length > 0 ? "family" : "lone program",
    program: program.path,
    args: interpreter === undefined ? args : [...options, named.real, ...args],
    env: {
      ...NODE_ENVIRONMENT,
      NODE_OPTIONS: heapFlags(bounds).join(" "),
      PATH: [...new Set(all.map(({ path }) => dirname(path)))].join(delimiter),
      ...env,
    },
    // Python imports from here, so it is no folder that anyone may write in.
    cwd: "/",
    programs: all.map(({ real }) => real),
    code: [named.real, ...folders, ...libraries],
    directories,
    bounds,
  };
}

/** A program may lie behind a link, as in a `current` release. A link that the module can replace is not followed. */
function installedAt({ path }: Executable, { directories }: ProgramGrants): string {
  const folder = realPathOf(dirname(path));
  const isReplaceable = directories.some((dir) => dir.write && [path, folder].some((each) => isWithin(each, dir.path)));
  return isReplaceable ? path : join(folder, basename(path));
}

function find(name: string, grants: ProgramGrants): Executable {
  const program = findProgram(name === "node" ? NODE : name, grants);
  if (program) return program;
  throw new PcxError("unavailable", `this node has no program ${name}; install it there, and make it executable`);
}

/** A script's interpreter and its options. It is started directly, so that `env` need not be allowed. */
function interpreterOf(file: string): string[] {
  const head = Buffer.alloc(SHEBANG_BYTES);
  const descriptor = openSync(file, "r");
  const length = readSync(descriptor, head);
  closeSync(descriptor);
  const words =
    /^#!(.+)/
      .exec(head.toString("utf8", 0, length))?.[1]
      ?.trim()
      .split(/\s+/) ?? [];
  return basename(words[0] ?? "") === "env" ? words.slice(words[1] === "-S" ? 2 : 1) : words;
}

/** The outermost `node_modules` that a file lies in, which holds all that it may import. */
function packagesAround(file: string): string[] {
  return /^.*?\/node_modules(?=\/)/.exec(file) ?? [];
}

function virtualEnvironmentOf(python: string): string[] {
  const settings = join(python, "../../pyvenv.cfg");
  return existsSync(settings) && realPathOf(settings) === settings ? [settings] : [];
}
