import { existsSync, readdirSync, readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";
import type { Plugin } from "rolldown";

interface PackageJson {
  readonly name: string;
  readonly version: string;
  readonly license: string;
  readonly dependencies?: Readonly<Record<string, string>>;
}

const packageIn = (folder: string): PackageJson => JSON.parse(readFileSync(join(folder, "package.json"), "utf8"));

/** Writes the licence of each package in a bundle. Those named in `prebundled` bring all that they depend on. */
export function licences(fileName: string, { prebundled = [] }: { prebundled?: readonly string[] } = {}): Plugin {
  return {
    name: "licences",
    generateBundle() {
      const ids = [...this.getModuleIds()];
      const folders = [...new Set(ids.flatMap((id) => /^[^\0]*\/node_modules\/(?:@[^/]+\/)?[^/]+/.exec(id) ?? []))];
      const hidden = withDependencies(folders.filter((folder) => prebundled.includes(packageIn(folder).name)));
      const notices = [...new Set([...folders, ...hidden])].sort().map(noticeOf);
      this.emitFile({ type: "asset", fileName, source: notices.join("\n\n") });
    },
  };
}

function withDependencies(folders: readonly string[]): Set<string> {
  const found = new Set(folders);
  for (const folder of found)
    for (const name of Object.keys(packageIn(folder).dependencies ?? {})) found.add(folderOf(name, folder));
  return found;
}

/** Not `require.resolve`, since a package's `exports` may hide its package.json. */
function folderOf(name: string, dependent: string): string {
  const places = createRequire(join(dependent, "package.json")).resolve.paths(name) ?? [];
  const folder = places.map((place) => join(place, name)).find(existsSync);
  if (!folder) throw new Error(`${name}, which ${dependent} depends on, is not installed; run npm ci`);
  return folder;
}

function noticeOf(folder: string): string {
  const { name, version, license } = packageIn(folder);
  const files = readdirSync(folder).filter((file) => /^(licen[cs]e|notice)/i.test(file));
  return [`# ${name} ${version} (${license})`, ...files.map((file) => readFileSync(join(folder, file)))].join("\n\n");
}
