/** `pcx move`: the store of `pcx up` goes to a mesh, and is retired so that the two never act on the same runs. */
import { join } from "node:path";
import { ConfigFile } from "../../config-file/config-file.ts";
import { restoreAndHold } from "../../host/workflows/restore/restore.ts";
import { readBackup, requireRestorable, restoreBackup } from "../../mesh/backup/restore.ts";
import { itemsOf } from "../../mesh/backup/take.ts";
import { type EmbeddedMesh, openEmbeddedMesh } from "../../mesh/embedded/open.ts";
import { lockFolder } from "../../mesh/folder-lock.ts";
import { ALL_BUCKETS, BUCKETS, type Mesh } from "../../mesh/mesh.ts";
import { openOutbox } from "../../mesh/outbox.ts";
import { openReplica } from "../../mesh/replica.ts";
import type { RestoreSummary } from "../../proto/api/admin.ts";
import { hasCode, PcxError } from "../../proto/failure.ts";
import { openNats } from "../../server/nats.ts";
import { instanceIdOf, type ServeOptions, settingsOf } from "../../server/options.ts";
import { findOrphanedOutboxes } from "../../server/orphaned-outboxes.ts";
import { hasUpStore, upStoreOf } from "../../server/stores.ts";
import { startLocalNats } from "../local-mesh/local-nats.ts";
import { SILENT } from "./restore.ts";

const NAME = "move";

export interface MoveOptions extends ServeOptions {
  /** Into the store of `pcx mesh`, in the same data folder. */
  readonly local?: boolean;
  readonly natsServer: string;
}

export async function moveData(options: MoveOptions): Promise<RestoreSummary> {
  const { data, local, natsServer } = options;
  const { nats } = settingsOf(options, ConfigFile.find(options.config));
  if (!local && !nats.servers?.length)
    throw new PcxError("invalid", "no mesh is named; give --nats URL, or --local for the one that `pcx mesh` runs");
  if (!hasUpStore(data))
    throw new PcxError("not_found", `${data} has no data of \`pcx up\`; name its folder with --data`);

  const stops: (() => unknown)[] = [await lockFolder(data)];
  try {
    const source = await openEmbeddedMesh({ folder: upStoreOf(data), name: NAME, evenIfRetired: true });
    stops.push(source.close);
    const server = local
      ? await startLocalNats(natsServer, data, { log: SILENT, onStop: (stop) => stops.push(stop) })
      : undefined;
    const target = await openNats(server ? { servers: [server.urlWithToken] } : nats, "host", NAME, SILENT);
    stops.push(target.close);
    await target.reached();
    return await move(source, target, instanceIdOf(options, "up").folder);
  } finally {
    for (const stop of stops.reverse()) await stop();
  }
}

async function move(source: EmbeddedMesh, target: Mesh, upFolder: string): Promise<RestoreSummary> {
  for (const folder of findOrphanedOutboxes(upFolder, [])) {
    const outbox = await openOutbox({ folder, mesh: source, log: SILENT });
    await outbox.flush().finally(() => outbox.close());
  }
  const into = await target.storeId();
  const retirement = source.retirement ?? { into, at: Date.now() };
  // The mesh that it first went to may have acted on it since, so any other gets only what a backup has.
  const isFirstTarget = retirement.into === into;
  const buckets = isFirstTarget ? ALL_BUCKETS : BUCKETS;
  const replica = await openReplica({ folder: join(upFolder, "replica"), mesh: source, log: SILENT });
  // Dated by the retirement, so that a move which is run again writes the very same.
  const items = await itemsOf(source, replica, { buckets, withLogs: true, at: retirement.at }).finally(() =>
    replica.close(),
  );
  const backup = await readBackup(items, "the store");
  await requireRestorable(target, backup).catch((error: unknown) => {
    if (!hasCode(error, "conflict")) throw error;
    throw new PcxError(
      "conflict",
      source.retirement?.into === into
        ? "the data has already moved to this mesh; start its hosts and gateways"
        : "the mesh's store is not empty, so nothing was moved; move into empty NATS streams, before a host applies its pcx.yaml",
    );
  });
  if (!isFirstTarget) return restoreAndHold(target, backup);
  // Before the copy, so that at no moment can both stores run.
  await source.retire(retirement);
  await restoreBackup(target, backup);
  return { ...backup.summary, heldRuns: 0, heldSchedules: 0 };
}
