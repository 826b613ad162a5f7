import { closeSync, constants, mkdirSync, openSync, readlinkSync } from "node:fs";
import { ModuleError } from "../../bindings/typescript/index.ts";

const { O_CREAT, O_DIRECTORY, O_NOFOLLOW, O_NONBLOCK, O_RDONLY } = constants;
export const MAX_LINKS = 40;
const MAX_PATH_CHARACTERS = 4096;

export const AS_FOLDER = O_RDONLY | O_DIRECTORY;

/** Names an entry of a folder that is already open, whatever has since become of the folder's path. */
export function within(folder: number, name = "."): string {
  return `/proc/self/fd/${folder}/${name}`;
}

/** Never follows a link, and never waits for the other end of a named pipe. */
export function openWithin(folder: number, name: string, flags: number): number {
  return openSync(within(folder, name), flags | O_NOFOLLOW | O_NONBLOCK);
}

/**
 * Opens a path that must stay below `root`. The sandbox keeps the process to the module's directories; this keeps a
 * call to one of them. Each step opens one name in an open folder, and links are followed here and not by the
 * kernel, so there is no moment between a check and an open. With `O_CREAT`, missing folders are made.
 */
export function openBeneath(root: string, path: string, flags: number): number {
  if (path.includes("\0") || path.length > MAX_PATH_CHARACTERS) throw new ModuleError("invalid", "it is not a path");
  if (process.platform !== "linux") throw new ModuleError("unavailable", "this module needs a node that runs Linux");
  const steps = stepsOf(path);
  const above: number[] = [];
  let folder = openSync(root, AS_FOLDER);
  let links = 0;
  try {
    // The agent gives real paths, so this one has since been swapped for a link.
    if (readlinkSync(`/proc/self/fd/${folder}`) !== root) throw leadsOut();
    for (let name = steps.shift(); name !== undefined; name = steps.shift()) {
      if (name === "..") {
        const parent = above.pop();
        if (parent === undefined) throw leadsOut();
        closeSync(folder);
        folder = parent;
        continue;
      }
      try {
        if (steps.length === 0) return openWithin(folder, name, flags);
        if (flags & O_CREAT && !steps.includes("..")) makeFolder(within(folder, name));
        const inner = openWithin(folder, name, AS_FOLDER);
        above.push(folder);
        folder = inner;
      } catch (error) {
        steps.unshift(...stepsOf(linkTarget(within(folder, name), error)));
        if (++links > MAX_LINKS) throw new ModuleError("invalid", `it passes more than ${MAX_LINKS} links`);
      }
    }
    return openWithin(folder, ".", flags);
  } finally {
    for (const open of [...above, folder]) closeSync(open);
  }
}

function stepsOf(path: string): string[] {
  if (path.startsWith("/")) throw leadsOut();
  return path.split("/").filter((step) => step !== "" && step !== ".");
}

function leadsOut(): ModuleError {
  return new ModuleError("denied", "it leads out of the directory, by .., an absolute path or a link");
}

/** If the entry is no link, then opening it failed for a reason of its own. */
function linkTarget(entry: string, openError: unknown): string {
  try {
    return readlinkSync(entry);
  } catch {
    throw openError;
  }
}

function makeFolder(entry: string): void {
  try {
    mkdirSync(entry);
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code !== "EEXIST") throw error;
  }
}
