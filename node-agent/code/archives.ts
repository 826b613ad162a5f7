import { on } from "node:events";
import { rmSync } from "node:fs";
import { join, posix } from "node:path";
import { buffer } from "node:stream/consumers";
import { setImmediate } from "node:timers/promises";
import { promisify } from "node:util";
import type { Entry, Options, ZipFile } from "yauzl";
import { readTar } from "../../files/module-package.ts";
import type { Blobs } from "../../mesh/mesh.ts";
import { hashOf } from "../../mesh/rules.ts";
import { lazy } from "../../platform/descriptors.ts";
import { messageOf, PcxError } from "../../proto/failure.ts";
import type { Dependency } from "../../proto/module/runtimes.ts";
import { GiB, MiB } from "../../proto/units.ts";
import { place } from "./place.ts";

const loadZip = lazy(() => import("yauzl"));

/** Of all a module's dependencies together. */
export const MAX_BYTES = GiB;
export const MAX_FILES = 100_000;
/** What is held in memory at once: one file of a wheel, or a whole tarball. */
export const MAX_HELD_BYTES = 256 * MiB;

/** Fetches and unpacks what one module is made of, believing neither the store nor the archives. */
export class Archives {
  readonly #blobs: Pick<Blobs, "get">;
  #bytes = 0;
  #files = 0;

  constructor(blobs: Pick<Blobs, "get">) {
    this.#blobs = blobs;
  }

  async fetch(hash: string, what: string): Promise<Buffer> {
    const bytes = await this.#blobs.get(hash);
    if (!bytes) throw new PcxError("unavailable", `${what} is not stored; install the module again`);
    if (hashOf(bytes) !== hash)
      throw new PcxError("denied", `${what} does not match its hash; install the module again`);
    return Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length);
  }

  unpackWheel(wheel: Dependency, folder: string): Promise<void> {
    return this.#open(wheel, async (bytes, what) => {
      const { fromBuffer } = await loadZip();
      const zip = await promisify<Buffer, Options, ZipFile>(fromBuffer)(bytes, { lazyEntries: true });
      // Counted before any is read. The reader fails a file that is longer than its header says.
      const entries = await filesOf(zip, ({ uncompressedSize }) => this.#count(uncompressedSize, what));
      for (const entry of entries) {
        const path = entry.fileName.replace(/^[^/]+\.data\/(purelib|platlib)\//, "");
        const content = await promisify<Entry, NodeJS.ReadableStream>(zip.openReadStream.bind(zip))(entry);
        replace(join(folder, checked(path)), await buffer(content));
      }
    });
  }

  /** As npm does, it drops the top folder and leaves out links. */
  unpackTarball(tarball: Dependency, folder: string): Promise<void> {
    return this.#open(tarball, async (bytes, what) => {
      const entries = await readTar(bytes, MAX_HELD_BYTES).catch((error: unknown) => {
        throw error instanceof RangeError ? tooLarge(what, `${MAX_HELD_BYTES / MiB} MB for one package`) : error;
      });
      for (const { path, chunks } of entries.filter(({ type }) => type === "File")) {
        const content = Buffer.concat(chunks);
        this.#count(content.length, what);
        replace(join(folder, checked(path).replace(/^[^/]+\//, "")), content);
        await setImmediate();
      }
    });
  }

  async #open(
    { name, version, blob }: Dependency,
    unpack: (bytes: Buffer, what: string) => Promise<void>,
  ): Promise<void> {
    const what = `its dependency ${name} ${version}`;
    await unpack(await this.fetch(blob, what), what).catch((error: unknown) => {
      throw error instanceof PcxError
        ? error
        : new PcxError("invalid", `${what} cannot be unpacked: ${messageOf(error)}`);
    });
  }

  #count(size: number, what: string): void {
    this.#bytes += size;
    if (size > MAX_HELD_BYTES) throw tooLarge(what, `${MAX_HELD_BYTES / MiB} MB for one file`);
    if (this.#bytes > MAX_BYTES) throw tooLarge(what, `${MAX_BYTES / GiB} GB for all dependencies`);
    if (++this.#files > MAX_FILES) throw tooLarge(what, `${MAX_FILES} files for all dependencies`);
  }
}

async function filesOf(zip: ZipFile, check: (entry: Entry) => void): Promise<Entry[]> {
  const files: Entry[] = [];
  zip.readEntry();
  for await (const [entry] of on(zip, "entry", { close: ["end"] })) {
    check(entry);
    if (!entry.fileName.endsWith("/")) files.push(entry);
    zip.readEntry();
  }
  return files;
}

/** Two packages may hold one path, and so may one archive. As with their installers, the last one stands. */
function replace(path: string, content: Uint8Array): void {
  rmSync(path, { force: true });
  place(path, content);
}

function checked(path: string): string {
  if (path.startsWith("/") || path.split("/").includes("..")) throw new Error(`the path ${path} leads out of it`);
  return posix.normalize(path);
}

function tooLarge(what: string, limit: string): PcxError {
  return new PcxError("too_large", `${what} unpacks past the limit of ${limit}; use a smaller package`);
}
