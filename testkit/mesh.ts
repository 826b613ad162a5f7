import { type Logger, pino } from "pino";
import { onTestFinished } from "vitest";
import { type EmbeddedOptions, openEmbeddedMesh } from "../mesh/embedded/open.ts";
import type { Commit, Entry, LogName, Mesh, StoredBatch } from "../mesh/mesh.ts";
import { scratchFolder } from "./scratch.ts";

export async function startEmbeddedMesh(options: Partial<EmbeddedOptions> = {}): Promise<Mesh> {
  const mesh = await openEmbeddedMesh({ name: "test", ...options, folder: options.folder ?? scratchFolder() });
  onTestFinished(() => mesh.close());
  return mesh;
}

/** A logger, and the messages that it has been given. */
export function recordingLog(): { log: Logger; lines: string[] } {
  const lines: string[] = [];
  return { log: pino({}, { write: (line: string) => void lines.push(JSON.parse(line).msg) }), lines };
}

/** Sets entries, or removes those given as null, in one commit. */
export async function commit(mesh: Mesh, entries: Record<string, Entry | null>): Promise<Commit> {
  const changes = Object.entries(entries).map(([key, after]) => ({ key, before: null, after }));
  return mesh.config.append({ at: Date.now(), author: "test", reason: "test", changes }, await mesh.config.head());
}

export async function readLog(mesh: Mesh, log: LogName): Promise<{ records: unknown[]; dropped: number }> {
  const batches: StoredBatch[] = [];
  for (;;) {
    const page = await mesh.logs.read(log, { order: "oldest", after: batches.at(-1)?.position ?? 0, limit: 100 });
    if (page.length === 0) break;
    batches.push(...page);
  }
  const lines = batches.flatMap((batch) => Buffer.from(batch.lines).toString().split("\n").slice(0, -1));
  return {
    records: lines.map((line) => JSON.parse(line)),
    dropped: batches.reduce((sum, batch) => sum + batch.dropped, 0),
  };
}
