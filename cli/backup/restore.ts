import { openAsBlob } from "node:fs";
import { pino } from "pino";
import { type Client, createClient } from "../../client/index.ts";
import { ConfigFile } from "../../config-file/config-file.ts";
import { restoreAndHold } from "../../host/workflows/restore/restore.ts";
import { type Backup, checkBackup } from "../../mesh/backup/restore.ts";
import { openEmbeddedMesh } from "../../mesh/embedded/open.ts";
import { lockFolder } from "../../mesh/folder-lock.ts";
import { LOG_NAMES } from "../../mesh/mesh.ts";
import type { RestoreSummary } from "../../proto/api/admin.ts";
import type { Settings } from "../../proto/config/settings.ts";
import { hasCode } from "../../proto/failure.ts";
import { openNats } from "../../server/nats.ts";
import { type ServeOptions, settingsOf } from "../../server/options.ts";
import { upStoreOf } from "../../server/stores.ts";
import { hostAccess } from "../connect.ts";

const NAME = "restore";
export const SILENT = pino({ enabled: false });

/** Into `--nats`; or else through a running host; or else into the file's NATS; or else into the data folder. */
export async function restoreFile(
  path: string,
  options: ServeOptions,
): Promise<{ into: string; summary: RestoreSummary }> {
  const backup = await checkBackup(path);
  const host = options.nats ? undefined : await runningHost(options);
  if (host) return { into: host.url, summary: await host.client.restore(await openAsBlob(path)) };
  const { nats } = settingsOf(options, ConfigFile.find(options.config));
  if (nats.servers?.length) return { into: "NATS", summary: await intoNats(backup, nats) };
  return { into: options.data, summary: await intoFolder(backup, options.data) };
}

async function runningHost(options: ServeOptions): Promise<{ url: string; client: Client } | undefined> {
  try {
    const access = await hostAccess(options);
    const client = createClient(access);
    await client.whoami();
    return { url: access.url, client };
  } catch (error) {
    // A pcx that was killed leaves its address behind. A host that was asked for by name must answer.
    if (hasCode(error, "unavailable") && !process.env.PCX_URL) return undefined;
    throw error;
  }
}

async function intoNats(backup: Backup, nats: Settings["nats"]): Promise<RestoreSummary> {
  const mesh = await openNats(nats, "host", NAME, SILENT);
  try {
    await mesh.reached();
    return await restoreAndHold(mesh, backup);
  } finally {
    await mesh.close();
  }
}

async function intoFolder(backup: Backup, data: string): Promise<RestoreSummary> {
  const unlock = await lockFolder(data);
  const mesh = await openEmbeddedMesh({ folder: upStoreOf(data), name: NAME });
  try {
    // `pcx up` sets the real bounds as it starts. Until then the default ones would trim what was kept for longer.
    const unbounded = { maxAgeMs: Infinity, maxBytes: Infinity };
    if ((await mesh.config.head()) === 0) for (const log of LOG_NAMES) await mesh.logs.retain(log, unbounded);
    return await restoreAndHold(mesh, backup);
  } finally {
    await mesh.close();
    unlock();
  }
}
