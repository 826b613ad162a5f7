import { fileURLToPath } from "node:url";
import { extract } from "tar";
import { scratchFolder } from "./scratch.ts";

/** A scratch copy of one of the archives of stored data beside this file. */
export function unpacked(archive: string): string {
  const folder = scratchFolder();
  extract({ file: fileURLToPath(new URL(`./${archive}.tar.gz`, import.meta.url)), cwd: folder, sync: true });
  return folder;
}
