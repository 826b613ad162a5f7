import { closeSync, constants, readdirSync, readFileSync } from "node:fs";
import { isLeftOut, notAFile, type PackageFile, packFiles } from "../../files/module-package.ts";
import { AS_FOLDER, openWithin, within } from "./beneath.ts";
import { sizeOf } from "./contents.ts";

const WHAT = "the module";

/** As `packFolder`, but through descriptors, so that a link which is swapped in meanwhile leads nowhere. */
export function packOpenFolder(folder: number): Promise<Uint8Array> {
  return packFiles(filesBelow(folder, ""), WHAT);
}

function* filesBelow(folder: number, below: string): Generator<PackageFile> {
  for (const entry of readdirSync(within(folder), { withFileTypes: true })) {
    const path = below + entry.name;
    if (isLeftOut(entry.name)) continue;
    if (!entry.isFile() && !entry.isDirectory()) throw notAFile(WHAT, path);
    const opened = openWithin(folder, entry.name, entry.isFile() ? constants.O_RDONLY : AS_FOLDER);
    try {
      if (entry.isDirectory()) yield* filesBelow(opened, `${path}/`);
      else yield { path, size: sizeOf(opened), read: () => readFileSync(opened) };
    } finally {
      closeSync(opened);
    }
  }
}
