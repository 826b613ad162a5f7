/** What one job's jail holds, and the commands that make it. */
import { join } from "node:path";
import { isWithin } from "../../paths.ts";
import type { Job } from "../sandbox.ts";

/** What any program needs to start. No folder of programs is here. */
export const SYSTEM_PATHS = [
  ...["/libexec", "/lib", "/usr/lib", "/usr/local/lib", "/usr/share", "/usr/local/share"],
  ...["/var/run/ld-elf.so.hints", "/etc/localtime"],
];
const DEVICES = ["null", "zero", "random", "urandom"];

export type Command = readonly [program: string, ...args: string[]];

/** A folder or file that is seen in the jail at its own path. */
export interface Mount {
  readonly path: string;
  readonly write: boolean;
  readonly execute: boolean;
}

/** Outer ones first. */
export function mountsFor(job: Job, scratch: string, systemPaths: readonly string[]): Mount[] {
  const wanted: Mount[] = [
    ...[...job.directories, { path: scratch, write: !job.readOnly }].map(({ path, write = false }) => ({
      path,
      write,
      execute: false,
    })),
    ...[...systemPaths, ...job.code, ...job.programs].map((path) => ({ path, write: false, execute: true })),
  ];
  const mounts: Mount[] = [];
  for (const mount of wanted.sort((a, b) => a.path.length - b.path.length)) {
    const outer = mounts.findLast(({ path }) => isWithin(mount.path, path));
    // Root never mounts below a folder that a module can write in: a link put there would lead out of the jail.
    const isCovered = outer && (outer.write || (!mount.write && (outer.execute || !mount.execute)));
    if (!isCovered) mounts.push(mount);
  }
  return mounts;
}

export function mountCommand(root: string, { path, write, execute }: Mount): Command {
  const options = [write ? "rw" : "ro", "nosuid", ...(execute ? [] : ["noexec"])];
  return ["/sbin/mount", "-t", "nullfs", "-o", options.join(), path, join(root, path)];
}

export function deviceCommands(root: string): Command[] {
  const dev = join(root, "dev");
  return [
    ["/sbin/mount", "-t", "devfs", "devfs", dev],
    ["/sbin/devfs", "-m", dev, "rule", "apply", "hide"],
    ...DEVICES.map((device): Command => ["/sbin/devfs", "-m", dev, "rule", "apply", "path", device, "unhide"]),
  ];
}

/** It prints the jail's number. The launcher then attaches itself, since `jail` would close a module's channel. */
export function createCommand(name: string, root: string): Command {
  const walls = ["host.hostname=pcx", "ip4=disable", "ip6=disable", "securelevel=3", "enforce_statfs=2"];
  return ["/usr/sbin/jail", "-i", "-c", `name=${name}`, `path=${root}`, ...walls, "persist"];
}
