import { randomUUID } from "node:crypto";
import { KiB } from "../../proto/units.ts";
import { MAX_TEXT_BYTES, textBytesIn } from "../blocks.ts";
import type { Environment } from "../environment.ts";
import { decodeFramed, encodeFramed } from "../format.ts";
import type { Batch, LogName } from "../mesh.ts";

/** When there is no room, a log makes some at the cost of those before it. */
const LEAST_VALUED_FIRST: readonly LogName[] = ["traffic", "modules", "calls", "usage", "refusals"];

/** A waiting batch takes in later records up to this size, so that a backlog ships in few steps. */
const MERGE_UP_TO_BYTES = 64 * KiB;

export type EncodedRecords = Pick<Batch, "at" | "count" | "blocks">;

export interface SpoolUpdate {
  readonly records: readonly EncodedRecords[];
  /** Records that never got as far as the spool. */
  readonly lost: number;
  /** The last batch that the mesh has taken. */
  readonly shipped: number;
}

/** Batches `first` to `next - 1` are waiting, and `gap` records were lost after them. */
interface Queue {
  first: number;
  next: number;
  bytes: number;
  gap: number;
}

interface Ledger {
  readonly source: string;
  readonly queues: Partial<Record<LogName, Queue>>;
  dropped: number;
}

type Waiting = EncodedRecords & Pick<Batch, "dropped">;

/**
 * The outbox's queues on disk. Only the oldest batch of a log is ever offered to the mesh, which may then hold it
 * whatever it answered. So that one is never changed or given up, and no record is both delivered and counted as lost.
 */
export interface Spool {
  oldest(log: LogName): Batch | undefined;
  /** The sequence of the oldest batch, or of the next one when none is waiting. */
  first(log: LogName): number;
  length(log: LogName): number;
  stats(): { batches: number; bytes: number; dropped: number };
  /** One transaction, and one at a time. */
  write(deliveries: ReadonlyMap<LogName, SpoolUpdate>, maxBytes: number): Promise<void>;
}

export function openSpool(environment: Environment): Spool {
  const batches = environment.bytes<[log: LogName, sequence: number]>("batches");
  const ledgers = environment.json<Ledger>("ledger");
  let saved = ledgers.get("ledger") ?? { source: randomUUID(), queues: {}, dropped: 0 };

  function load(log: LogName, sequence: number): Waiting {
    const [label, blocks] = decodeFramed<Omit<Waiting, "blocks">>(batches.get([log, sequence]) as Buffer);
    return { ...label, blocks };
  }

  function push(log: LogName, queue: Queue, { blocks, ...label }: Waiting): void {
    batches.putSync([log, queue.next++], encodeFramed(label, blocks));
    queue.bytes += blocks.length;
  }

  function take(log: LogName, queue: Queue, end: "oldest" | "newest"): Waiting {
    const sequence = end === "oldest" ? queue.first++ : --queue.next;
    const batch = load(log, sequence);
    batches.removeSync([log, sequence]);
    queue.bytes -= batch.blocks.length;
    return batch;
  }

  function makeRoom(ledger: Ledger, log: LogName, mayHoldBytes: number): boolean {
    for (const lesser of LEAST_VALUED_FIRST.slice(0, LEAST_VALUED_FIRST.indexOf(log))) {
      const queue = queueOf(ledger, lesser);
      while (bytesIn(ledger) > mayHoldBytes && lengthOf(queue) > 1) {
        const { count, dropped } = take(lesser, queue, "newest");
        queue.gap += count + dropped;
        ledger.dropped += count;
      }
    }
    return bytesIn(ledger) <= mayHoldBytes;
  }

  function enqueue(log: LogName, queue: Queue, records: EncodedRecords): void {
    const newest = lengthOf(queue) > 1 && queue.gap === 0 ? load(log, queue.next - 1) : undefined;
    if (newest && fitTogether(newest.blocks, records.blocks)) {
      const { count, dropped, blocks } = take(log, queue, "newest");
      const merged = Buffer.concat([blocks, records.blocks]);
      push(log, queue, { at: records.at, count: count + records.count, dropped, blocks: merged });
    } else {
      push(log, queue, { ...records, dropped: queue.gap });
      queue.gap = 0;
    }
  }

  function deliver(ledger: Ledger, log: LogName, { records, lost, shipped }: SpoolUpdate, maxBytes: number): void {
    const queue = queueOf(ledger, log);
    const lose = (count: number): void => {
      queue.gap += count;
      ledger.dropped += count;
    };
    if (queue.first === shipped) take(log, queue, "oldest");
    lose(lost);
    for (const some of records) {
      if (makeRoom(ledger, log, maxBytes - some.blocks.length)) enqueue(log, queue, some);
      else lose(some.count);
    }
    // With no record to carry it, a gap travels in an empty batch.
    if (queue.gap > 0 && lengthOf(queue) === 0) enqueue(log, queue, { at: Date.now(), count: 0, blocks: Buffer.of() });
  }

  return {
    oldest(log) {
      const queue = queueOf(saved, log);
      if (lengthOf(queue) === 0) return undefined;
      return { ...environment.read(() => load(log, queue.first)), source: saved.source, sequence: queue.first };
    },
    first: (log) => queueOf(saved, log).first,
    length: (log) => lengthOf(queueOf(saved, log)),
    stats: () => ({
      batches: Object.values(saved.queues).reduce((sum, queue) => sum + lengthOf(queue), 0),
      bytes: bytesIn(saved),
      dropped: saved.dropped,
    }),
    async write(deliveries, maxBytes) {
      const ledger = structuredClone(saved);
      await environment.write(() => {
        for (const log of LEAST_VALUED_FIRST.toReversed()) {
          const delivery = deliveries.get(log);
          if (delivery) deliver(ledger, log, delivery, maxBytes);
        }
        ledgers.putSync("ledger", ledger);
      });
      saved = ledger;
    },
  };
}

function fitTogether(one: Uint8Array, other: Uint8Array): boolean {
  return one.length + other.length <= MERGE_UP_TO_BYTES && textBytesIn(one) + textBytesIn(other) <= MAX_TEXT_BYTES;
}

function queueOf(ledger: Ledger, log: LogName): Queue {
  ledger.queues[log] ??= { first: 1, next: 1, bytes: 0, gap: 0 };
  return ledger.queues[log];
}

function lengthOf(queue: Queue): number {
  return queue.next - queue.first;
}

function bytesIn(ledger: Ledger): number {
  return Object.values(ledger.queues).reduce((sum, queue) => sum + queue.bytes, 0);
}
