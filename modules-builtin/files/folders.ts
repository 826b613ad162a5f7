import { closeSync, constants, type Dirent, lstatSync, readdirSync } from "node:fs";
import { posix } from "node:path";
import { setImmediate } from "node:timers/promises";
import { AS_FOLDER, openWithin, within } from "./beneath.ts";
import { isText, readBytes } from "./contents.ts";

export const MAX_ENTRIES = 10_000;
export const MAX_MATCHES = 1000;
const MAX_LINE_CHARACTERS = 500;

export interface Listing {
  readonly entries: readonly { name: string; type: string; size?: number; writable?: boolean }[];
  readonly truncated?: boolean;
}

export interface Search {
  readonly path: string;
  readonly query: string;
  readonly ignoreCase: boolean;
}

interface Match {
  readonly path: string;
  readonly line: number;
  readonly text: string;
}

export function listFolder(folder: number, after: string): Listing {
  const found = entriesOf(folder).filter(({ name }) => name > after);
  const entries = found.slice(0, MAX_ENTRIES).map((entry) => {
    const { name } = entry;
    if (entry.isFile())
      return { name, type: "file", size: lstatSync(within(folder, name), { throwIfNoEntry: false })?.size };
    return { name, type: entry.isDirectory() ? "directory" : entry.isSymbolicLink() ? "link" : "other" };
  });
  return { entries, truncated: found.length > MAX_ENTRIES };
}

export async function searchFolder(
  folder: number,
  { path: start, query, ignoreCase }: Search,
  signal: AbortSignal,
): Promise<{ matches: Match[]; truncated: boolean }> {
  const fold = (text: string): string => (ignoreCase ? text.toLowerCase() : text);
  const wanted = fold(query);
  const matches: Match[] = [];
  for (const { path, text } of textsBelow(folder, start)) {
    const lines = fold(text).includes(wanted) ? text.replace(/^\uFEFF/, "").split(/\r?\n/) : [];
    for (const [index, line] of lines.entries()) {
      if (!fold(line).includes(wanted)) continue;
      if (matches.length === MAX_MATCHES) return { matches, truncated: true };
      // A copy, since a slice would keep the whole file alive.
      matches.push({ path, line: index + 1, text: Buffer.from(line.slice(0, MAX_LINE_CHARACTERS)).toString() });
    }
    await setImmediate(undefined, { signal });
  }
  return { matches, truncated: false };
}

function entriesOf(folder: number): Dirent[] {
  return readdirSync(within(folder), { withFileTypes: true }).sort((a, b) => (a.name < b.name ? -1 : 1));
}

function* textsBelow(folder: number, above: string): Generator<{ path: string; text: string }> {
  for (const entry of entriesOf(folder)) {
    if (entry.name === ".git" || !(entry.isFile() || entry.isDirectory())) continue;
    const path = posix.join(above, entry.name);
    let opened: number | undefined;
    try {
      opened = openWithin(folder, entry.name, entry.isFile() ? constants.O_RDONLY : AS_FOLDER);
      if (entry.isDirectory()) yield* textsBelow(opened, path);
      else {
        const bytes = readBytes(opened);
        yield { path, text: isText(bytes) ? bytes.toString() : "" };
      }
    } catch (error) {
      // Too large, unreadable, or changed since it was listed: the search goes on without it.
      const { code = "" } = error as NodeJS.ErrnoException;
      if (!["too_large", "invalid", "EACCES", "ENOENT", "ELOOP", "ENOTDIR"].includes(code)) throw error;
    } finally {
      if (opened !== undefined) closeSync(opened);
    }
  }
}
