import { randomBytes } from "node:crypto";
import { open, rename, rm, writeFile } from "node:fs/promises";
import { checkBackup } from "../../mesh/backup/restore.ts";
import type { BackupSummary } from "../../proto/api/admin.ts";
import { messageOf, PcxError } from "../../proto/failure.ts";

/** An earlier file of that name is replaced only by a backup that has been read back whole. */
export async function saveBackup(bytes: ReadableStream<Uint8Array>, path: string): Promise<BackupSummary> {
  const draft = `${path}.${randomBytes(4).toString("hex")}.part`;
  try {
    const file = await open(draft, "wx", 0o600);
    await writeFile(file, bytes)
      .then(() => file.sync())
      .finally(() => file.close());
    const { summary } = await checkBackup(draft, "what the host sent");
    await rename(draft, path);
    return summary;
  } catch (error) {
    if (!bytes.locked) await bytes.cancel().catch(() => {});
    await rm(draft, { force: true });
    const advice = (error as NodeJS.ErrnoException).syscall ? "check its folder and disk" : "the host's log says why";
    throw new PcxError("unavailable", `${path} was not written (${messageOf(error)}); ${advice}`, { cause: error });
  }
}
