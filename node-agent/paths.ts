import { accessSync, constants, existsSync, lstatSync, readlinkSync, realpathSync, statSync } from "node:fs";
import { basename, dirname, join, resolve } from "node:path";

/** Whether `path` is `folder`, or lies below it. Both are absolute and normal. */
export function isWithin(path: string, folder: string): boolean {
  return path === folder || path.startsWith(folder === "/" ? folder : `${folder}/`);
}

export function overlaps(one: string, other: string): boolean {
  return isWithin(one, other) || isWithin(other, one);
}

/** Where a path leads, or will once its last parts exist. */
export function realPathOf(path: string): string {
  return existsSync(path) ? realpathSync(path) : join(realPathOf(dirname(path)), basename(path));
}

/** Every place through which a path could be read or replaced: where it is named, and where it leads. */
export function placesOf(path: string): string[] {
  const absolute = resolve(path);
  return [...new Set([absolute, join(realPathOf(dirname(absolute)), basename(absolute)), realPathOf(absolute)])];
}

/** The kernel's own limit. */
const MAX_LINKS = 40;

/** The way that the kernel takes along a path. */
export interface Trace {
  /** Where it leads, or will once its last parts exist. */
  readonly real: string;
  /** Each entry on the way that exists, by its real place. */
  readonly steps: readonly string[];
  /** Those of them that are links, with what they say. */
  readonly links: readonly (readonly [path: string, target: string])[];
  /** The first entry that does not exist, or that this user cannot look at. */
  readonly missing?: string;
}

export function trace(path: string): Trace {
  const steps: string[] = [];
  const links: [string, string][] = [];
  const ahead = resolve(path).split("/");
  let real = "/";
  while (ahead.length > 0) {
    const next = join(real, ahead.shift() as string);
    try {
      if (!lstatSync(next).isSymbolicLink()) real = next;
      else {
        const target = readlinkSync(next);
        if (links.push([next, target]) > MAX_LINKS) throw new Error("too many links");
        ahead.unshift(...target.split("/"));
        if (target.startsWith("/")) real = "/";
      }
      steps.push(next);
    } catch {
      return { real: join(next, ...ahead), steps, links, missing: next };
    }
  }
  return { real, steps, links };
}

export function isProgram(path: string): boolean {
  try {
    accessSync(path, constants.X_OK);
    return statSync(path).isFile();
  } catch {
    return false;
  }
}

/** A program at PREFIX/bin/NAME keeps what it loads in PREFIX/lib. */
export function librariesOf(program: string): string[] {
  const libraries = join(program, "../../lib");
  return basename(dirname(program)) === "bin" && existsSync(libraries) && realpathSync(libraries) === libraries
    ? [libraries]
    : [];
}
