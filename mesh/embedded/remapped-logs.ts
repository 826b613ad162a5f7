import { MiB } from "../../proto/units.ts";
import { type Environment, openEnvironment } from "../environment.ts";
import type { Logs } from "../mesh.ts";
import { createLogs } from "./logs.ts";

const REMAP_AFTER_BYTES = 8 * MiB;

interface Opened {
  readonly environment: Environment;
  readonly logs: ReturnType<typeof createLogs>;
  readonly inUse: Set<Promise<unknown>>;
}

/**
 * The logs, in an environment of their own that is opened afresh now and then. LMDB maps each page that it reads or
 * deletes, and never lets go, so in time the whole log would count as this process's memory.
 */
export async function openRemappedLogs(folder: string): Promise<Logs & { close(): Promise<void> }> {
  let touchedBytes = 0;
  let closed = false;

  async function open(): Promise<Opened> {
    const environment = await openEnvironment(folder);
    return { environment, logs: createLogs(environment, touch), inUse: new Set() };
  }

  async function shut({ environment, logs, inUse }: Opened): Promise<void> {
    await Promise.allSettled([logs.stop(), ...inUse]);
    await environment.close();
  }

  function touch(bytes: number): void {
    touchedBytes += bytes;
    if (touchedBytes < REMAP_AFTER_BYTES || closed) return;
    touchedBytes = 0;
    current = current.then(shut).then(open, open);
    // Whoever uses the logs next is told, and tries again.
    current.catch(() => {});
  }

  function use<T>(work: (logs: Logs) => Promise<T>): Promise<T> {
    return current.then(
      ({ logs, inUse }) => {
        const working = work(logs);
        inUse.add(working);
        return working.finally(() => inUse.delete(working));
      },
      (error: unknown) => {
        touch(REMAP_AFTER_BYTES);
        throw error;
      },
    );
  }

  let current = open();
  await current;
  return {
    append: (log, batch) => use((logs) => logs.append(log, batch)),
    read: (log, page) => use((logs) => logs.read(log, page)),
    span: (log) => use((logs) => logs.span(log)),
    retain: (log, retention) => use((logs) => logs.retain(log, retention)),
    close() {
      closed = true;
      return current.then(shut, () => {});
    },
  };
}
