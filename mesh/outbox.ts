import type { Logger } from "pino";
import { MiB, SECOND } from "../proto/units.ts";
import { openEnvironment } from "./environment.ts";
import { lockFolder } from "./folder-lock.ts";
import { type Batch, LOG_NAMES, type LogName, type Mesh } from "./mesh.ts";
import { Intake } from "./outbox/intake.ts";
import { type EncodedRecords, openSpool, type SpoolUpdate } from "./outbox/spool.ts";
import { coalesce, logFailures, waitAtMost } from "./pacing.ts";

export const DEFAULT_MAX_BYTES = 256 * MiB;
/** Leaves the disk a quarter of the 100 ms that a record may take to reach it. */
const WRITE_AFTER_MS = 75;
const RETRY_MS = 500;
/** The longest that anyone waits for a stalled disk or a silent mesh. */
const TIMEOUT_MS = 3 * SECOND;
/** On a full disk, the room that the ballast leaves for refusals. */
const LEAST_BOUND_BYTES = MiB;

/** Takes log records without waiting for the mesh, keeps them on disk, and ships them in order. */
export interface Outbox {
  /** Cheap, and on disk within 100 ms. */
  add(log: LogName, record: object): void;
  /**
   * Resolves once the record is on disk, or counted as dropped. Never rejects, and waits 3 s at most. A `patient` one
   * forces no write of its own.
   */
  addDurably(log: LogName, record: object, options?: { patient: boolean }): Promise<void>;
  /** What waits on disk, and all the records that this outbox has ever dropped. */
  stats(): { batches: number; bytes: number; dropped: number };
  /** Writes, and ships if the mesh can be reached. Waits 3 s at most. */
  flush(): Promise<void>;
  /** Flushes first. */
  close(): Promise<void>;
}

export interface OutboxOptions {
  /** For this outbox alone. */
  readonly folder: string;
  readonly mesh: Mesh;
  readonly log: Logger;
  readonly maxBytes?: number;
}

/** One log's way through the outbox. Each ships on its own, so a backlog of traffic holds up no refusal. */
interface LogQueue {
  readonly intake: Intake;
  /** The last batch that the mesh has taken. The next write removes it. */
  shipped: number;
  retryAt: number;
  ship(): Promise<void>;
}

export async function openOutbox({ folder, mesh, log, maxBytes = DEFAULT_MAX_BYTES }: OutboxOptions): Promise<Outbox> {
  const unlock = await lockFolder(folder);
  const environment = await openEnvironment(folder).catch((error: unknown) => {
    unlock();
    throw error;
  });
  const spool = openSpool(environment);
  const queues = Object.fromEntries(LOG_NAMES.map((name) => [name, createQueue(name)])) as Record<LogName, LogQueue>;
  const disk = logFailures(log, {
    failing: "log records are being dropped and counted, allowed traffic first",
    recovered: "the outbox has room on its disk again",
  });
  let bound = maxBytes;
  let writeTimer: NodeJS.Timeout | undefined;
  let closed = false;
  /** Those who wait for the same write share a timer too. */
  let nextWrite: { done: Promise<void>; announce(): void } | undefined;

  function createQueue(name: LogName): LogQueue {
    const failures = logFailures(log, {
      failing: `the ${name} log waits in the outbox`,
      recovered: `the ${name} log is being shipped again`,
    });
    const ship = async (): Promise<void> => {
      const queue = queues[name];
      try {
        for (let batch = unshipped(name); batch; batch = unshipped(name)) {
          await mesh.logs.append(name, batch);
          queue.shipped = batch.sequence;
          failures.succeeded();
          // With no backlog, removing the batch can share the next records' flush.
          if (spool.length(name) > 1) await write();
          else writeSoon();
        }
      } catch (error) {
        queue.retryAt = performance.now() + RETRY_MS;
        if (!closed) failures.failed(error);
      }
    };
    return { intake: new Intake(), shipped: 0, retryAt: 0, ship: coalesce(ship) };
  }

  function unshipped(name: LogName): Batch | undefined {
    return closed || spool.first(name) === queues[name].shipped ? undefined : spool.oldest(name);
  }

  async function store(records: Map<LogName, EncodedRecords[]>): Promise<void> {
    const updates = new Map<LogName, SpoolUpdate>();
    for (const [name, some] of records) {
      const { intake, shipped } = queues[name];
      if (some.length === 0 && intake.lost === 0 && spool.first(name) !== shipped) continue;
      updates.set(name, { records: some, lost: intake.lost, shipped });
    }
    if (updates.size > 0) await spool.write(updates, bound);
    for (const [name, { lost }] of updates) queues[name].intake.lost -= lost;
  }

  function drop(records: Map<LogName, EncodedRecords[]>, name: LogName): void {
    for (const { count } of records.get(name) ?? []) queues[name].intake.lost += count;
    records.set(name, []);
  }

  const write = coalesce(async () => {
    clearTimeout(writeTimer);
    writeTimer = undefined;
    const awaited = nextWrite;
    nextWrite = undefined;
    if (!closed) await storeIntake();
    awaited?.announce();
  });

  async function storeIntake(): Promise<void> {
    const records = new Map(LOG_NAMES.map((name) => [name, queues[name].intake.take()]));
    try {
      await store(records);
    } catch (error) {
      // A full disk lowers the bound to what is held now, so the ballast's room goes to what matters most.
      disk.failed(error);
      environment.dropBallast();
      bound = Math.min(bound, Math.max(spool.stats().bytes, LEAST_BOUND_BYTES));
      drop(records, "traffic");
      await store(records).catch(() => {
        for (const name of LOG_NAMES) drop(records, name);
      });
    }
    for (const queue of Object.values(queues)) if (performance.now() >= queue.retryAt) void queue.ship();
  }

  function whenWritten(): Promise<void> {
    if (!nextWrite) {
      let announce = (): void => {};
      const written = new Promise<void>((resolve) => (announce = resolve));
      nextWrite = { done: waitAtMost(TIMEOUT_MS, written), announce };
    }
    return nextWrite.done;
  }

  function writeSoon(): void {
    if (!closed) writeTimer ??= setTimeout(write, WRITE_AFTER_MS);
  }

  const retryTimer = setInterval(() => {
    if (environment.restoreBallast()) {
      bound = maxBytes;
      disk.succeeded();
    }
    void write();
  }, RETRY_MS).unref();
  writeSoon();

  async function drain(): Promise<void> {
    // Twice, since a gap may get its batch only when the one before it is removed.
    for (let round = 0; round < 2; round++) {
      await write();
      await Promise.all(Object.values(queues).map((queue) => queue.ship()));
    }
    await write();
  }

  return {
    add(name, record) {
      queues[name].intake.add(record);
      writeSoon();
    },
    addDurably(name, record, options) {
      queues[name].intake.add(record);
      const written = whenWritten();
      if (options?.patient && !closed) writeSoon();
      else void write();
      return written;
    },
    stats() {
      const stats = spool.stats();
      return { ...stats, dropped: Object.values(queues).reduce((sum, { intake }) => sum + intake.lost, stats.dropped) };
    },
    flush: () => waitAtMost(TIMEOUT_MS, drain()),
    async close() {
      if (closed) return;
      clearInterval(retryTimer);
      await waitAtMost(TIMEOUT_MS, drain());
      await write();
      closed = true;
      clearTimeout(writeTimer);
      await environment.close();
      unlock();
    },
  };
}
