/** A data folder may hold the store of `pcx up` and that of `pcx mesh`. Neither reads the other's. */
import { existsSync } from "node:fs";
import { join, resolve } from "node:path";
import type { Logger } from "pino";
import { openEmbeddedMesh } from "../mesh/embedded/open.ts";
import { PcxError } from "../proto/failure.ts";

export function upStoreOf(data: string): string {
  return join(data, "store");
}

export function localNatsStoreOf(data: string): string {
  return resolve(data, "nats");
}

export function hasUpStore(data: string): boolean {
  return existsSync(join(upStoreOf(data), "data.mdb"));
}

/** Keeps a new mesh from starting empty beside the data of `pcx up`. One that has data of its own only gets a warning. */
export async function checkUpDataMoved(
  data: string,
  meshIsNew: boolean,
  moveFlags: string,
  log: Logger,
): Promise<void> {
  if (!hasUpStore(data)) return;
  const store = await openEmbeddedMesh({ folder: upStoreOf(data), name: "check", evenIfRetired: true });
  const commits = await store.config.head().finally(() => store.close());
  if (store.retirement || commits === 0) return;
  const found = `${data} holds the data of \`pcx up\`, which a mesh does not read`;
  if (!meshIsNew) return log.warn(`${found}; if you restored it into this mesh, never start that \`pcx up\` again`);
  throw new PcxError(
    "conflict",
    `${found}; \`pcx move ${moveFlags}\` moves it and retires the old store, or give another --data to start empty`,
  );
}

/** Call before `pcx up` makes its store. */
export function warnOfMeshData(data: string, log: Logger): void {
  if (hasUpStore(data) || !existsSync(localNatsStoreOf(data))) return;
  log.warn(
    `${data} holds the data of \`pcx mesh\`, which \`pcx up\` does not read; to use it, back up that mesh and restore into a new data folder`,
  );
}
