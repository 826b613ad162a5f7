import { existsSync, readdirSync, readFileSync, realpathSync, symlinkSync } from "node:fs";
import { dirname, extname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { makeFolder, place } from "./place.ts";
import { stripTypes } from "./typescript.ts";

/** `dist/` once built, else the sources. */
export const CODE_ROOT = realpathSync(fileURLToPath(new URL("../..", import.meta.url)));
const EXTENSION = extname(import.meta.url);

const IMPORT = /(^\s*import\s*|^\s*(?:import|export)\s[\w$\s{},*]*?\bfrom\s*|\bimport\()"([^"]+)"/gm;
const LOADED_BY_NODE = /\.([cm]?js|json|node|proto)$/;
const MANIFEST = { name: "pcx-mesh", type: "module", exports: { "./module": "./bindings/typescript/index.js" } };

/** A package `pcx-mesh` that holds only the parts of pcx that are asked for, with all that they import. */
export class OwnCode {
  readonly #folder: string;
  readonly #packages: "copy" | "link";
  readonly #added = new Set<string>();

  constructor(folder: string, packages: "copy" | "link") {
    this.#folder = folder;
    this.#packages = packages;
    place(join(folder, "package.json"), JSON.stringify(MANIFEST));
  }

  static has(name: string): boolean {
    return existsSync(join(CODE_ROOT, name + EXTENSION));
  }

  /** Takes a path with no extension, such as `modules-builtin/git/module`, and returns the file to run. */
  add(name: string): string {
    const target = join(this.#folder, `${name}.js`);
    this.#once(target, () => {
      const source = readFileSync(join(CODE_ROOT, name + EXTENSION), "utf8");
      const code = EXTENSION === ".ts" ? stripTypes(source, name, { keepUnusedImports: true }) : source;
      const follow = (_match: string, before: string, specifier: string): string =>
        `${before}"${this.#follow(specifier, dirname(name))}"`;
      place(target, code.replace(IMPORT, follow));
      this.#addData(dirname(name));
    });
    return target;
  }

  /** Takes a folder, and returns the copy of the Python in it. */
  addPython(folder: string): string {
    const target = join(this.#folder, folder);
    this.#once(`${target}/*.py`, () => {
      for (const path of filesBelow(CODE_ROOT, folder).filter((each) => each.endsWith(".py"))) {
        place(join(this.#folder, path), readFileSync(join(CODE_ROOT, path)));
      }
    });
    return target;
  }

  /** Takes a package's name. */
  addPackage(name: string): void {
    const target = join(this.#folder, "node_modules", name);
    this.#once(target, () => {
      const source = findPackage(name, CODE_ROOT);
      if (!source) throw new Error(`pcx's own package ${name} is missing; install pcx again`);
      makeFolder(dirname(target));
      if (this.#packages === "link") symlinkSync(source, target);
      else copyPackage(source, target, []);
    });
  }

  #follow(specifier: string, from: string): string {
    if (specifier.startsWith(".")) {
      const bare = specifier.replace(/\.[jt]s$/, "");
      this.add(join(from, bare));
      return `${bare}.js`;
    }
    if (!specifier.startsWith("node:"))
      this.addPackage(specifier.split("/", specifier.startsWith("@") ? 2 : 1).join("/"));
    return specifier;
  }

  /** The protos and skills beside the code, and those in its `proto/` folder. */
  #addData(folder: string): void {
    this.#once(folder, () => {
      const source = join(CODE_ROOT, folder);
      const inner = existsSync(join(source, "proto")) ? filesBelow(source, "proto") : [];
      for (const path of [...readdirSync(source), ...inner].filter((each) => /\.(proto|skill\.md)$/.test(each))) {
        place(join(this.#folder, folder, path), readFileSync(join(source, path)));
      }
    });
  }

  #once(key: string, work: () => void): void {
    if (this.#added.has(key)) return;
    this.#added.add(key);
    try {
      work();
    } catch (error) {
      this.#added.delete(key);
      throw error;
    }
  }
}

export function findPackage(name: string, from: string): string | undefined {
  const candidate = join(from, "node_modules", name);
  if (existsSync(candidate)) return realpathSync(candidate);
  return from === dirname(from) ? undefined : findPackage(name, dirname(from));
}

/** Each package gets its own dependencies below it, however they were laid out. */
function copyPackage(source: string, target: string, dependents: readonly string[]): void {
  for (const path of filesBelow(source, "").filter((each) => LOADED_BY_NODE.test(each))) {
    place(join(target, path), readFileSync(join(source, path)));
  }
  const { dependencies, optionalDependencies } = JSON.parse(readFileSync(join(source, "package.json"), "utf8"));
  for (const name of Object.keys({ ...dependencies, ...optionalDependencies })) {
    const found = findPackage(name, source);
    if (!found || dependents.includes(found)) continue;
    copyPackage(found, join(target, "node_modules", name), [...dependents, source]);
  }
}

function filesBelow(root: string, folder: string): string[] {
  return readdirSync(join(root, folder), { withFileTypes: true }).flatMap((entry) => {
    const path = join(folder, entry.name);
    if (!entry.isDirectory()) return [path];
    return entry.name === "node_modules" ? [] : filesBelow(root, path);
  });
}
