import { readdir, readFile, stat } from "node:fs/promises";
import { join } from "node:path";
import { promisify } from "node:util";
import { gunzip, gzip } from "node:zlib";
import { Header, Parser, Pax } from "tar";
import { messageOf, PcxError } from "../proto/failure.ts";
import { KiB, MiB } from "../proto/units.ts";

export const MAX_PACKED_BYTES = 16 * MiB;
export const MAX_UNPACKED_BYTES = 64 * MiB;
export const MAX_PACKAGE_FILES = 1000;
export const ENTRY_FILES = ["module.ts", "module.js", "module.py"];

const LEFT_OUT = new Set([".git", "node_modules", ".DS_Store", "__pycache__", ".venv"]);
const BLOCK_BYTES = 512;
/** The files, with room for each one's headers. */
const MAX_TAR_BYTES = MAX_UNPACKED_BYTES + MAX_PACKAGE_FILES * 8 * KiB;

/** Contents by relative path. */
export type PackageFiles = ReadonlyMap<string, Uint8Array>;

/** A file that is read only once its size is known to fit. */
export interface PackageFile {
  readonly path: string;
  readonly size: number;
  read(): Uint8Array | Promise<Uint8Array>;
}

export function isLeftOut(name: string): boolean {
  return LEFT_OUT.has(name);
}

/** A module's folder as a gzipped tar, for `mesh.blobs.put`. Only names and contents count: no time, owner or mode. */
export function packFolder(folder: string): Promise<Uint8Array> {
  const what = `the module in ${folder}`;
  return packFiles(filesBelow(folder, "", what), what).catch((error: unknown) => {
    throw error instanceof PcxError ? error : new PcxError("invalid", `${what} cannot be read: ${messageOf(error)}`);
  });
}

/** On one version of Node, the same files give the same bytes, in whatever order they come. */
export async function packFiles(
  found: Iterable<PackageFile> | AsyncIterable<PackageFile>,
  what: string,
): Promise<Uint8Array> {
  const files = new Map<string, Uint8Array>();
  const count = counter(what);
  for await (const { path, size, read } of found) {
    checkPath(path, what);
    if (path.split("/").some(isLeftOut)) continue;
    count(size);
    files.set(path, await read());
  }
  checkEntry(files, what);
  const blocks = [...files].sort(([a], [b]) => (a < b ? -1 : 1)).flatMap(([path, content]) => tarEntry(path, content));
  const packed = await promisify(gzip)(Buffer.concat([...blocks, Buffer.alloc(2 * BLOCK_BYTES)]));
  if (packed.length > MAX_PACKED_BYTES) throw tooLarge(what, `${MAX_PACKED_BYTES / MiB} MB packed`);
  return packed;
}

/** Holds a package from anywhere to the same rules as `packFolder`. */
export async function readPackage(packed: Uint8Array): Promise<PackageFiles> {
  const what = "the module's package";
  if (packed.length > MAX_PACKED_BYTES) throw tooLarge(what, `${MAX_PACKED_BYTES / MiB} MB packed`);
  const damaged = (error: unknown): never => {
    if (error instanceof RangeError) throw tooLarge(what, `${MAX_UNPACKED_BYTES / MiB} MB unpacked`);
    throw new PcxError("invalid", `${what} is not a gzipped tar: ${messageOf(error)}`);
  };
  const files = new Map<string, Uint8Array>();
  const count = counter(what);
  for (const { path: written, type, chunks } of await readTar(packed, MAX_TAR_BYTES).catch(damaged)) {
    // As `tar -czf - .` writes it.
    const path = written.replace(/^\.\//, "");
    if (type === "Directory") continue;
    if (type !== "File") throw notAFile(what, path);
    checkPath(path, what);
    const content = Buffer.concat(chunks);
    count(content.length);
    files.set(path, content);
  }
  checkEntry(files, what);
  return files;
}

async function* filesBelow(folder: string, below: string, what: string): AsyncGenerator<PackageFile> {
  for (const entry of await readdir(join(folder, below), { withFileTypes: true })) {
    const path = below + entry.name;
    if (isLeftOut(entry.name)) continue;
    if (entry.isDirectory()) yield* filesBelow(folder, `${path}/`, what);
    else if (!entry.isFile()) throw notAFile(what, path);
    else yield { path, size: (await stat(join(folder, path))).size, read: () => readFile(join(folder, path)) };
  }
}

function tarEntry(path: string, content: Uint8Array): Uint8Array[] {
  const block = Buffer.alloc(BLOCK_BYTES);
  const header = new Header({ path, type: "File", mode: 0o444, size: content.length, mtime: new Date(0) });
  const longName = header.encode(block) ? [new Pax({ path }).encode()] : [];
  return [...longName, block, content, Buffer.alloc(-content.length & (BLOCK_BYTES - 1))];
}

interface TarEntry {
  readonly path: string;
  readonly type: string;
  readonly chunks: Buffer[];
}

/** A gzipped tar's entries. Fails with a `RangeError` if it inflates past the limit. */
export async function readTar(packed: Uint8Array, maxBytes: number): Promise<TarEntry[]> {
  const tar = await promisify(gunzip)(packed, { maxOutputLength: maxBytes });
  // The parser would inflate a second layer by itself, with no bound.
  if (tar.toString("latin1", 257, 262) !== "ustar" || /^(1f8b|28b52ffd)/.test(tar.toString("hex", 0, 4))) {
    throw new Error("it does not start with a tar header");
  }
  return new Promise((resolve, reject) => {
    const entries: TarEntry[] = [];
    const parser = new Parser({
      strict: true,
      onReadEntry(entry) {
        const chunks: Buffer[] = [];
        entries.push({ path: entry.path, type: entry.type, chunks });
        entry.on("data", (chunk) => chunks.push(chunk));
      },
    });
    parser.on("error", reject).on("end", () => resolve(entries));
    parser.end(tar);
  });
}

/** Counts one more file of a size against the limits. */
function counter(what: string): (size: number) => void {
  let files = 0;
  let bytes = 0;
  return (size) => {
    bytes += size;
    if (++files > MAX_PACKAGE_FILES) throw tooLarge(what, `${MAX_PACKAGE_FILES} files`);
    if (bytes > MAX_UNPACKED_BYTES) throw tooLarge(what, `${MAX_UNPACKED_BYTES / MiB} MB unpacked`);
  };
}

function checkPath(path: string, what: string): void {
  if (!path.split("/").some((part) => ["", ".", ".."].includes(part))) return;
  throw new PcxError("invalid", `${what} holds the path ${path}; a path must be relative, with no . or ..`);
}

function checkEntry(files: PackageFiles, what: string): void {
  if (ENTRY_FILES.some((name) => files.has(name))) return;
  const miscased = [...files.keys()].find((path) => ENTRY_FILES.some((name) => name === path.toLowerCase()));
  const advice = miscased ? `; rename ${miscased} to ${miscased.toLowerCase()}` : "";
  throw new PcxError("invalid", `${what} has no ${ENTRY_FILES.join(" or ")}${advice}`);
}

function tooLarge(what: string, limit: string): PcxError {
  return new PcxError("too_large", `${what} is past the limit of ${limit}; leave out what it does not need`);
}

export function notAFile(what: string, path: string): PcxError {
  return new PcxError("invalid", `${what} holds ${path}, which is a link or a special file; put a plain file there`);
}
