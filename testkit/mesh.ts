import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { type Logger, pino } from "pino";
import { onTestFinished } from "vitest";
import { linesIn } from "../mesh/blocks.ts";
import { type EmbeddedOptions, openEmbeddedMesh } from "../mesh/embedded/open.ts";
import type { Commit, ConfigEntry, LogName, Mesh, StoredBatch } from "../mesh/mesh.ts";
import { Intake } from "../mesh/outbox/intake.ts";
import type { EncodedRecords } from "../mesh/outbox/spool.ts";
import { type Outbox, type OutboxOptions, openOutbox } from "../mesh/outbox.ts";
import { openReplica, type Replica, type ReplicaOptions } from "../mesh/replica.ts";
import { scratchFolder } from "./scratch.ts";

export async function startEmbeddedMesh(options: Partial<EmbeddedOptions> = {}): Promise<Mesh> {
  const mesh = await openEmbeddedMesh({ name: "test", ...options, folder: options.folder ?? scratchFolder() });
  onTestFinished(() => mesh.close());
  return mesh;
}

export async function startReplica(options: Partial<ReplicaOptions> & { mesh: Mesh }): Promise<Replica> {
  const replica = await openReplica({ log: recordingLog().log, ...options, folder: options.folder ?? scratchFolder() });
  onTestFinished(() => replica.close());
  return replica;
}

export async function startOutbox(options: Partial<OutboxOptions> & { mesh: Mesh }): Promise<Outbox> {
  const outbox = await openOutbox({ log: recordingLog().log, ...options, folder: options.folder ?? scratchFolder() });
  onTestFinished(() => outbox.close());
  return outbox;
}

/** Runs a module's text in a process with an IPC channel. It imports from `./dist/`, so the build must be current. */
export function startScript(source: string, ...args: string[]): ChildProcess {
  const child = spawn(process.execPath, ["--input-type=module", "--eval", source, ...args], {
    cwd: new URL("..", import.meta.url),
    stdio: ["ignore", "inherit", "inherit", "ipc"],
    serialization: "advanced",
  });
  onTestFinished(async () => {
    if (child.kill("SIGKILL")) await once(child, "exit");
  });
  return child;
}

/** A logger, and the messages that it has been given. */
export function recordingLog(): { log: Logger; lines: string[] } {
  const lines: string[] = [];
  return { log: pino({}, { write: (line: string) => void lines.push(JSON.parse(line).msg) }), lines };
}

/** Sets entries, or removes those given as null, in one commit. */
export async function commit(mesh: Mesh, entries: Record<string, ConfigEntry | null>): Promise<Commit> {
  const changes = Object.entries(entries).map(([key, after]) => ({ key, before: null, after }));
  return mesh.config.append({ at: Date.now(), author: "test", reason: "test", changes }, await mesh.config.head());
}

/** As much of a batch as its records decide. They must fit one. */
export function batchOf(records: readonly object[]): EncodedRecords {
  const intake = new Intake();
  for (const record of records) intake.add(record);
  return intake.take()[0] as EncodedRecords;
}

export async function readLog(mesh: Mesh, log: LogName): Promise<{ records: unknown[]; dropped: number }> {
  const batches: StoredBatch[] = [];
  for (;;) {
    const page = await mesh.logs.read(log, { order: "oldest", after: batches.at(-1)?.position ?? 0, limit: 100 });
    if (page.length === 0) break;
    batches.push(...page);
  }
  const lines = batches.flatMap((batch) => linesIn(batch.blocks));
  return {
    records: lines.map((line) => JSON.parse(line)),
    dropped: batches.reduce((sum, batch) => sum + batch.dropped, 0),
  };
}
