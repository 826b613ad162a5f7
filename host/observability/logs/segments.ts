import type { Database } from "lmdb";
import type { Environment } from "../../../mesh/environment.ts";
import { decodeFramed, encodeFramed } from "../../../mesh/format.ts";
import type { BatchPage, LogName, StoredBatch } from "../../../mesh/mesh.ts";
import type { LogFilter } from "./filter.ts";

const NO_RECORDS = { source: "", sequence: 0, count: 0, blocks: Buffer.of() };

/** Batches in a row, from position `first` to `last`. */
export interface Segment {
  first: number;
  last: number;
  earliestAt: number;
  latestAt: number;
  dropped: number;
}

/** The log index on disk: segments, each with the terms of all its batches. */
export class Segments {
  readonly #environment: Environment;
  readonly #segments: Database<Buffer, [log: LogName, last: number]>;
  readonly #about: Database<string, "store">;

  constructor(environment: Environment) {
    this.#environment = environment;
    this.#segments = environment.bytes("spans");
    this.#about = environment.json("about");
  }

  /** The store whose logs they describe. */
  get storeId(): string | undefined {
    return this.#environment.read(() => this.#about.get("store"));
  }

  startAfresh(storeId: string): Promise<void> {
    return this.#environment.write(() => {
      for (const key of [...this.#segments.getKeys()]) this.#segments.removeSync(key);
      this.#about.putSync("store", storeId);
    });
  }

  lastPosition(log: LogName): number {
    const range = { start: [log, Infinity], end: [log, 0], reverse: true, limit: 1 };
    return this.#environment.read(() => [...this.#segments.getKeys(range)][0]?.[1] ?? 0);
  }

  async add(log: LogName, segment: Segment, terms: Buffer): Promise<void> {
    await this.#environment.write(() => this.#segments.putSync([log, segment.last], encodeFramed(segment, terms)));
  }

  async forgetBefore(log: LogName, position: number): Promise<void> {
    const keys = this.#environment.read(() => [...this.#segments.getKeys({ start: [log, 0], end: [log, position] })]);
    if (keys.length > 0) await this.#environment.write(() => keys.map((key) => this.#segments.removeSync(key)));
  }

  /**
   * An empty batch for each segment ahead that holds no match. If none, how many batches lie before a segment's edge.
   */
  lookAhead(log: LogName, page: BatchPage, filter: LogFilter): { standIns: StoredBatch[]; limit: number } {
    const standIns: StoredBatch[] = [];
    const upTo = (batches: number): { standIns: StoredBatch[]; limit: number } => ({
      standIns,
      limit: Math.min(page.limit, batches),
    });
    const rising = page.order === "oldest";
    let from = rising ? page.after + 1 : (page.before ?? Infinity) - 1;
    for (const stored of this.#ahead(log, from, page)) {
      const [{ first, last, earliestAt, latestAt, dropped }, terms] = decodeFramed<Segment>(stored);
      if (!rising && from < first) continue;
      if (!rising && from > last) return upTo(from - last);
      const isWhole = rising ? from <= first : from === last;
      // Of a segment that begins too early, only some gaps count.
      const mustBeRead = latestAt >= filter.sinceMs && (earliestAt < filter.sinceMs || filter.mayMatch(terms, log));
      if (!isWhole || mustBeRead) return upTo(1 + (rising ? last - from : from - first));
      standIns.push({ ...NO_RECORDS, position: rising ? last : first, at: latestAt, dropped });
      from = rising ? last + 1 : first - 1;
    }
    return upTo(Infinity);
  }

  close(): Promise<void> {
    return this.#environment.close();
  }

  /** From the first segment that ends at or after a position. */
  #ahead(log: LogName, from: number, { order, limit }: BatchPage): Iterable<Buffer> {
    return this.#environment.read(() => {
      const rising = { start: [log, from], end: [log, Infinity] };
      const [nearest = rising.start] = this.#segments.getKeys({ ...rising, limit: 1 });
      const range = order === "oldest" ? rising : { start: nearest, end: [log, 0], reverse: true };
      return this.#segments.getRange({ ...range, limit: limit + 1 }).map(({ value }) => value);
    });
  }
}
