import type { Logger } from "pino";
import { termsIn } from "../../../mesh/blocks.ts";
import { openEnvironment } from "../../../mesh/environment.ts";
import {
  LOG_NAMES,
  type LogName,
  type LogSpan,
  type Logs,
  type Mesh,
  type Stop,
  type StoredBatch,
} from "../../../mesh/mesh.ts";
import { coalesce, logFailures, repeatEvery } from "../../../mesh/pacing.ts";
import { Terms } from "../../../mesh/terms.ts";
import { SECOND } from "../../../proto/units.ts";
import type { LogFilter } from "./filter.ts";
import { type Segment, Segments } from "./segments.ts";

const ROUND_MS = 5 * SECOND;
/** A segment ends at whichever limit comes first. That bounds what a search reads to find one record. */
const SEGMENT_BATCHES = 256;
const SEGMENT_TERMS = 16_000;
const BATCHES_A_READ = 32;

interface OpenSegment extends Segment {
  readonly terms: Terms;
  batches: number;
}

/** This host's summary of the logs, by which a search leaps over what cannot match. It can always be made again. */
export class LogIndex {
  /** Takes in what the logs hold now. */
  readonly catchUp = coalesce(() => this.#indexAll());
  readonly #mesh: Mesh;
  readonly #folder: string;
  readonly #gathering = new Map<LogName, OpenSegment>();
  readonly #stop: Stop;
  #opened: Promise<Segments> | undefined;

  constructor(mesh: Mesh, folder: string, log: Logger) {
    this.#mesh = mesh;
    this.#folder = folder;
    const words = { failing: "cannot index the logs, so searches may be slow", recovered: "logs are indexed again" };
    this.#stop = repeatEvery(this.catchUp, ROUND_MS, logFailures(log, words));
  }

  /** The logs, with one empty batch in place of each segment that holds no match. */
  async narrowedTo(filter: LogFilter): Promise<Pick<Logs, "read">> {
    const { logs } = this.#mesh;
    // A full disk is when the logs are wanted most.
    const segments = await this.#segments().catch(() => undefined);
    if (!segments || segments.storeId !== (await this.#mesh.storeId())) return logs;
    return {
      async read(log, page) {
        const { standIns, limit } = segments.lookAhead(log, page, filter);
        return standIns.length > 0 ? standIns : logs.read(log, { ...page, limit });
      },
    };
  }

  span(log: LogName): Promise<LogSpan> {
    return this.#mesh.logs.span(log);
  }

  async close(): Promise<void> {
    this.#stop();
    await this.#opened?.then((segments) => segments.close());
  }

  #segments(): Promise<Segments> {
    this.#opened ??= openEnvironment(this.#folder).then(
      (environment) => new Segments(environment),
      (error: unknown) => {
        this.#opened = undefined;
        throw error;
      },
    );
    return this.#opened;
  }

  async #indexAll(): Promise<void> {
    const segments = await this.#segments();
    const storeId = await this.#mesh.storeId();
    // A restored log has new positions.
    if (segments.storeId !== storeId) {
      this.#gathering.clear();
      await segments.startAfresh(storeId);
    }
    for (const log of LOG_NAMES) await this.#index(segments, log);
  }

  async #index(segments: Segments, log: LogName): Promise<void> {
    const { logs } = this.#mesh;
    let after = this.#gathering.get(log)?.last ?? segments.lastPosition(log);
    const [newest] = await logs.read(log, { order: "newest", limit: 1 });
    if (newest?.position === after) return;
    // All has expired, or the store was put back to an earlier time.
    if (!newest || newest.position < after) {
      this.#gathering.delete(log);
      return segments.forgetBefore(log, Infinity);
    }
    while (after < newest.position) {
      const batches = await logs.read(log, { order: "oldest", after, limit: BATCHES_A_READ });
      for (const batch of batches) await this.#add(segments, log, batch);
      after = batches.at(-1)?.position ?? Infinity;
    }
    const [oldest] = await logs.read(log, { order: "oldest", after: 0, limit: 1 });
    await segments.forgetBefore(log, oldest?.position ?? 0);
  }

  async #add(segments: Segments, log: LogName, { position, at, dropped, blocks }: StoredBatch): Promise<void> {
    const empty = { first: position, last: position, earliestAt: at, latestAt: at, dropped: 0, batches: 0 };
    const gathering = this.#gathering.get(log) ?? { ...empty, terms: new Terms() };
    this.#gathering.set(log, gathering);
    gathering.last = position;
    gathering.earliestAt = Math.min(gathering.earliestAt, at);
    gathering.latestAt = Math.max(gathering.latestAt, at);
    gathering.dropped += dropped;
    gathering.terms.addBytes(termsIn(blocks));
    if (++gathering.batches < SEGMENT_BATCHES && gathering.terms.size < SEGMENT_TERMS) return;
    // Should the write fail, the next round gathers the segment again.
    this.#gathering.delete(log);
    const { terms, batches: _, ...segment } = gathering;
    await segments.add(log, segment, terms.toBytes());
  }
}
