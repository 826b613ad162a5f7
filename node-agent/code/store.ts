import { chmodSync, lstatSync, mkdtempSync, realpathSync } from "node:fs";
import { lutimes, readdir, readFile, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { basename, join } from "node:path";
import { readPackage } from "../../files/module-package.ts";
import type { Blobs } from "../../mesh/mesh.ts";
import { PcxError } from "../../proto/failure.ts";
import type { ServerSource } from "../../proto/module/mcp-server.ts";
import type { ConnectionSource } from "../../proto/module/on-connection.ts";
import type { CustomSource } from "../../proto/module/runtimes.ts";
import type { ModuleSource } from "../../proto/module/spec.ts";
import { DAY } from "../../proto/units.ts";
import { removeTree } from "../sandbox/scratch.ts";
import { OwnCode } from "./own-code.ts";
import { place } from "./place.ts";
import { unpack } from "./unpack.ts";

const PREFIX = "pcx-node-";

/** One module's code, for one process. */
export interface Code {
  readonly entry: string;
  /** What the process must be able to read. */
  readonly paths: readonly string[];
  release(): Promise<void>;
}

/**
 * The run folder: all the code that sandboxed processes read, and their scratch directories. It is in the system's
 * temporary folder, since the sandbox's user may have no way into pcx's installation or its data.
 */
export class CodeStore {
  readonly folder: string;
  /** What every process reads. */
  readonly shared: readonly string[];
  readonly #own: OwnCode;
  readonly #refreshTimer: NodeJS.Timeout;

  /** Notes the run folder's name in `privateFolder`, and removes the one that a killed agent left. */
  static async open(privateFolder: string): Promise<CodeStore> {
    const note = join(privateFolder, "run-folder");
    const earlier = await readFile(note, "utf8").catch(() => "");
    if (basename(earlier).startsWith(PREFIX) && isOurs(earlier)) await removeTree(earlier).catch(() => {});
    const folder = realpathSync(mkdtempSync(join(tmpdir(), PREFIX)));
    await writeFile(note, folder);
    return new CodeStore(folder);
  }

  private constructor(folder: string) {
    chmodSync(folder, 0o711);
    this.folder = folder;
    this.shared = [join(folder, "node_modules"), join(folder, "package.json")];
    // Ends Node's search for the package that a module's files belong to.
    place(join(folder, "package.json"), "{}");
    this.#own = new OwnCode(join(folder, "node_modules/pcx-mesh"), "copy");
    this.#refreshTimer = setInterval(() => this.#refresh().catch(() => {}), DAY).unref();
  }

  /** The file to run for a part of pcx, named without its extension. */
  own(name: string): string {
    return this.#own.add(name);
  }

  /** Does ahead of time what the first module would wait for. */
  addBindings(): void {
    this.own("bindings/typescript/index");
  }

  /** The copy of a folder of pcx's Python. */
  ownPython(folder: string): string {
    return this.#own.addPython(folder);
  }

  /** For a module that runs on Node. */
  async prepare(
    source: Exclude<ModuleSource, CustomSource | ServerSource | ConnectionSource>,
    blobs: Pick<Blobs, "get">,
  ): Promise<Code> {
    this.#checkFolder();
    this.addBindings();
    if ("builtIn" in source) {
      const name = `modules-builtin/${source.builtIn}/module`;
      if (!OwnCode.has(name)) throw new PcxError("unavailable", `this node's pcx has no built-in ${source.builtIn}`);
      return { entry: this.own(name), paths: this.shared, release: async () => {} };
    }
    const packed = await blobs.get(source.package);
    if (!packed) throw new PcxError("unavailable", `its package ${source.package} is not stored; apply it again`);
    const files = await readPackage(packed);
    return this.inNewFolder(async (folder, release) => ({
      entry: await unpack(files, folder),
      paths: [...this.shared, folder],
      release,
    }));
  }

  /** The folder lasts until it is released, or until `fill` fails. */
  async inNewFolder<Result>(fill: (folder: string, release: Code["release"]) => Promise<Result>): Promise<Result> {
    this.#checkFolder();
    const folder = mkdtempSync(join(this.folder, "package-"));
    const release = (): Promise<void> => removeTree(folder).catch(() => {});
    try {
      chmodSync(folder, 0o755);
      return await fill(folder, release);
    } catch (error) {
      await release();
      throw error;
    }
  }

  #checkFolder(): void {
    if (!isOurs(this.folder)) throw new PcxError("unavailable", `${this.folder} was removed; restart the node agent`);
  }

  async close(): Promise<void> {
    clearInterval(this.#refreshTimer);
    if (isOurs(this.folder)) await removeTree(this.folder);
  }

  /** Cleaners of temporary folders remove what has lain untouched for some days. */
  async #refresh(): Promise<void> {
    const now = new Date();
    for (const name of await readdir(this.folder)) {
      if (name.startsWith("scratch-")) continue;
      const top = join(this.folder, name);
      const below = await readdir(top, { recursive: true }).catch(() => []);
      for (const path of ["", ...below]) await lutimes(join(top, path), now, now).catch(() => {});
    }
  }
}

/** Anyone may make a folder of the same name once ours is gone. */
function isOurs(folder: string): boolean {
  const stats = lstatSync(folder, { throwIfNoEntry: false });
  return stats?.isDirectory() === true && stats.uid === (process.getuid?.() ?? stats.uid);
}
