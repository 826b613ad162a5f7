import type { Signal } from "../platform/signal.ts";
import { MiB } from "../proto/units.ts";

/**
 * What the tiers share, served by LMDB in one machine (`embedded/`) or by JetStream across many (`nats/`).
 * A write resolves once it is on disk. Failures are `PcxError`s: `conflict` for a lost compare-and-set,
 * `too_large` past a limit below, `unavailable` when the store cannot be reached or written, and `outcome_unknown`
 * when NATS was lost in the middle of a write and did not come back in time to say whether it went in.
 */
export interface Mesh {
  /** Made with the store. Tells a replica or an outbox that it has met another store than last time. */
  storeId(): Promise<string>;
  /** Its id and its format, from one read. */
  label(): Promise<StoreLabel>;
  /** To this pcx's format, for good. From then on an older pcx reads nothing from the store, and is sent no request. */
  raiseFormat(): Promise<void>;
  readonly config: ConfigLog;
  readonly state: State;
  readonly logs: Logs;
  readonly blobs: Blobs;
  readonly requests: Requests;
  readonly broadcast: Broadcast;
  close(): Promise<void>;
}

export interface StoreLabel {
  readonly id: string;
  /** Older than this pcx's until it is raised. */
  readonly format: number;
}

export type Stop = () => void;

export const MAX_COMMIT_BYTES = 64 * MiB;
export const MAX_STATE_VALUE_BYTES = MiB / 2;
export const MAX_BATCH_BYTES = MiB / 2;
export const MAX_BLOB_BYTES = 256 * MiB;
export const MAX_REQUEST_BYTES = 64 * MiB;
export const MAX_BROADCAST_BYTES = MiB / 2;

/** One configuration document: JSON, and the ids of the sealed secrets that must travel with it. */
export interface ConfigEntry {
  readonly value: unknown;
  readonly secrets?: readonly string[];
}

export interface Change {
  readonly key: string;
  /** Null when the change creates the document. */
  readonly before: ConfigEntry | null;
  /** Null when the change removes it. */
  readonly after: ConfigEntry | null;
}

interface Draft {
  /** Milliseconds since 1970, as are all times here. */
  readonly at: number;
  readonly author: string;
  readonly reason: string;
  readonly changes: readonly Change[];
}

export interface Commit extends Draft {
  /** 1, 2, 3 and so on, with no gap. */
  readonly sequence: number;
}

export interface Snapshot {
  readonly sequence: number;
  readonly entries: readonly (readonly [key: string, entry: ConfigEntry])[];
}

/** The configuration, its audit log and its change feed are this one log. It is never trimmed. */
export interface ConfigLog {
  /** The last sequence, or 0. Never stale. */
  head(): Promise<number>;
  /** Appends only if `head` is still the last sequence. */
  append(draft: Draft, head: number): Promise<Commit>;
  /** Commits after a sequence, oldest first. May return fewer than `limit`; none means that there are none. */
  read(after: number, limit: number): Promise<Commit[]>;
  /** A hint that there may be more to read. Hints can be lost, so a follower also polls `head`. */
  onAppend(listener: () => void): Stop;
  saveSnapshot(snapshot: Snapshot): Promise<void>;
  loadSnapshot(): Promise<Snapshot | undefined>;
}

export const BUCKETS = ["secrets", "tokens", "memory", "usage", "installed", "runs", "conversations"] as const;
/** These are in no backup, or restoring one would bring back spent yeses, handled events and ended sessions. */
export const ALL_BUCKETS = [...BUCKETS, "confirmations", "events", "sessions"] as const;
export type Bucket = (typeof ALL_BUCKETS)[number];

export interface Versioned {
  readonly key: string;
  readonly value: Uint8Array;
  /** Above 0, and higher after each write, also across a delete. */
  readonly revision: number;
}

export interface KeyPage {
  /** Whole leading parts of the key: `a/b/` matches `a/b/c`. */
  readonly prefix?: string;
  readonly after?: string;
  readonly limit: number;
  /** The page also ends once its values are about this large. */
  readonly maxBytes?: number;
}

/** The latest value by key. A key is any text of up to 1,024 bytes, in parts joined by `/`. */
export interface State {
  get(bucket: Bucket, key: string): Promise<Versioned | undefined>;
  /** With `ifRevision`, writes only over that revision; 0 means that the key must not exist. */
  put(bucket: Bucket, key: string, value: Uint8Array, ifRevision?: number): Promise<number>;
  delete(bucket: Bucket, key: string, ifRevision?: number): Promise<void>;
  /** Deletes every key under a prefix, which is whole leading parts. */
  clear(bucket: Bucket, prefix: string): Promise<void>;
  /** In the byte order of the keys. */
  list(bucket: Bucket, page: KeyPage): Promise<Versioned[]>;
}

