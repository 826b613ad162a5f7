import { existsSync, realpathSync } from "node:fs";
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

/** A program at PREFIX/bin/NAME keeps what it loads in PREFIX/lib. */
export function librariesOf(program: string): string[] {
  const libraries = join(program, "../../lib");
  return basename(dirname(program)) === "bin" && existsSync(libraries) && realpathSync(libraries) === libraries
    ? [libraries]
    : [];
}
