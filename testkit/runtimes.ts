/** Custom modules for tests of a node, and the archives that they depend on. */
import { execFileSync } from "node:child_process";
import { existsSync, readFileSync, realpathSync } from "node:fs";
import { delimiter, join } from "node:path";
import { create } from "tar";
import { packFiles } from "../proto/module/package.ts";
import { folderWith } from "./module-calls.ts";

export type Files = Readonly<Record<string, string | Uint8Array>>;

/** The first of these names on the PATH, which setup.ts begins with `.tools/`. */
export function findTool(...names: string[]): string {
  const folders = (process.env.PATH ?? "").split(delimiter);
  const found = names.flatMap((name) => folders.map((folder) => join(folder, name))).find(existsSync);
  if (!found) throw new Error(`${names[0]} is missing; run bash testkit/get-tools.sh`);
  return realpathSync(found);
}

export function packageOf(files: Files): Promise<Uint8Array> {
  const listed = Object.entries(files).map(([path, content]) => {
    const bytes = Buffer.from(content);
    return { path, size: bytes.length, read: () => bytes };
  });
  return packFiles(listed, "the test's module");
}

export function wheelOf(files: Files): Buffer {
  const folder = folderWith(files);
  const tops = new Set(Object.keys(files).map((path) => path.replace(/\/.*/, "")));
  execFileSync(findTool("python3.14t"), ["-m", "zipfile", "--create", "out.whl", ...tops], { cwd: folder });
  return readFileSync(join(folder, "out.whl"));
}

export function tarballOf(files: Files): Buffer {
  return create(
    { cwd: folderWith(files), prefix: "package", gzip: true, sync: true },
    Object.keys(files),
  ).read() as Buffer;
}
