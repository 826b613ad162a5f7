import { isUtf8 } from "node:buffer";
import { readFileSync, type Stats, statSync, unwatchFile, watchFile } from "node:fs";
import { messageOf, PcxError } from "../proto/failure.ts";
import { MiB } from "../proto/units.ts";

export const MAX_FILE_BYTES = 64 * MiB;
const POLL_MS = 250;

/** A file that a person wrote, without its byte-order mark. */
export function readTextFile(path: string): string {
  let bytes: Buffer;
  try {
    if (statSync(path).size > MAX_FILE_BYTES) throw new Error(`it is over ${MAX_FILE_BYTES / MiB} MB`);
    bytes = readFileSync(path);
  } catch (error) {
    const missing = (error as NodeJS.ErrnoException).code === "ENOENT";
    if (missing) throw new PcxError("not_found", `${path} does not exist; check the path`);
    throw new PcxError("invalid", `cannot read ${path} (${messageOf(error)})`, { cause: error });
  }
  return textOf(path, bytes);
}

/** Whether `readTextFile` failed because this user may not read the file. */
export function isUnreadable(error: unknown): boolean {
  return error instanceof PcxError && (error.cause as NodeJS.ErrnoException | undefined)?.code === "EACCES";
}

/** What a person wrote, without its byte-order mark. `name` is for the refusal. */
export function textOf(name: string, bytes: Uint8Array): string {
  // UTF-16 with no byte-order mark is valid UTF-8, with a zero after each letter.
  if (isUtf8(bytes) && !bytes.includes(0)) return new TextDecoder().decode(bytes);
  throw new PcxError(
    "invalid",
    `${name} is not UTF-8 text (it may be UTF-16, as > writes in Windows PowerShell, or Latin-1); save it as UTF-8`,
  );
}

/** A value that was saved alone, without the blank lines around it. Spaces on its own lines may be part of a password. */
export function withoutBlankLines(text: string): string {
  const lines = text.split(/\r\n?|\n/);
  const isWritten = (line: string): boolean => line.trim() !== "";
  return lines.slice(lines.findIndex(isWritten), lines.findLastIndex(isWritten) + 1).join("\n");
}

/** Polls, so that it also sees a file that is made later, replaced by an editor, or swapped behind a link. */
export function onFileChange(path: string, listener: () => void): () => void {
  const compare = (now: Stats, before: Stats): void => {
    // Node also calls once to say that a file is not there yet.
    if (now.nlink > 0 || before.nlink > 0) listener();
  };
  watchFile(path, { interval: POLL_MS, persistent: false }, compare);
  return () => unwatchFile(path, compare);
}
