import type { Environment } from "../environment.ts";
import { asBuffer } from "../format.ts";
import type { ConfigEntry } from "../mesh.ts";
import { inSlices } from "../pacing.ts";
import { hashOf } from "../rules.ts";

export interface Position {
  readonly storeId: string | undefined;
  readonly sequence: number;
  readonly currentAt: number;
}

/** What brings a copy from one position to another. A null entry is a removal. */
export interface Update {
  readonly position: Position;
  readonly entries: ReadonlyMap<string, ConfigEntry | null>;
  readonly secrets: ReadonlyMap<string, Uint8Array>;
  /** The store's, after the entries were read. */
  readonly format?: number;
}

/** The configuration in memory, where it takes effect, with LMDB trailing behind for the next start. */
export interface LocalCopy {
  readonly position: Position;
  readonly entries: ReadonlyMap<string, ConfigEntry>;
  readonly secrets: ReadonlyMap<string, Uint8Array>;
  withPrefix(prefix: string): [string, ConfigEntry][];
  /** The secrets that entries name and that it does not hold. */
  lacking(): string[];
  apply(update: Update): void;
  /** Writes all that was applied since the last save that worked. One at a time. */
  save(): Promise<void>;
}

export function loadCopy(environment: Environment): LocalCopy {
  // By the hash of the key, since LMDB bounds a key's length and the log does not.
  const storedEntries = environment.json<[string, ConfigEntry]>("entries");
  const storedSecrets = environment.bytes<Buffer>("secrets", "binary");
  const storedPosition = environment.json<Position>("position");

  let position = storedPosition.get("position") ?? { storeId: undefined, sequence: 0, currentAt: 0 };
  const entries = new Map(storedEntries.getRange().map(({ value }) => value));
  const secrets = new Map<string, Uint8Array>(storedSecrets.getRange().map(({ key, value }) => [`${key}`, value]));
  const uses = new Map<string, number>();
  let format = 1;
  let sortedKeys: string[] | undefined;
  let unsaved = { keys: new Set<string>(), secrets: new Set<string>() };

  function countUses(entry: ConfigEntry | null | undefined, step: 1 | -1): void {
    for (const id of entry?.secrets ?? []) uses.set(id, (uses.get(id) ?? 0) + step);
  }
  for (const entry of entries.values()) countUses(entry, 1);

  function apply(update: Update): void {
    const touched = new Set(update.secrets.keys());
    for (const [id, sealed] of update.secrets) secrets.set(id, sealed);
    for (const [key, entry] of update.entries) {
      const before = entries.get(key);
      for (const id of before?.secrets ?? []) touched.add(id);
      countUses(before, -1);
      countUses(entry, 1);
      if (!before || !entry) sortedKeys = undefined;
      if (entry) entries.set(key, entry);
      else entries.delete(key);
      unsaved.keys.add(key);
    }
    for (const id of touched) {
      unsaved.secrets.add(id);
      if (uses.get(id)) continue;
      uses.delete(id);
      secrets.delete(id);
    }
    position = update.position;
    format = update.format ?? format;
  }

  /** One transaction, which holds the copy as it was when this began, whatever is applied between its slices. */
  async function write({ keys, secrets: ids }: typeof unsaved): Promise<void> {
    const changedEntries = [...keys].map((key) => [key, entries.get(key)] as const);
    const changedSecrets = [...ids].map((id) => [id, secrets.get(id)] as const);
    storedPosition.putSync("position", position);
    // Or an older pcx would serve from this copy while the store is out of reach.
    environment.raiseFormat(format);
    await inSlices(changedEntries, ([key, entry]) =>
      entry ? storedEntries.putSync(hashOf(key), [key, entry]) : storedEntries.removeSync(hashOf(key)),
    );
    await inSlices(changedSecrets, ([id, sealed]) =>
      sealed ? storedSecrets.putSync(Buffer.from(id), asBuffer(sealed)) : storedSecrets.removeSync(Buffer.from(id)),
    );
  }

  async function save(): Promise<void> {
    let taken: typeof unsaved | undefined;
    try {
      await environment.write(() => {
        taken = unsaved;
        unsaved = { keys: new Set(), secrets: new Set() };
        return write(taken);
      });
    } catch (error) {
      for (const key of taken?.keys ?? []) unsaved.keys.add(key);
      for (const id of taken?.secrets ?? []) unsaved.secrets.add(id);
      throw error;
    }
  }

  function withPrefix(prefix: string): [string, ConfigEntry][] {
    sortedKeys ??= [...entries.keys()].sort();
    const found: [string, ConfigEntry][] = [];
    for (let index = firstAtOrAfter(sortedKeys, prefix); ; index++) {
      const key = sortedKeys[index];
      if (key === undefined || !key.startsWith(prefix)) return found;
      found.push([key, entries.get(key) as ConfigEntry]);
    }
  }

  return {
    get position() {
      return position;
    },
    entries,
    secrets,
    withPrefix,
    lacking: () => [...uses.keys()].filter((id) => !secrets.has(id)),
    apply,
    save,
  };
}

function firstAtOrAfter(sorted: readonly string[], text: string): number {
  let low = 0;
  let high = sorted.length;
  while (low < high) {
    const middle = (low + high) >>> 1;
    if ((sorted[middle] as string) < text) low = middle + 1;
    else high = middle;
  }
  return low;
}
