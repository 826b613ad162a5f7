import { createWriteStream } from "node:fs";
import { rm } from "node:fs/promises";
import { join } from "node:path";
import { Readable } from "node:stream";
import { pipeline } from "node:stream/promises";
import { z } from "zod";
import { checkBackup } from "../../../mesh/backup/restore.ts";
import { takeBackup } from "../../../mesh/backup/take.ts";
import type { Mesh } from "../../../mesh/mesh.ts";
import type { Fleet } from "../../../mesh/presence.ts";
import { lazy } from "../../../platform/descriptors.ts";
import * as api from "../../../proto/api/admin.ts";
import { PcxError } from "../../../proto/failure.ts";
import { GiB } from "../../../proto/units.ts";
import { keyHeldByAll, resealSecrets } from "../../core/store/key-rotation.ts";
import type { Store } from "../../core/store/store.ts";
import { sweepTokens } from "../../core/store/tokens.ts";
import { Bytes, type Route, route } from "../route.ts";

const loadRestore = lazy(() => import("../../workflows/restore/restore.ts"));

export const MAX_UPLOAD_BYTES = 16 * GiB;

/** Backing up, restoring, and rotating the key. An upload waits in `folder` until it is known to be whole. */
export function maintenanceRoutes(store: Store, mesh: Mesh, fleet: Fleet, folder: string): Route[] {
  const { replica, keyring } = store;
  const upload = join(folder, "upload");
  let restoring = false;

  async function restore(body: Readable): Promise<api.RestoreSummary> {
    await pipeline(body, withinLimit, createWriteStream(upload, { mode: 0o600 }));
    const backup = await checkBackup(upload, "the backup");
    if (backup.summary.keyId) keyring.require(backup.summary.keyId);
    const { restoreAndHold } = await loadRestore();
    const summary = await restoreAndHold(mesh, backup);
    await replica.catchUp();
    return summary;
  }

  return [
    route({
      id: "backup",
      method: "GET",
      path: "/backup",
      summary: "Take a backup of the running fleet. Its secrets stay sealed",
      needs: "operator",
      query: z.strictObject({ logs: api.Flag.describe("With the traffic, refusal, call and module logs.") }),
      reply: Bytes,
      answer: async ({ query: { logs = false } }) =>
        Readable.from(await takeBackup(mesh, replica, logs), { objectMode: false }),
    }),
    route({
      id: "restore",
      method: "POST",
      path: "/restore",
      summary:
        "Restore a backup into an empty store, or finish doing so. Its open runs and schedules wait for a person",
      needs: "operator",
      body: Bytes,
      reply: api.RestoreSummary,
      async answer({ body }) {
        if (restoring) throw new PcxError("conflict", "this host is restoring a backup already; wait for it to end");
        restoring = true;
        return restore(body).finally(() => rm(upload, { force: true }).finally(() => (restoring = false)));
      },
    }),
    route({
      id: "rotateKey",
      method: "POST",
      path: "/key/rotate",
      summary: "Seal every secret again with the last key in the key file, once the whole fleet holds it",
      needs: "operator",
      reply: api.Rotation,
      async answer({ change }) {
        const keyId = await keyHeldByAll(keyring, fleet);
        // Also after a refusal, so that asking again finishes a rotation that was cut short.
        const secrets = await change(`rotate to key ${keyId}`, (transaction) =>
          resealSecrets(transaction, keyId),
        ).finally(() => sweepTokens(mesh.state, store));
        const unconfirmed = fleet.all().filter(({ report }) => report.keys && !report.keys.includes(keyId));
        return { keyId, secrets, silent: unconfirmed.map(({ name }) => name) };
      },
    }),
  ];
}

async function* withinLimit(chunks: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
  let bytes = 0;
  for await (const chunk of chunks) {
    bytes += chunk.length;
    if (bytes > MAX_UPLOAD_BYTES)
      throw new PcxError("too_large", `a host takes a backup of up to ${MAX_UPLOAD_BYTES / GiB} GB; use --nats`);
    yield chunk;
  }
}
