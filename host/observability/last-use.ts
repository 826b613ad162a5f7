import type { Logger } from "pino";
import type { TokenUses } from "../../access/token-use.ts";
import { decodeJson, encodeJson } from "../../mesh/format.ts";
import type { Mesh, Stop } from "../../mesh/mesh.ts";
import { logFailures, repeatEvery, waitAtMost } from "../../mesh/pacing.ts";
import { hasCode } from "../../proto/failure.ts";
import { MINUTE, SECOND } from "../../proto/units.ts";
import type { Store } from "../core/store/store.ts";

/** Tokens can be listed while the mesh is down, with what this host has heard. */
const READ_WITHIN_MS = 2 * SECOND;

/** One of 16, by the last digit of the id. Each has room for 13,000 tokens. */
function shardOf(tokenId: string): string {
  return `token-use/${tokenId.at(-1)}`;
}

/** When each token was last used. Every host hears every process's reports, and saves what is new each minute. */
export class LastUses {
  readonly #mesh: Mesh;
  readonly #store: Store;
  readonly #shards = new Map<string, Map<string, number>>();
  readonly #unsaved = new Set<string>();
  readonly #stops: Stop[];

  constructor(mesh: Mesh, store: Store, log: Logger) {
    this.#mesh = mesh;
    this.#store = store;
    const words = { failing: "cannot save when tokens were last used", recovered: "tokens' last use is saved again" };
    this.#stops = [
      mesh.broadcast.subscribe("token-use", (body) => {
        const uses = decodeJson<TokenUses>(body);
        this.#merge(uses);
        for (const [id] of uses) this.#unsaved.add(shardOf(id));
      }),
      repeatEvery(() => this.save(), MINUTE, logFailures(log, words)),
    ];
  }

  /** Adds `lastUsedAt` to those that have been used. */
  async addTo<T extends { readonly id: string }>(tokens: readonly T[]): Promise<(T & { lastUsedAt?: string })[]> {
    const keys = new Set(tokens.map(({ id }) => shardOf(id)));
    await waitAtMost(READ_WITHIN_MS, Promise.all([...keys].map((key) => this.#load(key))));
    return tokens.map((token) => {
      const at = this.#shard(shardOf(token.id)).get(token.id);
      return at === undefined ? token : { ...token, lastUsedAt: new Date(at).toISOString() };
    });
  }

  async save(): Promise<void> {
    await Promise.all([...this.#unsaved].map((key) => this.#save(key)));
  }

  close(): void {
    for (const stop of this.#stops) stop();
  }

  async #save(key: string): Promise<void> {
    this.#unsaved.delete(key);
    try {
      const { saved, revision } = await this.#load(key);
      // After the read, so that every token in it is known here unless it has been removed.
      await this.#store.replica.catchUp();
      const shard = this.#shard(key);
      for (const id of shard.keys()) if (!this.#store.documents.get("token", id)) shard.delete(id);
      if ([...shard].some(([id, at]) => at !== saved.get(id)))
        await this.#mesh.state.put("usage", key, encodeJson([...shard]), revision);
    } catch (error) {
      this.#unsaved.add(key);
      if (!hasCode(error, "conflict")) throw error;
    }
  }

  async #load(key: string): Promise<{ saved: Map<string, number>; revision: number }> {
    const stored = await this.#mesh.state.get("usage", key);
    const uses = stored ? decodeJson<TokenUses>(stored.value) : [];
    this.#merge(uses);
    return { saved: new Map(uses), revision: stored?.revision ?? 0 };
  }

  #merge(uses: TokenUses): void {
    for (const [id, at] of uses) {
      const shard = this.#shard(shardOf(id));
      shard.set(id, Math.max(at, shard.get(id) ?? 0));
    }
  }

  #shard(key: string): Map<string, number> {
    const shard = this.#shards.get(key) ?? new Map();
    this.#shards.set(key, shard);
    return shard;
  }
}