export const LOG_NAMES = ["traffic", "refusals", "calls", "modules", "usage"] as const;
export type LogName = (typeof LOG_NAMES)[number];

export interface Batch {
  /** The outbox that wrote it. */
  readonly source: string;
  /** Rises within one source and log. */
  readonly sequence: number;
  /** When its last record was written. */
  readonly at: number;
  readonly count: number;
  /** Records that the source lost just before this batch. */
  readonly dropped: number;
  /** The records, as blocks.ts writes them. */
  readonly blocks: Uint8Array;
}

export interface StoredBatch extends Batch {
  /** Rises by one within one log. */
  readonly position: number;
}

export type BatchPage =
  | { readonly order: "oldest"; readonly after: number; readonly limit: number }
  | { readonly order: "newest"; readonly before?: number; readonly limit: number };

/** The positions that a log holds. While it is empty, `first` is that of the next batch, and `last` the one before. */
export interface LogSpan {
  readonly first: number;
  readonly last: number;
}

export interface Retention {
  readonly maxAgeMs: number;
  readonly maxBytes: number;
}

export interface Logs {
  /**
   * A batch at or below its source's last stored sequence is ignored, however late it comes.
   * A source sends one batch at a time, and repeats it until it succeeds.
   */
  append(log: LogName, batch: Batch): Promise<void>;
  /** May return fewer than `limit`; none means that there are none. */
  read(log: LogName, page: BatchPage): Promise<StoredBatch[]>;
  span(log: LogName): Promise<LogSpan>;
  /** From now on, the oldest batches go once the log is past either bound. */
  retain(log: LogName, retention: Retention): Promise<void>;
}

/** Bytes by their SHA-256 in hex, which is checked on the way out. */
export interface Blobs {
  put(bytes: Uint8Array): Promise<string>;
  get(hash: string): Promise<Uint8Array | undefined>;
  delete(hash: string): Promise<void>;
  list(): Promise<string[]>;
}

/** Any one gateway or host that serves it, or one named process. */
export interface ProcessAddress {
  readonly tier: "gateway" | "host" | "node";
  readonly name?: string;
}

export interface SendOptions {
  readonly timeoutMs: number;
  readonly signal?: Signal;
  /** Answers what the handler asks back while this request is open. */
  readonly onCallback?: (body: Uint8Array, signal: Signal) => Promise<Uint8Array>;
}

export interface Incoming {
  readonly body: Uint8Array;
  /** By this machine's clock. */
  readonly deadline: number;
  /** Aborts when the sender cancels or dies, or the deadline passes. */
  readonly signal: Signal;
  /** Asks the sender, on this request's own channel. Fails once the request has ended. */
  callback(body: Uint8Array, signal?: Signal): Promise<Uint8Array>;
}

export interface Requests {
  /**
   * Sent at most once. Fails as `unavailable` only if no handler can have seen it, and as `outcome_unknown` if the
   * handler's process was lost; else as `timeout`, `cancelled`, or with the `PcxError` that the handler threw.
   */
  send(to: ProcessAddress, body: Uint8Array, options: SendOptions): Promise<Uint8Array>;
  /** Stopping lets open requests finish. If it gives a promise, those on their way have arrived once that resolves. */
  serve(at: ProcessAddress, handler: (request: Incoming) => Promise<Uint8Array>): Promise<() => unknown>;
}

export type Topic =
  | "presence"
  | "roll-call"
  | "shares"
  | "activity"
  | "token-use"
  | "cancel"
  | "ca-needed"
  | "keys-needed"
  | "confirmed"
  | "limits"
  | `limits-${string}`;

/** Best effort and not stored. Listeners hear their own process too, so silence means being cut off. */
export interface Broadcast {
  publish(topic: Topic, body: Uint8Array): void;
  /**
   * `sender` is the publishing process's name, and `role` the identity that NATS knows it by; embedded, there is none.
   * A node can publish only as a node, and under its own name.
   */
  subscribe(topic: Topic, listener: (body: Uint8Array, sender: string, role?: string) => void): Stop;
  /** Publishes `{}`, and is true if the server says at once that no process subscribes. Only NATS can tell. */
  isUnheard?(topic: Topic): Promise<boolean>;
}
