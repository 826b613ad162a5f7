import { spawn } from "node:child_process";
import { chownSync, mkdtempSync, rmSync } from "node:fs";
import { join } from "node:path";
import type { Duplex } from "node:stream";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { SANDBOX_UID } from "../../../proto/config/firewall.ts";
import { messageOf } from "../../../proto/failure.ts";
import { OwnCode } from "../../code/own-code.ts";
import { exitCodeOf, outputRead, streamsOf } from "../child.ts";
import type { Confined, ExitStatus, Job, Sandbox, SandboxFolders } from "../sandbox.ts";
import { removeTree } from "../scratch.ts";
import { cgroupMetering } from "./cgroups.ts";
import { landlockAbi } from "./landlock.ts";
import { tieLifeline } from "./lifeline.ts";
import { type Metering, polling } from "./meter.ts";
import { adoptListener, unshareCommand } from "./namespace.ts";
import { type KernelSupport, planFor, systemRules } from "./plan.ts";
import { ProcessTable, statusOf } from "./proc.ts";
import { watchBounds } from "./watch.ts";

/** A killed process can linger in the kernel, as on a stalled disk. */
const MAX_WAITS_FOR_THE_DEAD = 500;

interface Setup extends KernelSupport {
  readonly launcher: string;
  readonly scratchFolder: string;
  readonly metering: Metering;
  readonly table: ProcessTable;
}

/** Throws if the kernel has no Landlock. */
export function createLinuxSandbox({ privateFolder, scratchFolder }: SandboxFolders): Sandbox {
  const agentUid = process.getuid?.() ?? 0;
  const launcherFolder = join(privateFolder, "launcher");
  rmSync(launcherFolder, { recursive: true, force: true });
  const setup: Setup = {
    landlockAbi: landlockAbi(),
    systemRules: systemRules(),
    become: agentUid === 0 ? SANDBOX_UID : undefined,
    launcher: new OwnCode(launcherFolder, "link").add("node-agent/sandbox/linux/launcher"),
    scratchFolder,
    metering: cgroupMetering() ?? polling,
    table: new ProcessTable(),
  };
  const uid = setup.become ?? agentUid;
  return {
    boundedBy: setup.metering.name,
    mechanism: `Landlock ABI ${setup.landlockAbi} and seccomp, as user ${uid}`,
    uid,
    start(job) {
      const scratch = mkdtempSync(join(scratchFolder, "scratch-"));
      try {
        if (setup.become !== undefined) chownSync(scratch, setup.become, setup.become);
        return start(job, scratch, setup);
      } catch (error) {
        rmSync(scratch, { recursive: true, force: true });
        throw error;
      }
    },
  };
}

function start(job: Job, scratch: string, setup: Setup): Confined {
  const { onConnection } = job;
  const [program, ...args] = onConnection ? [...unshareCommand(), process.execPath] : [process.execPath];
  // The job's own environment would act on the launcher, which is not yet confined.
  const child = spawn(program, [...args, setup.launcher], {
    env: {},
    cwd: "/",
    detached: true,
    stdio: [...Array(5).fill("pipe"), ...(onConnection ? ["ipc"] : [])],
  });
  const streams = streamsOf(child);
  if (onConnection) adoptListener(child, onConnection);
  const { pid } = streams;
  const planPipe = child.stdio[4] as Duplex;
  const kill = tieOrKill(pid);
  const members = (): number[] => (job.kind === "family" ? setup.table.membersOf(pid) : [pid]);
  const meter = setup.metering.start(pid, members, job.bounds);

  /** The launcher runs nothing until it has its plan, so nothing runs untied or unmetered. */
  async function launch(): Promise<string | undefined> {
    try {
      await meter.ready;
      planPipe.end(JSON.stringify(planFor(job, pid, scratch, setup)));
      return (await text(planPipe)) || undefined;
    } catch (error) {
      kill();
      return messageOf(error);
    }
  }

  async function supervise(): Promise<ExitStatus> {
    let bound: ExitStatus["bound"];
    const watched = { meter, meterEveryMs: setup.metering.everyMs, members, scratch, bounds: job.bounds };
    const stopWatching = watchBounds(watched, (exceeded) => {
      bound ??= exceeded;
      kill();
    });
    const [exitCode, launchError] = await Promise.all([exitCodeOf(child).finally(kill), launch()]);
    stopWatching();
    const ending = { exitCode, launchError, bound: bound ?? meter.exceeded() };
    await outputRead(streams);
    const isAlive = (member: number): boolean => /^State:\s+[^ZX]/m.test(statusOf(member));
    for (let waits = 0; waits < MAX_WAITS_FOR_THE_DEAD && members().some(isAlive); waits++) await sleep(10);
    for (const stream of child.stdio) stream?.destroy();
    // What cannot be removed now goes with the agent's run folder.
    await Promise.allSettled([meter.close(), removeTree(scratch)]);
    return ending;
  }

  return { ...streams, kill, ended: supervise() };
}

function tieOrKill(pid: number): () => void {
  try {
    return tieLifeline(pid);
  } catch (error) {
    process.kill(pid, "SIGKILL");
    throw error;
  }
}
