import { SECOND } from "../../proto/units.ts";
import type { Environment } from "../environment.ts";
import {
  type Batch,
  LOG_NAMES,
  type LogName,
  type Logs,
  MAX_BATCH_BYTES,
  type Retention,
  type StoredBatch,
} from "../mesh.ts";
import { coalesce } from "../pacing.ts";
import { checkRetention, checkSize, DEFAULT_RETENTION, PAGE_BYTES } from "../rules.ts";

const TRIM_EVERY_MS = SECOND;
/** Few enough that the write lock, which all processes share, is soon free again. */
const TRIM_BATCHES_AT_ONCE = 200;
/** A batch's label and keys, besides the name of its source. */
const LABEL_BYTES = 150;
const PAGE_HEADER_BYTES = 24;
/** For pages that are free and not yet used again: a value needs a run of them, and recent commits keep theirs. */
const FREE_PAGES_FACTOR = 1.25;

type Place = [log: LogName, position: number];
type Label = Omit<Batch, "blocks"> & { readonly bytes: number };

interface Ledger {
  readonly last: number;
  readonly bytes: number;
  readonly retention: Retention;
}

/** What a batch adds to the file. A small one shares a page that may stay half empty, and a larger one takes whole pages. */
function diskBytesOf({ source, blocks }: Pick<Batch, "source" | "blocks">, pageBytes: number): number {
  const pages = Math.ceil((blocks.length + PAGE_HEADER_BYTES) / pageBytes);
  const content = Math.min(2 * blocks.length, pages * pageBytes);
  return Math.ceil((content + 2 * (LABEL_BYTES + source.length)) * FREE_PAGES_FACTOR);
}

/** `onTouched` hears the size of what is read or deleted. */
export function createLogs(
  environment: Environment,
  onTouched: (bytes: number) => void,
): Logs & { stop(): Promise<void> } {
  const labels = environment.json<Label, Place>("batch-labels");
  const contents = environment.bytes<Place>("batch-blocks");
  const ledgers = environment.json<Ledger, LogName>("logs");
  const marks = environment.json<number, [log: LogName, source: string]>("sources");
  const { pageSize } = contents.getStats() as { pageSize: number };

  const ledgerOf = (log: LogName): Ledger => ledgers.get(log) ?? { last: 0, bytes: 0, retention: DEFAULT_RETENTION };

  function expired(log: LogName): { places: Place[]; bytesLeft: number } {
    const { bytes, retention } = ledgerOf(log);
    const found = { places: [] as Place[], bytesLeft: bytes };
    const oldest = labels.getRange({ start: [log, 0], end: [log, Infinity], limit: TRIM_BATCHES_AT_ONCE });
    for (const { key, value } of oldest) {
      if (found.bytesLeft <= retention.maxBytes && Date.now() - value.at <= retention.maxAgeMs) break;
      found.places.push(key);
      found.bytesLeft -= value.bytes;
    }
    return found;
  }

  function removeExpired(log: LogName): void {
    const { places, bytesLeft } = expired(log);
    for (const place of places) {
      labels.removeSync(place);
      contents.removeSync(place);
    }
    const ledger = ledgerOf(log);
    ledgers.putSync(log, { ...ledger, bytes: bytesLeft });
    onTouched(ledger.bytes - bytesLeft);
  }

  /** Lowering the bounds is a way out of a full disk, so that and trimming may use the ballast. */
  function reclaim(change: () => void): Promise<void> {
    return environment.write(change).catch(() => {
      environment.dropBallast();
      return environment.write(change);
    });
  }

  let stopped = false;
  const trim = coalesce(async () => {
    for (const log of LOG_NAMES) {
      while (!stopped && environment.read(() => expired(log)).places.length > 0)
        await reclaim(() => removeExpired(log));
    }
    environment.restoreBallast();
  });
  // A trim that fails is tried again at the next tick, and appends report the same trouble to their callers.
  const timer = setInterval(() => trim().catch(() => {}), TRIM_EVERY_MS).unref();

  return {
    async append(log, { source, sequence, at, count, dropped, blocks }) {
      checkSize("the batch", blocks, MAX_BATCH_BYTES);
      await environment.write(() => {
        if (sequence <= (marks.get([log, source]) ?? -1)) return;
        const ledger = ledgerOf(log);
        const position = ledger.last + 1;
        const bytes = diskBytesOf({ source, blocks }, pageSize);
        labels.putSync([log, position], { source, sequence, at, count, dropped, bytes });
        contents.putSync([log, position], blocks as Buffer);
        marks.putSync([log, source], sequence);
        ledgers.putSync(log, { ...ledger, last: position, bytes: ledger.bytes + bytes });
        // Not left to the timer: the file never shrinks, so it would keep the size of its busiest second.
        if (ledger.bytes + bytes > ledger.retention.maxBytes) removeExpired(log);
      });
    },

    read: async (log, page) =>
      environment.read(() => {
        const range =
          page.order === "oldest"
            ? { start: [log, page.after + 1], end: [log, Infinity] }
            : { start: [log, Math.max(0, (page.before ?? Infinity) - 1)], end: [log, 0], reverse: true };
        const batches: StoredBatch[] = [];
        let pageBytes = 0;
        for (const { key, value } of labels.getRange({ ...range, limit: page.limit })) {
          const { bytes, ...label } = value;
          batches.push({ ...label, position: key[1], blocks: contents.get(key) ?? Buffer.alloc(0) });
          pageBytes += bytes;
          if (pageBytes >= PAGE_BYTES) break;
        }
        onTouched(pageBytes);
        return batches;
      }),

    span: async (log) =>
      environment.read(() => {
        const { last } = ledgerOf(log);
        const [oldest] = labels.getKeys({ start: [log, 0], end: [log, Infinity], limit: 1 });
        return { first: oldest?.[1] ?? last + 1, last };
      }),

    async retain(log, retention) {
      checkRetention(retention);
      // JSON has no Infinity.
      const maxAgeMs = Math.min(retention.maxAgeMs, Number.MAX_SAFE_INTEGER);
      const maxBytes = Math.min(retention.maxBytes, Number.MAX_SAFE_INTEGER);
      const current = environment.read(() => ledgerOf(log).retention);
      // Every start sets the bounds, and must succeed on a full disk.
      if (current.maxAgeMs === maxAgeMs && current.maxBytes === maxBytes) return;
      await reclaim(() => ledgers.putSync(log, { ...ledgerOf(log), retention: { maxAgeMs, maxBytes } }));
    },

    stop() {
      stopped = true;
      clearInterval(timer);
      return trim();
    },
  };
}
