/** What the two kinds of lock file have in common. */

import { textOf } from "../../../files/text-file.ts";
import { PcxError } from "../../../proto/failure.ts";
import type { RegistryName } from "../../../proto/gateway/download.ts";
import { MAX_DEPENDENCIES } from "../../../proto/module/runtimes.ts";
import { MiB } from "../../../proto/units.ts";

export const MAX_LOCK_BYTES = 8 * MiB;
const MAX_QUOTED_CHARACTERS = 100;

/** A place that the lock file says its packages came from. Nothing is ever fetched from it. */
export interface Mention {
  /** The file, and the line or entry. */
  readonly where: string;
  readonly registry: RegistryName;
  readonly url: string;
}

export interface Lock<Package> {
  readonly packages: readonly Package[];
  readonly mentions: readonly Mention[];
}

export function textOfLock(file: string, bytes: Uint8Array): string {
  if (bytes.length > MAX_LOCK_BYTES)
    throw new PcxError("too_large", `${file} is past the limit of ${MAX_LOCK_BYTES / MiB} MB; lock fewer packages`);
  return textOf(file, bytes);
}

export function checkCount(file: string, count: number): void {
  if (count <= MAX_DEPENDENCIES) return;
  throw new PcxError("too_large", `${file} needs ${count} archives, past the limit of ${MAX_DEPENDENCIES}; lock fewer`);
}

/** A piece of a lock file, for an error. A URL in it may hold a password. */
export function quoted(text: string): string {
  return JSON.stringify(
    text
      .slice(0, 10 * MAX_QUOTED_CHARACTERS)
      .replace(/\/\/[^/\s]*@/g, "//")
      .slice(0, MAX_QUOTED_CHARACTERS),
  );
}
