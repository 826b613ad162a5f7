import { setTimeout as sleep } from "node:timers/promises";
import { isDeepStrictEqual } from "node:util";
import type { Fetched, StoredSecrets } from "../../access/fetched-secrets.ts";
import { createListeners } from "../../mesh/listeners.ts";
import type { Stop } from "../../mesh/mesh.ts";
import { coalesce, waitAtMost } from "../../mesh/pacing.ts";
import { type Backoff, backoffMs } from "../../platform/backoff.ts";
import { messageOf } from "../../proto/failure.ts";
import { SECOND } from "../../proto/units.ts";
import type { TokenStore } from "../credentials/token-store.ts";

export const FETCH_TIMEOUT_MS = 10 * SECOND;
/** Callers can provoke a 401, and must not be able to flood the manager with it. */
export const BETWEEN_EARLY_LOOKS_MS = SECOND;
/** Refusals do not wait for a manager that has just failed this gateway. */
export const QUIET_AFTER_FAILURE_MS = 5 * SECOND;
export const MAX_EARLY_WAIT_MS = 10 * SECOND;
/** Of that, for the store and for another's lease, whose holder may be dead. The gateway then asks the manager itself. */
export const MAX_FLEET_WAIT_MS = 3 * SECOND;
/** Beyond the fetch's own deadline: for storing the answer, and for clocks that differ. */
const LEASE_MS = FETCH_TIMEOUT_MS + 5 * SECOND;
const POLL_MS = 50;
const RETRY: Backoff = { firstMs: SECOND, maxMs: 15 * SECOND };

export interface SecretSourceDeps {
  readonly store: TokenStore<StoredSecrets>;
  fetch(): Promise<readonly string[]>;
  /** Of the managers' connections, as they now are. */
  terms(): string;
  refreshMs(): number;
  onLooked(): void;
}

/** Only a fetch that begins after it can tell that no newer values explain it. */
interface Refusal {
  /** Those that the API would not take. */
  readonly values: readonly string[];
  readonly at: number;
}

/** Why a look should fetch before the time. */
interface Urgency {
  readonly refusal?: Refusal | undefined;
  readonly isForced?: boolean;
}

/**
 * The values of one set of references. Every gateway looks at the store when they are due. The one that wins a lease
 * asks the manager, and the others read what it got.
 */
