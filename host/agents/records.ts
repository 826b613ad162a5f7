/** JSON in the bucket that holds conversations and their questions. */

import { unlessRaced } from "../../mesh/compare-and-set.ts";
import { decodeJson, encodeJson } from "../../mesh/format.ts";
import type { KeyPage, State } from "../../mesh/mesh.ts";
import { everyValue } from "../../mesh/state-pages.ts";

const BUCKET = "conversations";
const PAGE = 500;

export class ConversationStore {
  readonly #state: State;

  constructor(state: State) {
    this.#state = state;
  }

  async get<T>(key: string): Promise<T | undefined> {
    const stored = await this.#state.get(BUCKET, key);
    return stored && decodeJson<T>(stored.value);
  }

  async put(key: string, value: unknown, ifRevision?: number): Promise<void> {
    await this.#state.put(BUCKET, key, encodeJson(value), ifRevision);
  }

  /** If another writes first, `change` runs again on what they wrote. Giving back its argument writes nothing. */
  async update<T>(key: string, change: (stored: T | undefined) => T): Promise<T> {
    for (;;) {
      const stored = await this.#state.get(BUCKET, key);
      const before = stored && decodeJson<T>(stored.value);
      const after = change(before);
      if (after === before || (await unlessRaced(this.put(key, after, stored?.revision ?? 0)))) return after;
    }
  }

  delete(key: string): Promise<void> {
    return this.#state.delete(BUCKET, key);
  }

  clear(prefix: string): Promise<void> {
    return this.#state.clear(BUCKET, prefix);
  }

  async page<T>(page: KeyPage): Promise<T[]> {
    return (await this.#state.list(BUCKET, page)).map(({ value }) => decodeJson<T>(value));
  }

  async *all<T>(prefix: string): AsyncGenerator<readonly [key: string, value: T]> {
    for await (const { key, value } of everyValue(this.#state, BUCKET, { prefix, limit: PAGE }))
      yield [key, decodeJson<T>(value)];
  }
}
