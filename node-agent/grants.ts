import { lstatSync, readlinkSync, realpathSync, statSync } from "node:fs";
import { dirname, resolve } from "node:path";
import { messageOf, PcxError } from "../proto/failure.ts";
import type { DirectoryGrant } from "../proto/module/grants.ts";
import { CODE_ROOT, findPackage } from "./code/own-code.ts";
import { overlaps, placesOf } from "./paths.ts";
import { NODE } from "./runtimes/node.ts";

/** They lead to other processes, devices and cgroups. */
const KERNEL_FOLDERS = ["/proc", "/sys", "/dev"];

/** pcx's code, its packages and its Node. */
export function ownCodePaths(): string[] {
  return [CODE_ROOT, NODE, dirname(findPackage("koffi", CODE_ROOT) ?? NODE)];
}

/** What no grant may cover on this machine. */
export class OffLimits {
  readonly #hidden: readonly string[];
  /** Whoever can write here can run code outside the sandbox. */
  readonly #readOnly: () => readonly string[];

  constructor(protectedPaths: readonly string[], runtimePaths: () => readonly string[] = () => []) {
    this.#hidden = [...protectedPaths, ...KERNEL_FOLDERS].flatMap(placesOf);
    const own = ownCodePaths();
    this.#readOnly = () => [...own, ...runtimePaths()];
  }

  /** The protected path that a real path holds or lies in. */
  touchedBy(path: string, { write = false } = {}): string | undefined {
    return [...this.#hidden, ...(write ? this.#readOnly() : [])].find((each) => overlaps(path, each));
  }
}

/** The grant with its real path, if this machine may honour it. */
export function checkDirectory(grant: DirectoryGrant, offLimits: OffLimits, sandboxUid: number): DirectoryGrant {
  const what = `the directory ${grant.name} (${grant.path})`;
  let path: string;
  try {
    path = realpathSync(grant.path);
    if (!statSync(path).isDirectory()) throw new Error("it is not a directory");
  } catch (error) {
    const reason = (error as NodeJS.ErrnoException).code === "ENOENT" ? "it does not exist" : messageOf(error);
    throw new PcxError("unavailable", `${what} cannot be used on this node: ${reason}`);
  }
  const touched = offLimits.touchedBy(path, grant);
  if (touched) throw new PcxError("denied", `${what} overlaps ${touched}, which is protected; grant another folder`);
  if (path !== resolve(grant.path) && !isSafeFrom(sandboxUid, resolve(grant.path))) {
    throw new PcxError("denied", `${what} is reached by a link that a module could have made; grant its real path`);
  }
  return { ...grant, path };
}

/** A module that may write above a granted directory could swap it for a link to anywhere. Such a link is its user's. */
function isSafeFrom(uid: number, path: string): boolean {
  if (path === "/") return true;
  const stats = lstatSync(path);
  if (!stats.isSymbolicLink()) return isSafeFrom(uid, dirname(path));
  const target = resolve(realpathSync(dirname(path)), readlinkSync(path));
  return stats.uid !== uid && isSafeFrom(uid, dirname(path)) && isSafeFrom(uid, target);
}
