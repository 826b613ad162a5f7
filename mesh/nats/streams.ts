import { randomUUID } from "node:crypto";
import type { StreamConfig, StreamInfo } from "nats";
import { PcxError } from "../../proto/failure.ts";
import { DAY, MINUTE, MiB, SECOND } from "../../proto/units.ts";
import { checkFormat, FORMAT_VERSION } from "../format.ts";
import { ALL_BUCKETS, LOG_NAMES, type Retention, type StoreLabel } from "../mesh.ts";
import { DEFAULT_RETENTION } from "../rules.ts";
import { type JetStream, NO_STREAM, STREAM_EXISTS } from "./jetstream.ts";
import { BLOBS, CONFIG, logStream, MARKS, PARTS, type Stream, stateStream } from "./subjects.ts";

const NANOSECONDS_PER_MS = 1_000_000;
/** Longer than any write is repeated for. */
const DUPLICATE_WINDOW_MS = MINUTE;
/** Ages are 64 bits of nanoseconds. */
const LONGEST_AGE_MS = 36_500 * DAY;
/** NATS frees its disk in files of up to this size, so the oldest of them holds messages that it no longer counts. */
const BLOCK_BYTES = 8 * MiB;

type Settings = Partial<StreamConfig>;

export function retentionSettings({ maxAgeMs, maxBytes }: Retention): Settings {
  const ageMs = Math.round(Math.min(Math.max(maxAgeMs, SECOND), LONGEST_AGE_MS));
  const countedBytes = Math.max(maxBytes - BLOCK_BYTES, Math.min(maxBytes, BLOCK_BYTES));
  return {
    max_age: ageMs * NANOSECONDS_PER_MS,
    // A stream must be able to hold one batch.
    max_bytes: Number.isFinite(maxBytes) ? Math.round(Math.max(countedBytes, MiB)) : -1,
    duplicate_window: Math.min(ageMs, DUPLICATE_WINDOW_MS) * NANOSECONDS_PER_MS,
  };
}

/** The store's label is kept as the configuration stream's description. */
function describeStore(id: string): string {
  return `pcx format ${FORMAT_VERSION}, store ${id}`;
}

/** Fails on a format that is newer than this pcx's. */
export async function identifyStore(jetStream: JetStream): Promise<StoreLabel> {
  const label = await findStore(jetStream);
  if (label) return label;
  throw new PcxError("unavailable", "NATS holds no pcx streams yet; start pcx host, which makes them");
}

export async function findStore(jetStream: JetStream): Promise<StoreLabel | undefined> {
  const { config } = await jetStream.call<StreamInfo>("INFO", CONFIG, {}, NO_STREAM);
  if (!config) return undefined;
  const [, format, id] = /^pcx format (\d+), store (\S+)/.exec(config.description ?? "") ?? [];
  if (!id) throw new PcxError("invalid", `pcx did not make the NATS stream ${CONFIG.name}; give pcx its own account`);
  checkFormat(Number(format), "the NATS store");
  return { id, format: Number(format) };
}

export async function raiseFormat(jetStream: JetStream): Promise<void> {
  const { id, format } = await identifyStore(jetStream);
  if (format === FORMAT_VERSION) return;
  const { config } = await jetStream.info(CONFIG);
  await jetStream.call("UPDATE", CONFIG, { ...config, description: describeStore(id) });
}

/** Makes those that are missing. Any number of hosts may do so at once. */
export async function makeStreams(jetStream: JetStream, clustered: boolean): Promise<void> {
  // A store in a newer format is refused before anything is added to it.
  await findStore(jetStream);

  async function make(stream: Stream, settings: Settings = {}): Promise<void> {
    if ((await jetStream.call<StreamInfo>("INFO", stream, {}, NO_STREAM)).config) return;
    const config = {
      name: stream.name,
      subjects: [`${stream.prefix}.>`],
      storage: "file",
      num_replicas: clustered ? 3 : 1,
      allow_direct: false,
      deny_delete: true,
      duplicate_window: DUPLICATE_WINDOW_MS * NANOSECONDS_PER_MS,
      ...settings,
    };
    await jetStream.call("CREATE", stream, config, STREAM_EXISTS);
  }

  await Promise.all([
    make(PARTS),
    make(BLOBS),
    make(MARKS, { max_msgs_per_subject: 1 }),
    ...ALL_BUCKETS.map((bucket) => make(stateStream(bucket), { max_msgs_per_subject: 1 })),
    ...LOG_NAMES.map((log) => make(logStream(log), retentionSettings(DEFAULT_RETENTION))),
  ]);
  // Last, since it tells the other processes that the store is whole.
  await make(CONFIG, { description: describeStore(randomUUID()), deny_purge: true });
}
