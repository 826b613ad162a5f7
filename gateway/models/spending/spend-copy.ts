import { readFile, rename, writeFile } from "node:fs/promises";
import type { Logger } from "pino";
import { decodeJson } from "../../../mesh/format.ts";
import type { State } from "../../../mesh/mesh.ts";
import { coalesce, logFailures, waitAtMost } from "../../../mesh/pacing.ts";
import type { Period } from "../../../proto/models/spec.ts";
import {
  type Amount,
  CURSOR_KEY,
  periodOf,
  type SpendShard,
  spendKeyOf,
  type UsageCursor,
} from "../../../proto/models/spend.ts";
import { totalOf, type UsageRecord } from "../../../proto/models/usage.ts";
import { SECOND } from "../../../proto/units.ts";

const READ_EVERY_MS = 300;
const SAVE_EVERY_MS = SECOND;
/** Hosts count a call within about a second. Much later, and what other gateways spend is not being seen either. */
const OVERDUE_MS = 3 * SECOND;
const MERGE_WITHIN_MS = 100;
/** Past this many, an account's new charges join its last one, until the hour changes. */
const MAX_SEPARATE_CHARGES = 50;

/** Spent here, and not yet seen in the hosts' count. */
interface Charge {
  readonly meter: string;
  serial: number;
  readonly at: string;
  readonly atMs: number;
  tokens: number;
  usd: number;
}

interface Saved {
  /** Left out until the hosts' count has been read once. */
  shards?: Record<string, SpendShard & { readonly stamp: string }>;
  readonly charges: Record<string, Charge[]>;
}

export interface SpendCopyDeps {
  readonly file: string;
  readonly state: State;
  readonly log: Logger;
  fleetSize(): number;
}

/** What accounts have spent, as far as this gateway knows: the hosts' count, read in the background, and its own. */
export class SpendCopy {
  readonly #deps: SpendCopyDeps;
  readonly #known: Saved;
  readonly #reader: NodeJS.Timeout;
  readonly #saver = setInterval(() => this.#save(), SAVE_EVERY_MS).unref();
  readonly #save = coalesce(() => this.#write());
  readonly #firstRead: Promise<unknown>;
  #unsaved = false;

  static async open(deps: SpendCopyDeps): Promise<SpendCopy> {
    // Without its file, it lets no budgeted call through until it has read the count.
    const saved = await readFile(deps.file)
      .then(decodeJson<Saved>)
      .catch(() => ({ charges: {} }));
    const copy = new SpendCopy(deps, saved);
    await waitAtMost(SECOND, copy.#firstRead);
    return copy;
  }

  private constructor(deps: SpendCopyDeps, saved: Saved) {
    this.#deps = deps;
    this.#known = saved;
    const failures = logFailures(deps.log, {
      failing: "cannot read what budgets have spent, so this gateway keeps to its share of them",
      recovered: "what budgets have spent is read again",
    });
    const round = (): Promise<unknown> =>
      this.#read()
        .then(failures.succeeded, failures.failed)
        .then(() => this.#reader.refresh());
    this.#reader = setTimeout(round, READ_EVERY_MS).unref();
    this.#firstRead = this.#read();
  }

  /** Undefined if the hosts' count has never been read. */
  spent(account: string, per: Period, now: string): Amount | undefined {
    const { shards, charges } = this.#known;
    if (!shards) return undefined;
    const period = periodOf(now, per);
    let [tokens, usd] = shards[spendKeyOf(account)]?.accounts[account]?.[period] ?? [0, 0];
    const own = charges[account] ?? [];
    // Cut off, it takes every gateway to be spending as it does, and so uses only its share of what was left.
    const times = own[0] && Date.now() - own[0].atMs > OVERDUE_MS ? this.#deps.fleetSize() : 1;
    for (const charge of own) {
      if (!charge.at.startsWith(period)) continue;
      tokens += times * charge.tokens;
      usd += times * charge.usd;
    }
    return [tokens, usd];
  }

  charge(account: string, record: UsageRecord): void {
    const { meter, serial, at } = record;
    const own = this.#known.charges[account] ?? [];
    const last = own.at(-1);
    const atMs = Date.now();
    const joinsLast =
      last?.meter === meter &&
      at.startsWith(periodOf(last.at, "hour")) &&
      (atMs - last.atMs < MERGE_WITHIN_MS || own.length >= MAX_SEPARATE_CHARGES);
    const charge = joinsLast ? last : { meter, serial, at, atMs, tokens: 0, usd: 0 };
    if (!joinsLast) own.push(charge);
    charge.serial = serial;
    charge.tokens += totalOf(record);
    charge.usd += record.cost ?? 0;
    this.#known.charges[account] = own;
    this.#unsaved = true;
  }

  close(): Promise<void> {
    clearTimeout(this.#reader);
    clearInterval(this.#saver);
    return this.#save();
  }

  async #read(): Promise<void> {
    const { stamps = {} } = (await this.#get<UsageCursor>(CURSOR_KEY)) ?? {};
    const before = this.#known.shards;
    const changed = Object.entries(stamps).filter(([key, stamp]) => before?.[key]?.stamp !== stamp);
    if (before && changed.length === 0) return;
    const read = changed.map(async ([key, stamp]) => [
      key,
      { marks: {}, accounts: {}, ...(await this.#get(key)), stamp },
    ]);
    this.#known.shards = { ...before, ...Object.fromEntries(await Promise.all(read)) };
    this.#forgetCounted();
    this.#unsaved = true;
  }

  async #get<T extends object>(key: string): Promise<T | undefined> {
    const stored = await this.#deps.state.get("usage", key);
    return stored && decodeJson<T>(stored.value);
  }

  /** Records reach the hosts in order, so a charge that they have counted settles all before it. */
  #forgetCounted(): void {
    const { shards, charges } = this.#known;
    for (const [account, own] of Object.entries(charges)) {
      const marks = shards?.[spendKeyOf(account)]?.marks;
      own.splice(0, own.findLastIndex(({ meter, serial }) => serial <= (marks?.[meter]?.[0] ?? 0)) + 1);
      if (own.length === 0) delete charges[account];
    }
  }

  async #write(): Promise<void> {
    if (!this.#unsaved) return;
    this.#unsaved = false;
    const { file } = this.#deps;
    try {
      await writeFile(`${file}.new`, JSON.stringify(this.#known));
      await rename(`${file}.new`, file);
    } catch {
      // A full disk is reported by the outbox, and must not stop the gateway.
      this.#unsaved = true;
    }
  }
}