export class SecretSource {
  /** Resolves once there are values, or an attempt to get them has failed. */
  readonly loaded: Promise<void>;
  /** Fetches if that is due. It never rejects. */
  readonly look = coalesce(() => (this.#looking = this.#look()));
  /** One at a time, so that an older answer never replaces a newer. */
  readonly #fetchAndAdopt = coalesce(async () => this.#adopt(await this.#fetch()));
  readonly #key: string;
  readonly #deps: SecretSourceDeps;
  readonly #newValues = createListeners();
  #known: StoredSecrets = {};
  #urgency: Urgency = {};
  #ownFetchBeganAt = 0;
  #ownFetchFailedAt = 0;
  #fetching = Promise.resolve();
  #timer: NodeJS.Timeout | undefined;
  #looking = Promise.resolve();
  #isClosed = false;
  #markLoaded = (): void => {};

  constructor(key: string, deps: SecretSourceDeps) {
    this.#key = key;
    this.#deps = deps;
    this.loaded = new Promise((resolve) => (this.#markLoaded = resolve));
  }

  get fetched(): Fetched | undefined {
    return this.#known.fetched;
  }

  /** Of the last attempt. */
  get failure(): string | undefined {
    return this.#known.attempt?.failure?.detail;
  }

  /** Whether `lookEarly` may lead to other values than these. */
  mayReplace(refused: readonly string[]): boolean {
    const { attempt } = this.#known;
    return !this.holds(refused) || !attempt?.failure || Date.now() >= this.#ownFetchFailedAt + QUIET_AFTER_FAILURE_MS;
  }

  holds(values: readonly string[]): boolean {
    return isDeepStrictEqual(this.fetched?.values, values);
  }

  /** The API has refused these values. */
  async lookEarly(refused: readonly string[]): Promise<void> {
    if (!this.#wantsEarlyLook(refused)) return;
    const refusal = { values: refused, at: Date.now() };
    this.#urgency = { ...this.#urgency, refusal };
    await this.#waitForNewValues(MAX_FLEET_WAIT_MS, this.look());
    if (this.#isUnanswered(refusal)) this.#fetching = this.#fetchAndAdopt();
    if (this.holds(refused)) await this.#waitForNewValues(MAX_EARLY_WAIT_MS - MAX_FLEET_WAIT_MS, this.#fetching);
  }

  fetchNow(): Promise<void> {
    this.#urgency = { ...this.#urgency, isForced: true };
    return this.look();
  }

  /** It then looks only when asked to. Resolves once the look under way has ended. */
  close(): Promise<void> {
    this.#isClosed = true;
    clearTimeout(this.#timer);
    return this.#looking;
  }

  /** They may come from other work than this, such as an earlier refusal's own fetch. */
  async #waitForNewValues(ms: number, work: Promise<void>): Promise<void> {
    let stop!: Stop;
    const arrived = new Promise<void>((resolve) => (stop = this.#newValues.add(resolve)));
    await waitAtMost(ms, Promise.race([work, arrived]));
    stop();
  }

  async #look(): Promise<void> {
    const urgency = this.#urgency;
    this.#urgency = {};
    // Most of the refusals that queued behind one look are answered by it.
    if (this.#isDue(urgency)) await this.#catchUp(urgency);
    this.#markLoaded();
    this.#deps.onLooked();
    clearTimeout(this.#timer);
    if (this.#isClosed) return;
    const waitMs = Math.min(this.#dueAt() - Date.now(), this.#deps.refreshMs());
    this.#timer = setTimeout(this.look, Math.max(0, waitMs)).unref();
  }

  async #catchUp(urgency: Urgency): Promise<void> {
    let leasedUntil: number | undefined;
    try {
      leasedUntil = await this.#leaseIfDue(urgency);
      if (leasedUntil === undefined) return;
    } catch {
      // Without the store, each gateway fetches for itself.
      await sleep(this.#pauseMs(urgency));
    }
    this.#fetching = this.#fetchAndAdopt();
    await this.#fetching;
    if (leasedUntil === undefined) return;
    // If that fails, the lease runs out by itself.
    await this.#deps.store.replace(this.#key, this.#known, (kept) => kept.leasedUntil === leasedUntil).catch(() => {});
  }

  /** Undefined if another gateway has done the work. */
  async #leaseIfDue(urgency: Urgency): Promise<number | undefined> {
    const { store } = this.#deps;
    for (;;) {
      const { kept, revision } = await store.read(this.#key);
      // The store is behind if it was not told of a fetch, or if a leader that has been replaced answers for it.
      if ((kept.fetched?.fetchedAt ?? 0) >= (this.fetched?.fetchedAt ?? 0)) this.#adopt(kept);
      if (!this.#isDue(urgency)) return undefined;
      const leasedUntil = Date.now() + LEASE_MS;
      const pauseMs = this.#pauseMs(urgency);
      const isFree = pauseMs === 0 && (kept.leasedUntil ?? 0) < Date.now();
      if (isFree && (await store.write(this.#key, { ...kept, leasedUntil }, revision))) return leasedUntil;
      await sleep(pauseMs || POLL_MS);
    }
  }

  /** How long a look that only a refusal asks for must still wait, so that the whole fleet keeps to one pace. */
  #pauseMs({ isForced }: Urgency): number {
    if (isForced || Date.now() >= this.#dueAt()) return 0;
    return Math.max(0, this.#lastFetchBeganAt() + BETWEEN_EARLY_LOOKS_MS - Date.now());
  }

  /** A time that is still to come is that of a clock which runs ahead, and tells nothing. */
  #lastFetchBeganAt(): number {
    const now = Date.now();
    return Math.max(0, ...[this.#ownFetchBeganAt, this.#known.attempt?.beganAt ?? 0].filter((at) => at <= now));
  }

  async #fetch(): Promise<StoredSecrets> {
    const { attempt } = this.#known;
    this.#ownFetchBeganAt = Date.now();
    const begun = { beganAt: this.#ownFetchBeganAt, terms: this.#deps.terms() };
    try {
      const values = await this.#deps.fetch();
      const [last, now] = [this.fetched, Date.now()];
      const ended = { ...begun, endedAt: now };
      if (last && this.holds(values)) return { fetched: { ...last, fetchedAt: now }, attempt: ended };
      return { fetched: { values, previous: last?.values, fetchedAt: now, changedAt: now }, attempt: ended };
    } catch (error) {
      this.#ownFetchFailedAt = Date.now();
      const count = (attempt?.failure?.count ?? 0) + 1;
      const failure = { detail: messageOf(error), count, retryAt: Date.now() + backoffMs(count, RETRY) };
      return { fetched: this.fetched, attempt: { ...begun, endedAt: Date.now(), failure } };
    }
  }

  #adopt({ fetched, attempt }: StoredSecrets): void {
    const isNew = fetched !== undefined && !this.holds(fetched.values);
    this.#known = { fetched, attempt };
    if (isNew) this.#newValues.emit();
    if (fetched) this.#markLoaded();
  }

  #isDue({ refusal, isForced }: Urgency): boolean {
    if (isForced || Date.now() >= this.#dueAt()) return true;
    return refusal !== undefined && this.#isUnanswered(refusal);
  }

  /** Another gateway's failure is no answer, since the cause may lie with that gateway. */
  #isUnanswered({ values, at }: Refusal): boolean {
    const beganAt = this.#known.attempt?.failure ? this.#ownFetchBeganAt : this.#lastFetchBeganAt();
    return this.#wantsEarlyLook(values) && beganAt <= at;
  }

  #wantsEarlyLook(refused: readonly string[]): boolean {
    return this.holds(refused) && this.mayReplace(refused);
  }

  #dueAt(): number {
    const { attempt } = this.#known;
    if (attempt?.terms !== this.#deps.terms()) return 0;
    return Math.min(attempt.endedAt + this.#deps.refreshMs(), attempt.failure?.retryAt ?? Infinity);
  }
}
