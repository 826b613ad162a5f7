import { existsSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { openOutbox } from "../mesh/outbox.ts";
import { messageOf } from "../proto/failure.ts";
import { SECOND } from "../proto/units.ts";
import type { Instance } from "./instance.ts";

/** The outboxes of a folder and of the workers' folders in it, apart from those of the folders that are in use. */
export function findOrphanedOutboxes(folder: string, inUse: readonly string[]): string[] {
  const workers = existsSync(folder) ? readdirSync(folder).filter((name) => /^worker-\d+$/.test(name)) : [];
  return [folder, ...workers.map((name) => join(folder, name))]
    .filter((each) => !inUse.includes(each))
    .map((each) => join(each, "outbox"))
    .filter(existsSync);
}

/** Ships what processes that no longer run have left. If the mesh is down, that goes on in the background. */
export async function shipOrphanedOutboxes({ lifecycle, mesh }: Instance, folders: readonly string[]): Promise<void> {
  const ship = async (folder: string): Promise<void> => {
    const outbox = await openOutbox({ folder, mesh, log: lifecycle.log });
    const close = (): Promise<void> => {
      clearInterval(watcher);
      return outbox.close();
    };
    const watcher = setInterval(() => outbox.stats().batches === 0 && close(), SECOND).unref();
    lifecycle.onStop(close);
    await outbox.flush();
  };
  await Promise.all(
    folders.map((folder) =>
      ship(folder).catch((error) => lifecycle.log.warn(`the records in ${folder} stay there: ${messageOf(error)}`)),
    ),
  );
}
