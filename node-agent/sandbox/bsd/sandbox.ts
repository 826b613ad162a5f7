/** What macOS and FreeBSD share: starting a job through the launcher, and keeping it to its bounds. */
import { spawn } from "node:child_process";
import { chownSync, mkdtempSync, rmSync } from "node:fs";
import { join } from "node:path";
import type { Duplex } from "node:stream";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { waitAtMost } from "../../../mesh/pacing.ts";
import { SANDBOX_UID } from "../../../proto/config/firewall.ts";
import { messageOf, PcxError } from "../../../proto/failure.ts";
import { MiB, SECOND } from "../../../proto/units.ts";
import { OwnCode } from "../../code/own-code.ts";
import { exitCodeOf, outputRead, streamsOf } from "../child.ts";
import type { Bounds, Confined, ExitStatus, Job, Sandbox, SandboxFolders } from "../sandbox.ts";
import { removeTree, spaceBelow } from "../scratch.ts";
import { Census } from "./census.ts";
import type { Entrance, Plan } from "./launcher.ts";

const READ_EVERY_MS = 500;
/** About what a runtime's own code adds to the resident size. */
const SHARED_BYTES = 48 * MiB;
/** A process that has left its group can hold the pipes open for ever. */
const WAIT_FOR_OUTPUT_MS = 5 * SECOND;

/** One job's walls. */
export interface Enclosure {
  readonly entrance: Entrance;
  readonly executable: string;
  /** What `ps` shows for its processes, in the confiner's column. */
  readonly group: number;
  /** Ends what is left in it. */
  close(): Promise<void>;
}

export interface Confiner {
  readonly name: string;
  readonly column: "pgid" | "jid";
  enclose(job: Job, scratch: string, pid: number): Promise<Enclosure>;
}

interface Setup {
  readonly confiner: Confiner;
  readonly census: Census;
  readonly launcher: string;
  readonly become: number | undefined;
}

export function createBsdSandbox(confiner: Confiner, { privateFolder, scratchFolder }: SandboxFolders): Sandbox {
  const agentUid = process.getuid?.() ?? 0;
  const launcherFolder = join(privateFolder, "launcher");
  rmSync(launcherFolder, { recursive: true, force: true });
  const launcher = new OwnCode(launcherFolder, "link").add("node-agent/sandbox/bsd/launcher");
  const become = agentUid === 0 ? SANDBOX_UID : undefined;
  const setup = { confiner, census: new Census(confiner.column), launcher, become };
  return {
    boundedBy: "polling",
    mechanism: `${confiner.name}, as user ${become ?? agentUid}`,
    uid: become ?? agentUid,
    start(job) {
      if (job.onConnection) {
        throw new PcxError("unavailable", "this machine cannot enforce a network grant; run the module on Linux");
      }
      const scratch = mkdtempSync(join(scratchFolder, "scratch-"));
      try {
        if (become !== undefined) chownSync(scratch, become, become);
        return start(job, scratch, setup);
      } catch (error) {
        rmSync(scratch, { recursive: true, force: true });
        throw error;
      }
    },
  };
}

function start(job: Job, scratch: string, { confiner, census, launcher, become }: Setup): Confined {
  // The job's own environment would act on the launcher, which is not yet confined.
  const child = spawn(process.execPath, [launcher], {
    env: {},
    cwd: "/",
    detached: true,
    stdio: Array(5).fill("pipe"),
  });
  const streams = streamsOf(child);
  const planPipe = child.stdio[4] as Duplex;
  let running = true;
  let enclosure: Enclosure | undefined;
  let bound: ExitStatus["bound"];

  function kill(): void {
    try {
      if (running) process.kill(-streams.pid, "SIGKILL");
    } catch {
      // The group has no process left.
    }
  }

  /** The launcher runs nothing until it has its plan. */
  async function launch(): Promise<string | undefined> {
    try {
      enclosure = await confiner.enclose(job, scratch, streams.pid);
      const plan: Plan = {
        entrance: enclosure.entrance,
        executable: enclosure.executable,
        argv: [job.program, ...job.args],
        env: Object.entries({ HOME: scratch, TMPDIR: scratch, ...job.env }).map((variable) => variable.join("=")),
        cwd: job.cwd,
        descriptors: job.kind === "module" ? 4 : 3,
        openFiles: job.bounds.openFiles,
        become,
      };
      planPipe.end(JSON.stringify(plan));
      void watch(enclosure.group);
      return (await text(planPipe)) || undefined;
    } catch (error) {
      kill();
      return messageOf(error);
    }
  }

  async function watch(group: number): Promise<void> {
    while (running && !bound) {
      // Every job reads at the same tick. What cannot be read now is read at the next.
      await sleep(READ_EVERY_MS - (Date.now() % READ_EVERY_MS), undefined, { ref: false });
      if (running) bound = await exceededBound(census, group, scratch, job.bounds).catch(() => undefined);
    }
    kill();
  }

  async function supervise(): Promise<ExitStatus> {
    const exited = exitCodeOf(child).finally(() => {
      kill();
      running = false;
    });
    const [exitCode, launchError] = await Promise.all([exited, launch()]);
    await enclosure?.close().catch(() => {});
    await waitAtMost(WAIT_FOR_OUTPUT_MS, outputRead(streams));
    for (const stream of child.stdio) stream?.destroy();
    // What cannot be removed now goes with the agent's run folder.
    await removeTree(scratch).catch(() => {});
    return { exitCode, launchError, bound };
  }

  return { ...streams, kill, ended: supervise() };
}

export async function exceededBound(
  census: Census,
  group: number,
  scratch: string,
  bounds: Bounds,
): Promise<ExitStatus["bound"]> {
  const { processes, residentBytes } = await census.read(group);
  if (processes > bounds.processes) return "processes";
  if (residentBytes - SHARED_BYTES > bounds.memoryBytes) return "memoryBytes";
  return (await spaceBelow(scratch, bounds.scratchBytes)) > bounds.scratchBytes ? "scratchBytes" : undefined;
}
