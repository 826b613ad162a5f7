/** FreeBSD: a jail for each job. */
import { execFile } from "node:child_process";
import {
  chmodSync,
  existsSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  realpathSync,
  statSync,
  writeFileSync,
} from "node:fs";
import { rm } from "node:fs/promises";
import { dirname, join } from "node:path";
import { promisify } from "node:util";
import { MiB } from "../../../proto/units.ts";
import type { Job } from "../sandbox.ts";
import { type Command, createCommand, deviceCommands, mountCommand, mountsFor, SYSTEM_PATHS } from "./jail-plan.ts";
import type { Confiner, Enclosure } from "./sandbox.ts";

/** Apart from the run and data folders: removing a tree that still had a grant mounted in it would empty the grant. */
const JAILS = "/var/run/pcx-jails";
const MAX_OUTPUT_BYTES = 64 * MiB;

async function run([program, ...args]: Command): Promise<string> {
  return (await promisify(execFile)(program, args, { env: {}, maxBuffer: MAX_OUTPUT_BYTES })).stdout;
}

/** Also takes down the jails that a killed agent left. */
export async function openJails(): Promise<Confiner> {
  if (process.getuid?.() !== 0) throw new Error("only root can make a jail; run the node agent as root");
  mkdirSync(JAILS, { recursive: true, mode: 0o700 });
  for (const name of readdirSync(JAILS)) if (!isRunning(Number(name.split("-")[1]))) await takeDown(name);
  return { name: "a jail for each module", column: "jid", enclose };
}

function isRunning(pid: number): boolean {
  try {
    return process.kill(pid, 0);
  } catch {
    return false;
  }
}

async function enclose(job: Job, scratch: string, pid: number): Promise<Enclosure> {
  const name = `pcx-${process.pid}-${pid}`;
  const root = join(JAILS, name, "root");
  const mounts = mountsFor(job, scratch, SYSTEM_PATHS.filter(existsSync));
  const executable = realpathSync(job.program);
  mkdirSync(dirname(root));
  try {
    const points = ["/dev", ...mounts.map(({ path }) => path)].map((path) => join(root, path));
    writeFileSync(join(JAILS, name, "mounts"), points.join("\0"));
    // All before the first mount, so that nothing is ever made inside a granted folder.
    makeHiddenFolder(join(root, "dev"));
    for (const { path } of mounts) makeMountPoint(join(root, path), statSync(path).isDirectory());
    for (const command of deviceCommands(root)) await run(command);
    for (const mount of mounts) {
      const isMoved = !SYSTEM_PATHS.includes(mount.path) && realpathSync(mount.path) !== mount.path;
      if (isMoved) throw new Error(`${mount.path} now leads through a link; grant the real path`);
      await run(mountCommand(root, mount));
    }
    const jid = Number(await run(createCommand(name, root)));
    return { entrance: { jid, mayFork: job.kind === "family" }, executable, group: jid, close: () => takeDown(name) };
  } catch (error) {
    await takeDown(name);
    throw error;
  }
}

function makeMountPoint(path: string, isFolder: boolean): void {
  makeHiddenFolder(isFolder ? path : dirname(path));
  if (!isFolder) writeFileSync(path, "");
}

/** It can be passed through, and not listed. */
function makeHiddenFolder(folder: string): void {
  if (existsSync(folder)) return;
  makeHiddenFolder(dirname(folder));
  mkdirSync(folder);
  chmodSync(folder, 0o711);
}

/** A step fails where the one that it undoes never ran. Only the last must be sure. */
async function takeDown(name: string): Promise<void> {
  const folder = join(JAILS, name);
  const list = join(folder, "mounts");
  const points = existsSync(list) ? readFileSync(list, "utf8").split("\0") : [];
  await run(["/usr/sbin/jail", "-R", name]).catch(() => {});
  for (const point of points.reverse()) await run(["/sbin/umount", "-f", point]).catch(() => {});
  if (!(await run(["/sbin/mount"])).includes(`/${name}/root/`)) await rm(folder, { recursive: true, force: true });
}
