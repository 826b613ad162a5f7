import type { Logger } from "pino";
import { linesIn } from "../../../mesh/blocks.ts";
import { unlessRaced } from "../../../mesh/compare-and-set.ts";
import { decodeJson, encodeJson } from "../../../mesh/format.ts";
import type { Mesh, Stop } from "../../../mesh/mesh.ts";
import { coalesce, logFailures, repeatEvery } from "../../../mesh/pacing.ts";
import { CURSOR_KEY, type Marks, periodOf, spendKeyOf, type UsageCursor } from "../../../proto/models/spend.ts";
import type { UsageRecord } from "../../../proto/models/usage.ts";
import { addToDay, dayKeysOf } from "./day-sums.ts";
import { accountsOf, addToSpend } from "./spend.ts";

const ROUND_MS = 300;
const BATCHES_A_READ = 100;
/** Ends a round even if records arrive as fast as they are counted, so that a query waiting on it is answered. */
const MAX_READS_A_ROUND = 100;

/** Hears that an account has spent in the hour that begins with `hour`. If it fails, or the host dies, it hears again. */
type OnSpent = (account: string, hour: string) => Promise<void>;

/**
 * Adds the usage log to the sums by day, and to what budgets have spent. A shard notes the last record of each meter
 * that it holds, so every host may do this at once, die half-way, or read a restored log again.
 */
export class UsageAggregator {
  /** Counts what the log holds now. */
  readonly catchUp = coalesce(() => this.#countNew());
  readonly close: Stop;
  readonly #mesh: Mesh;
  readonly #onSpent: OnSpent | undefined;

  constructor(mesh: Mesh, log: Logger, onSpent?: OnSpent) {
    this.#mesh = mesh;
    this.#onSpent = onSpent;
    const failures = logFailures(log, { failing: "cannot sum model usage", recovered: "model usage is summed again" });
    this.close = repeatEvery(this.catchUp, ROUND_MS, failures);
  }

  async #countNew(): Promise<void> {
    const { state, logs } = this.#mesh;
    const storeId = await this.#mesh.storeId();
    for (let reads = 0; reads < MAX_READS_A_ROUND; reads++) {
      const stored = await state.get("usage", CURSOR_KEY);
      const cursor = stored && decodeJson<UsageCursor>(stored.value);
      // A restored log has new positions.
      const after = cursor?.storeId === storeId ? cursor.position : 0;
      const batches = await logs.read("usage", { order: "oldest", after, limit: BATCHES_A_READ });
      const position = batches.at(-1)?.position;
      if (position === undefined) return;
      const records = batches.flatMap(({ blocks }) => linesIn(blocks)).map((line): UsageRecord => JSON.parse(line));
      const stamps = { ...cursor?.stamps, ...(await this.#count(records)) };
      for (const [account, some] of grouped(records, accountsOf))
        for (const hour of new Set(some.map(({ at }) => periodOf(at, "hour")))) await this.#onSpent?.(account, hour);
      await this.#put(CURSOR_KEY, { storeId, position, stamps } satisfies UsageCursor, stored?.revision);
    }
  }

  async #count(records: readonly UsageRecord[]): Promise<UsageCursor["stamps"]> {
    const days = grouped(records, dayKeysOf);
    const spends = grouped(records, (record) => new Set(accountsOf(record).map(spendKeyOf)));
    await Promise.all([
      ...days.map(([key, some]) => this.#addTo(key, { marks: {}, rows: {} }, some, addToDay)),
      ...spends.map(([key, some]) => this.#addTo(key, { marks: {}, accounts: {} }, some, addToSpend)),
    ]);
    return Object.fromEntries(spends.map(([key, some]) => [key, `${some.at(-1)?.meter} ${some.at(-1)?.serial}`]));
  }

  async #addTo<Shard extends { marks: Marks }>(
    key: string,
    empty: NoInfer<Shard>,
    records: readonly UsageRecord[],
    add: (shard: Shard, records: readonly UsageRecord[], key: string) => void,
  ): Promise<void> {
    for (let done = false; !done; ) {
      const stored = await this.#mesh.state.get("usage", key);
      const shard = stored ? decodeJson<Shard>(stored.value) : structuredClone(empty);
      const uncounted = records.filter(({ meter, serial }) => serial > (shard.marks[meter]?.[0] ?? 0));
      if (uncounted.length === 0) return;
      for (const { meter, serial, at } of uncounted) shard.marks[meter] = [serial, periodOf(at, "day")];
      add(shard, uncounted, key);
      done = await this.#put(key, shard, stored?.revision);
    }
  }

  /** False if another host wrote first. */
  #put(key: string, value: object, revision = 0): Promise<boolean> {
    return unlessRaced(this.#mesh.state.put("usage", key, encodeJson(value), revision));
  }
}

function grouped<T>(items: readonly T[], keysOf: (item: T) => Iterable<string>): [key: string, items: T[]][] {
  const groups = new Map<string, T[]>();
  for (const item of items) {
    for (const key of keysOf(item)) {
      if (!groups.get(key)?.push(item)) groups.set(key, [item]);
    }
  }
  return [...groups];
}
