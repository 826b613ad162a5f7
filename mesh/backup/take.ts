import { PcxError } from "../../proto/failure.ts";
import { MiB } from "../../proto/units.ts";
import { encodeJson } from "../format.ts";
import { BUCKETS, type Bucket, LOG_NAMES, type LogName, type Mesh, type Snapshot } from "../mesh.ts";
import type { Replica } from "../replica.ts";
import { everyValue } from "../state-pages.ts";
import { encodeBackup, type Item } from "./format.ts";

/** Large, because on NATS each page fetches the names of all keys. */
const STATE_PAGE = { limit: 100_000, maxBytes: 64 * MiB };
const COMMITS_A_PAGE = 200;
const BATCHES_A_PAGE = 200;

/** The bytes of a backup of a store that is in use. The configuration and its secrets are those of one commit. */
export async function takeBackup(mesh: Mesh, replica: Replica, withLogs: boolean): Promise<AsyncIterable<Buffer>> {
  const items = await itemsOf(mesh, replica, { buckets: BUCKETS, withLogs, at: Date.now() });
  return encodeBackup(items());
}

interface Contents {
  readonly buckets: readonly Bucket[];
  readonly withLogs: boolean;
  readonly at: number;
}

/** Each call of the result reads the store's state anew. */
export async function itemsOf(
  mesh: Mesh,
  replica: Replica,
  { buckets, withLogs, at }: Contents,
): Promise<() => AsyncIterable<Item>> {
  await replica.catchUp();
  const snapshot: Snapshot = { sequence: replica.sequence, entries: [...replica.entries("")] };
  // From the replica, and in this same turn: the store deletes a secret as soon as a later commit replaces it.
  const secrets = snapshot.entries
    .flatMap(([, entry]) => entry.secrets ?? [])
    .flatMap((key): Item[] => {
      const sealed = replica.secret(key);
      return sealed ? [[{ kind: "state", bucket: "secrets", key }, sealed]] : [];
    });

  async function* items(): AsyncGenerator<Item> {
    yield [{ kind: "snapshot", at }, encodeJson(snapshot)];
    yield* blobsOf(mesh);
    for (const bucket of buckets) yield* bucket === "secrets" ? secrets : stateOf(mesh, bucket);
    for (const log of withLogs ? LOG_NAMES : []) yield* batchesOf(mesh, log);
    yield* commitsOf(mesh, snapshot.sequence);
  }
  return items;
}

async function* blobsOf({ blobs }: Mesh): AsyncGenerator<Item> {
  for (const hash of await blobs.list()) {
    const bytes = await blobs.get(hash);
    if (bytes) yield [{ kind: "blob" }, bytes];
  }
}

async function* stateOf({ state }: Mesh, bucket: Bucket): AsyncGenerator<Item> {
  for await (const { key, value } of everyValue(state, bucket, STATE_PAGE))
    yield [{ kind: "state", bucket, key }, value];
}

async function* batchesOf({ logs }: Mesh, log: LogName): AsyncGenerator<Item> {
  // Up to where it ends now, or a busy fleet's log would never end.
  const [last] = await logs.read(log, { order: "newest", limit: 1 });
  for (let after = 0; last && after < last.position; ) {
    const page = await logs.read(log, { order: "oldest", after, limit: BATCHES_A_PAGE });
    for (const { position, at, count, dropped, blocks } of page) {
      yield [{ kind: "batch", log, sequence: position, at, count, dropped }, blocks];
    }
    after = page.at(-1)?.position ?? last.position;
  }
}

async function* commitsOf({ config }: Mesh, last: number): AsyncGenerator<Item> {
  for (let after = 0; after < last; ) {
    const page = await config.read(after, Math.min(COMMITS_A_PAGE, last - after));
    if (page.length === 0) throw new PcxError("unavailable", "the store was replaced during the backup; take it again");
    for (const commit of page) yield [{ kind: "commit" }, encodeJson(commit)];
    after += page.length;
  }
}
