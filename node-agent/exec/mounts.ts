/** Builds the program's file system in a new mount namespace, and leaves the machine's behind. */
import * as fs from "node:fs";
import { dirname } from "node:path";
import { isWithin } from "../paths.ts";
import { call, O_PATH, words } from "../sandbox/libc.ts";
import type { Mount, Plan } from "./plan.ts";

const [OPEN_TREE, MOVE_MOUNT, MOUNT_SETATTR, PIVOT_ROOT] = [428, 429, 442, process.arch === "x64" ? 155 : 41];
const [AT_EMPTY_PATH, AT_RECURSIVE, OPEN_TREE_CLONE] = [0x1000, 0x8000, 1];
const [FROM_DESCRIPTOR, TO_DESCRIPTOR, MNT_DETACH] = [0x4, 0x40, 2];
/** The same bits serve `mount` and `mount_setattr`. */
const [READ_ONLY, NO_SETUID, NO_DEVICES, NO_EXEC] = [1, 2, 4, 8];
const INERT = NO_SETUID | NO_DEVICES;

const DEVICES = ["null", "zero", "full", "random", "urandom", "tty"].map((name) => `/dev/${name}`);
const DEVICE_LINKS = [
  ["/dev/ptmx", "pts/ptmx"],
  ["/dev/fd", "/proc/self/fd"],
  ...["stdin", "stdout", "stderr"].map((name, descriptor) => [`/dev/${name}`, `/proc/self/fd/${descriptor}`] as const),
] as const;
/** These are about the whole machine, and ask for no capability. */
const HIDDEN_IN_PROC = ["keys", "key-users", "timer_list", "sched_debug", "kpageflags", "kpagecount", "vmallocinfo"];

export function enterView({ view, files, terminal }: Plan): void {
  const { mounts, links, pinned } = view;
  // Taken while the machine's tree is still there.
  const devices = new Map(DEVICES.map((path) => [path, copyOf(path, READ_ONLY)]));
  if (terminal) devices.set("/dev/console", copyOf(terminal.path, READ_ONLY));
  const trees = mounts.map(treesOf);
  leaveMachine();

  for (const [path, tree] of devices) attach(tree, path);
  mountNew("devpts", "/dev/pts", NO_SETUID | NO_EXEC, "newinstance,ptmxmode=0666,mode=0620");
  for (const path of ["/dev/shm", "/tmp", "/var/tmp"]) mountNew("tmpfs", path, INERT, "mode=1777");
  for (const [path, text] of Object.entries(files)) fs.writeFileSync(withParent(path), text);
  for (const path of HIDDEN_IN_PROC.map((name) => `/proc/${name}`).filter(exists)) cover(path);

  for (const [index, { path, access, isClosed }] of mounts.entries()) {
    const [tree, underlay] = trees[index] as number[];
    if (underlay !== undefined) pin(underlay, path, pinned);
    if (access === "hide") cover(path, isClosed ? "0" : "0755");
    else attach(tree as number, path);
  }
  for (const [path, target] of [...DEVICE_LINKS, ...links]) if (!exists(path)) fs.symlinkSync(target, withParent(path));
  // Last, since a hidden folder may hold the place of something that is shown.
  for (const path of ["/", ...mounts.flatMap(({ path, access }) => (access === "hide" ? path : []))])
    withPath(path, (opened) => restrict(opened, READ_ONLY, 0));
}

function treesOf({ path, access, source = path }: Mount): number[] {
  if (access === "hide") return [];
  return access === "read" ? [copyOf(source, INERT | READ_ONLY)] : [copyOf(source, INERT), copyOf(source, INERT)];
}

function leaveMachine(): void {
  call("mount", "tmpfs", "/tmp", "tmpfs", INERT, "mode=0755");
  // Read-only, because root needs no capability to write to /proc/sys. A user may mount it only beside the machine's.
  mountNew("proc", "/tmp/proc", INERT | NO_EXEC | READ_ONLY, "");
  process.chdir("/tmp");
  call("syscall", PIVOT_ROOT, ".", ".");
  call("umount2", ".", MNT_DETACH);
  process.chdir("/");
}

/**
 * The kernel lets nobody rename or remove what is a mount point anywhere in their namespace. These lie on a copy of the
 * folder that is then covered, so the program meets no boundary between mounts when it moves a file.
 */
function pin(underlay: number, folder: string, pinned: readonly string[]): void {
  attach(underlay, folder);
  const inside = pinned.filter((path) => path !== folder && isWithin(path, folder));
  for (const path of inside.sort((one, other) => other.length - one.length)) cover(path);
}

/** A folder becomes an empty one. Anything else becomes a device that cannot be opened. */
function cover(path: string, mode = "0755"): void {
  if (!fs.lstatSync(path).isDirectory()) attach(copyOf("/dev/null", INERT | READ_ONLY), path);
  else withPath(path, (opened) => call("mount", "tmpfs", `/proc/self/fd/${opened}`, "tmpfs", INERT, `mode=${mode}`));
}

function mountNew(type: string, path: string, flags: number, options: string): void {
  fs.mkdirSync(path, { recursive: true });
  call("mount", type, path, type, flags, options);
}

/** A mount of this path and all below it, which is attached nowhere yet. */
function copyOf(path: string, restrictions: number): number {
  return withPath(path, (opened) => {
    const tree = call("syscall", OPEN_TREE, opened, "", OPEN_TREE_CLONE | AT_EMPTY_PATH | AT_RECURSIVE);
    restrict(tree, restrictions, AT_RECURSIVE);
    return tree;
  });
}

function restrict(mount: number, restrictions: number, flags: number): void {
  const attributes = words(restrictions, 0, 0, 0);
  call("syscall", MOUNT_SETATTR, mount, "", AT_EMPTY_PATH | flags, attributes, attributes.byteLength);
}

function attach(tree: number, path: string): void {
  if (!exists(path)) {
    if (fs.fstatSync(tree).isDirectory()) fs.mkdirSync(path, { recursive: true });
    else fs.writeFileSync(withParent(path), "", { flag: "wx" });
  }
  withPath(path, (opened) => call("syscall", MOVE_MOUNT, tree, "", opened, "", FROM_DESCRIPTOR | TO_DESCRIPTOR));
  fs.closeSync(tree);
}

/** Acts on the very entry that was planned for, although another run may be writing in the same folder. */
function withPath<T>(path: string, use: (opened: number) => T): T {
  const opened = fs.openSync(path, O_PATH | fs.constants.O_NOFOLLOW);
  try {
    if (fs.readlinkSync(`/proc/self/fd/${opened}`) !== path) throw new Error("it became a link as it was opened");
    return use(opened);
  } catch (error) {
    throw new Error(`${path}: ${(error as Error).message}`);
  } finally {
    fs.closeSync(opened);
  }
}

function exists(path: string): boolean {
  return fs.lstatSync(path, { throwIfNoEntry: false }) !== undefined;
}

function withParent(path: string): string {
  fs.mkdirSync(dirname(path), { recursive: true });
  return path;
}
