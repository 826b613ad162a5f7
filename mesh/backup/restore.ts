import { isDeepStrictEqual } from "node:util";
import type { BackupSummary } from "../../proto/api/admin.ts";
import { documentKey } from "../../proto/config/documents.ts";
import { PcxError } from "../../proto/failure.ts";
import { decodeJson } from "../format.ts";
import { BUCKETS, type Commit, type Mesh, type Snapshot } from "../mesh.ts";
import { hashOf } from "../rules.ts";
import { decodeBackup, type Item } from "./format.ts";

const STATE_WRITES_AT_ONCE = 64;

/** A backup that has been read to its end and found whole. */
export interface Backup {
  readonly summary: BackupSummary;
  readonly snapshot: Snapshot;
  items(): AsyncIterable<Item>;
}

/** `name` is what errors call the file. */
export function checkBackup(path: string, name = path): Promise<Backup> {
  return readBackup(() => decodeBackup(path, name), name);
}

export async function readBackup(items: Backup["items"], name: string): Promise<Backup> {
  const counts = { commits: 0, secrets: 0, values: 0, blobs: 0, records: 0 };
  let first: { at: number; json: Uint8Array } | undefined;
  for await (const [label, body] of items()) {
    if (label.kind === "snapshot") first = { at: label.at, json: body };
    else if (label.kind === "commit") counts.commits++;
    else if (label.kind === "blob") counts.blobs++;
    else if (label.kind === "batch") counts.records += label.count;
    else counts[label.bucket === "secrets" ? "secrets" : "values"]++;
  }
  if (!first) throw new PcxError("invalid", `${name} holds no configuration; give a file made by \`pcx backup\``);
  const snapshot = decodeJson<Snapshot>(first.json);
  const key = snapshot.entries.find(([key]) => key === documentKey("secrets-key"))?.[1].value as { id: string };
  return {
    summary: { takenAt: new Date(first.at).toISOString(), keyId: key?.id, ...counts },
    snapshot,
    items,
  };
}

/**
 * Fills an empty store, or finishes what an earlier restore of the same backup began. The snapshot goes first and the
 * commits last: until the log reaches the snapshot no replica follows it, so no past state comes into force.
 */
export async function restoreBackup(mesh: Mesh, backup: Backup): Promise<void> {
  await requireRestorable(mesh, backup);
  // Whatever the backup's format: an older host would ignore the holds that a restore adds.
  await mesh.raiseFormat();
  const head = await mesh.config.head();
  if (backup.snapshot.sequence > 0) await mesh.config.saveSnapshot(backup.snapshot);

  // Under a name of their own, since the outboxes that wrote them may have shipped later batches here already.
  const source = `restored-${hashOf(backup.summary.takenAt).slice(0, 16)}`;
  const values: Parameters<Mesh["state"]["put"]>[] = [];
  const writeValues = (): Promise<unknown> => Promise.all(values.splice(0).map((value) => mesh.state.put(...value)));
  for await (const [label, body] of backup.items()) {
    if (label.kind !== "state" || values.length >= STATE_WRITES_AT_ONCE) await writeValues();
    if (label.kind === "state") values.push([label.bucket, label.key, body]);
    else if (label.kind === "blob") await mesh.blobs.put(body);
    else if (label.kind === "batch") await mesh.logs.append(label.log, { ...label, source, blocks: body });
    else if (label.kind === "commit") {
      const commit = decodeJson<Commit>(body);
      if (commit.sequence > head) await mesh.config.append(commit, commit.sequence - 1);
    }
  }
  await writeValues();
}

export async function requireRestorable(mesh: Mesh, { snapshot }: Backup): Promise<void> {
  const head = await mesh.config.head();
  if ((await isEmpty(mesh, head)) || (await isPartlyRestored(mesh, head, snapshot))) return;
  throw new PcxError(
    "conflict",
    "the store is not empty, and was left as it is; restore into a new data folder or into empty NATS streams",
  );
}

async function isEmpty({ config, state }: Mesh, head: number): Promise<boolean> {
  if (head > 0 || (await config.loadSnapshot())) return false;
  // A secret that no commit names is never used.
  const pages = BUCKETS.filter((bucket) => bucket !== "secrets").map((bucket) => state.list(bucket, { limit: 1 }));
  return (await Promise.all(pages)).flat().length === 0;
}

async function isPartlyRestored({ config }: Mesh, head: number, snapshot: Snapshot): Promise<boolean> {
  return head < snapshot.sequence && isDeepStrictEqual(await config.loadSnapshot(), snapshot);
}
