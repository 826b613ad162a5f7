import type { Stats } from "node:fs";
import { chmod, lstat, opendir, readdir, rm } from "node:fs/promises";
import { join } from "node:path";
import { KiB } from "../../proto/units.ts";

/** What even an empty file counts as, so that a bound on bytes is also one on files. */
const LEAST_FILE_BYTES = 4 * KiB;

export function spaceOf({ blocks }: Stats): number {
  return Math.max(blocks * 512, LEAST_FILE_BYTES);
}

/** The space taken below a folder. Stops counting past `bound`; a folder that hides its contents is past any. */
export async function spaceBelow(folder: string, bound: number): Promise<number> {
  let total = 0;
  try {
    for await (const { name } of await opendir(folder)) {
      const stats = await lstat(join(folder, name)).catch(unlessGone);
      if (!stats) continue;
      total += spaceOf(stats);
      if (stats.isDirectory()) total += await spaceBelow(join(folder, name), bound - total);
      if (total > bound) break;
    }
  } catch (error) {
    if (["EACCES", "ENAMETOOLONG"].includes((error as NodeJS.ErrnoException).code ?? "")) return bound + 1;
  }
  return total;
}

function unlessGone(error: NodeJS.ErrnoException): undefined {
  if (error.code !== "ENOENT") throw error;
}

/** Also removes folders that were made without the right to enter them. Nothing may be running in it. */
export async function removeTree(folder: string): Promise<void> {
  const remove = (): Promise<void> => rm(folder, { recursive: true, force: true });
  await remove().catch(() => unlock(folder).then(remove));
}

async function unlock(folder: string): Promise<void> {
  await chmod(folder, 0o700);
  for (const entry of await readdir(folder, { withFileTypes: true })) {
    if (entry.isDirectory()) await unlock(join(folder, entry.name));
  }
}
