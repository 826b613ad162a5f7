// Synchronous on purpose: one process serves a workspace, so no call sees another's half-written file.
import { isUtf8 } from "node:buffer";
import { fstatSync, ftruncateSync, readSync, writeSync } from "node:fs";
import { ModuleError } from "../../bindings/typescript/index.ts";
import { MiB } from "../../proto/units.ts";

export const MAX_READ_BYTES = 16 * MiB;

export interface Edit {
  readonly oldText: string;
  readonly newText: string;
  readonly all: boolean;
}

export function sizeOf(file: number): number {
  const stats = fstatSync(file);
  if (!stats.isFile())
    throw new ModuleError("invalid", `it is ${stats.isDirectory() ? "a folder" : "not a plain file"}`);
  return stats.size;
}

export function readBytes(file: number, offset = 0, length = Number.POSITIVE_INFINITY): Buffer {
  const wanted = Math.max(0, Math.min(length, sizeOf(file) - offset));
  if (wanted > MAX_READ_BYTES) {
    const limit = `${MAX_READ_BYTES / MiB} MB`;
    throw new ModuleError("too_large", `${wanted} bytes is past the limit of ${limit}; read it by offset and length`);
  }
  const bytes = Buffer.alloc(wanted);
  return bytes.subarray(0, readSync(file, bytes, 0, wanted, offset));
}

export function isText(bytes: Buffer): boolean {
  return !bytes.includes(0) && isUtf8(bytes);
}

/** In place, so that the file keeps its owner and mode. */
export function replaceBytes(file: number, bytes: Uint8Array): void {
  sizeOf(file);
  for (let done = 0; done < bytes.length; ) done += writeSync(file, bytes, done, bytes.length - done, done);
  ftruncateSync(file, bytes.length);
}

/** Returns how many pieces were replaced. */
export function editText(file: number, { oldText, newText, all }: Edit): number {
  if (oldText === "") throw new ModuleError("invalid", '"oldText" must not be empty');
  const bytes = readBytes(file);
  if (!isText(bytes)) throw new ModuleError("invalid", "it is not UTF-8 text");
  const text = bytes.toString();
  const usesCrlf = text.includes("\r\n") && !/(?<!\r)\n/.test(text);
  const asInFile = (piece: string): string => (usesCrlf ? piece.replace(/\r?\n/g, "\r\n") : piece);
  const pieces = text.split(asInFile(oldText));
  const count = pieces.length - 1;
  if (count === 0) throw new ModuleError("conflict", '"oldText" is not in it; read it again');
  if (count > 1 && !all) {
    throw new ModuleError("conflict", `"oldText" is in it ${count} times; give more of the text, or set "all"`);
  }
  replaceBytes(file, Buffer.from(pieces.join(asInFile(newText))));
  return count;
}
