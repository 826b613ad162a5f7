import { type Context, ModuleError } from "../../bindings/typescript/index.ts";
import { hasCode } from "../../proto/failure.ts";
import { parseJson, stringifyJson } from "../../proto/json.ts";
import type { Json } from "../../proto/module/json.ts";
import { MiB } from "../../proto/units.ts";

export const MAX_KEY_BYTES = 512;
const DEFAULT_PAGE = 100;
export const MAX_PAGE = 1000;
export const MAX_PAGE_BYTES = 8 * MiB;
/** What one call looks through before it hands back `next`. */
export const MAX_SCANNED = 10_000;
const READ_AT_ONCE = 200;

interface Stored {
  readonly key: string;
  readonly value: Uint8Array;
  readonly revision: number;
}

/** The mesh's state, as much of it as this module needs. */
export interface MemoryState {
  get(bucket: "memory", key: string): Promise<Stored | undefined>;
  put(bucket: "memory", key: string, value: Uint8Array, ifRevision?: number): Promise<number>;
  delete(bucket: "memory", key: string, ifRevision?: number): Promise<void>;
  list(bucket: "memory", page: { prefix: string; after?: string; limit: number }): Promise<Stored[]>;
}

export interface Document {
  readonly key: string;
  readonly value: Json;
  readonly revision: number;
}

export interface PageRequest {
  readonly prefix: string;
  readonly after: string;
  readonly limit: number;
}

/** One sender's documents in one workspace. No name holds a `/`, so no key can lead to another's. */
export class Namespace {
  readonly #state: MemoryState;
  readonly #root: string;

  constructor(state: MemoryState, { workspace, sender }: Context) {
    this.#state = state;
    this.#root = `${workspace}/${sender.kind}/${sender.name}/`;
  }

  async get(key: string): Promise<Document | undefined> {
    const stored = await this.#state.get("memory", this.#place(key));
    return stored && this.#documentOf(stored);
  }

  put(key: string, value: Json, ifRevision: number | undefined): Promise<number> {
    return this.#state
      .put("memory", this.#place(key), Buffer.from(stringifyJson(value)), ifRevision)
      .catch(inOwnWords(key));
  }

  delete(key: string, ifRevision: number | undefined): Promise<void> {
    return this.#state.delete("memory", this.#place(key), ifRevision).catch(inOwnWords(key));
  }

  async page(
    request: PageRequest,
    wanted: (document: Document) => boolean,
  ): Promise<{ documents: Document[]; next?: string }> {
    if (request.limit > MAX_PAGE) throw new ModuleError("invalid", `memory: "limit" is at most ${MAX_PAGE}`);
    const limit = request.limit || DEFAULT_PAGE;
    const documents: Document[] = [];
    let [bytes, scanned, last] = [0, 0, request.after];
    for await (const stored of this.#startingWith(request.prefix, request.after, Math.min(limit + 1, READ_AT_ONCE))) {
      if (documents.length >= limit || bytes > MAX_PAGE_BYTES || scanned++ >= MAX_SCANNED)
        return { documents, next: last };
      const document = this.#documentOf(stored);
      last = document.key;
      if (!wanted(document)) continue;
      documents.push(document);
      bytes += stored.value.length;
    }
    return { documents };
  }

  async *#startingWith(start: string, afterKey: string, firstRead: number): AsyncGenerator<Stored> {
    // The state lists by whole parts of a key. Within the last part, the keys that match follow the start itself.
    const prefix = this.#root + start.slice(0, start.lastIndexOf("/") + 1);
    const beginsAtStart = Buffer.compare(Buffer.from(afterKey), Buffer.from(start)) < 0;
    const exact = beginsAtStart && (await this.#state.get("memory", this.#place(start)));
    if (exact) yield exact;
    let after = this.#root + (beginsAtStart ? start : afterKey);
    for (let limit = firstRead; ; limit = READ_AT_ONCE) {
      const found = await this.#state.list("memory", { prefix, after, limit });
      if (found.length === 0) return;
      for (const stored of found) {
        if (!stored.key.startsWith(this.#root + start)) return;
        yield stored;
        after = stored.key;
      }
    }
  }

  #place(key: string): string {
    if (key !== "" && Buffer.byteLength(key) <= MAX_KEY_BYTES) return this.#root + key;
    throw new ModuleError("invalid", `memory: "key" must be 1 to ${MAX_KEY_BYTES} bytes long`);
  }

  #documentOf({ key, value, revision }: Stored): Document {
    return { key: key.slice(this.#root.length), value: parseJson(Buffer.from(value).toString()), revision };
  }
}

function inOwnWords(key: string): (error: unknown) => never {
  return (error) => {
    if (!hasCode(error, "conflict")) throw error;
    throw new ModuleError(
      "conflict",
      `memory: ${JSON.stringify(key)} is not at that revision; get it again, then retry`,
    );
  };
}
