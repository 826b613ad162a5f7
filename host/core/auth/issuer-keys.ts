import { isDeepStrictEqual } from "node:util";
import type { Logger } from "pino";
import { decodeJson } from "../../../mesh/format.ts";
import type { Mesh, Stop } from "../../../mesh/mesh.ts";
import { logFailures, pause } from "../../../mesh/pacing.ts";
import { type Backoff, backoffMs } from "../../../platform/backoff.ts";
import { documentKey } from "../../../proto/config/documents.ts";
import {
  type IssuerDocument,
  type IssuerKeysDocument,
  MAX_KEYS,
  NO_KEYS,
  type PublicKey,
} from "../../../proto/config/issuers.ts";
import { messageOf, PcxError } from "../../../proto/failure.ts";
import { encodeGatewayRequest } from "../../../proto/gateway/rpc.ts";
import { MINUTE, SECOND } from "../../../proto/units.ts";
import type { Store } from "../store/store.ts";

export const REFRESH_MS = 5 * MINUTE;
/** Between two fetches that JWTs with unknown keys have caused. It is shorter than those JWTs wait. */
export const MIN_INTERVAL_MS = 2 * SECOND;
const RETRY: Backoff = { firstMs: SECOND, maxMs: MINUTE };
/** A gateway makes up to two requests, and its own timeouts say more. */
const TIMEOUT_MS = 25 * SECOND;

interface Follower {
  readonly stop: AbortController;
  /** Aborts when a JWT has named an unknown key. */
  wanted: AbortController;
  /** Until then keys are only added. An issuer's servers may disagree, and anyone can have them asked. */
  keepsKeysUntil: number;
  failure?: string | undefined;
}

/** Keeps each issuer's keys in the configuration. Every host does, and only a difference is a commit. */
export class IssuerKeys {
  readonly #store: Store;
  readonly #mesh: Mesh;
  readonly #log: Logger;
  readonly #followers = new Map<string, Follower>();
  #stops: Stop[] = [];

  constructor(store: Store, mesh: Mesh, log: Logger) {
    this.#store = store;
    this.#mesh = mesh;
    this.#log = log;
  }

  /** By issuer: why its last fetch failed, if it did. */
  get failures(): [issuer: string, why: string | undefined][] {
    return Array.from(this.#followers, ([name, { failure }]) => [name, failure]);
  }

  get warnings(): string[] {
    return this.failures.flatMap(([name, why]) => {
      const effect = this.#store.documents.get("issuer-keys", name)?.keys.length
        ? "its last keys stay in use"
        : "its JWTs are refused";
      return why ? `the keys of the issuer ${name} cannot be fetched, so ${effect}: ${why}` : [];
    });
  }

  start(): void {
    const prefix = documentKey("issuer", "");
    this.#stops = [
      this.#store.replica.onChange((keys) => {
        for (const key of keys) if (key.startsWith(prefix)) this.#restart(key.slice(prefix.length));
      }),
      this.#mesh.broadcast.subscribe("keys-needed", (body) => this.#followers.get(String(body))?.wanted.abort()),
    ];
    for (const { name } of this.#store.documents.list("issuer")) this.#restart(name);
  }

  close(): void {
    for (const stop of this.#stops) stop();
    for (const name of this.#followers.keys()) this.#stop(name);
  }

  #stop(name: string): void {
    const follower = this.#followers.get(name);
    follower?.stop.abort();
    follower?.wanted.abort();
    this.#followers.delete(name);
  }

  #restart(name: string): void {
    this.#stop(name);
    const issuer = this.#store.documents.get("issuer", name);
    if (!issuer || issuer.hasFixedKeys) return;
    const follower = { stop: new AbortController(), wanted: new AbortController(), keepsKeysUntil: 0 };
    this.#followers.set(name, follower);
    void this.#follow(issuer, follower);
  }

  async #follow(issuer: IssuerDocument, follower: Follower): Promise<void> {
    const { signal } = follower.stop;
    const log = logFailures(this.#log, {
      failing: `cannot fetch the keys of the issuer ${issuer.name}`,
      recovered: `the keys of the issuer ${issuer.name} are fetched again`,
    });
    for (let failures = 0; !signal.aborted; ) {
      const wasWanted = follower.wanted.signal.aborted;
      follower.wanted = new AbortController();
      try {
        await this.#refresh(issuer, follower);
        [failures, follower.failure] = [0, undefined];
        log.succeeded();
      } catch (error) {
        if (signal.aborted) return;
        [failures, follower.failure] = [failures + 1, messageOf(error)];
        log.failed(error);
      }
      if (wasWanted) await pause(MIN_INTERVAL_MS, signal);
      const keepsKeysMs = follower.keepsKeysUntil - performance.now();
      const restMs = keepsKeysMs > 0 ? keepsKeysMs : REFRESH_MS;
      await pause(failures > 0 ? backoffMs(failures, RETRY) : restMs, follower.wanted.signal);
    }
  }

  async #refresh(issuer: IssuerDocument, follower: Follower): Promise<void> {
    const { name } = issuer;
    const { signal } = follower.stop;
    const question = encodeGatewayRequest({ op: "keys", issuer });
    const answer = await this.#mesh.requests.send({ tier: "gateway" }, question, { timeoutMs: TIMEOUT_MS, signal });
    const { keys } = decodeJson<IssuerKeysDocument>(answer);
    const mayWithdraw = performance.now() >= follower.keepsKeysUntil;
    const note = { author: "pcx", reason: `the keys of the issuer ${name} changed` };
    const hasWithdrawn = await this.#store.change(note, (transaction) => {
      if (!isDeepStrictEqual(transaction.documents.get("issuer", name), issuer)) return false;
      const held = transaction.documents.get("issuer-keys", name)?.keys ?? [];
      const next = mayWithdraw ? keys : [...held, ...without(keys, held)].slice(-MAX_KEYS);
      transaction.put("issuer-keys", [name], { keys: next });
      return mayWithdraw && without(held, keys).length > 0;
    });
    if (hasWithdrawn) follower.keepsKeysUntil = performance.now() + REFRESH_MS;
    // Only now, since an issuer that lists no key has withdrawn them all.
    if (keys.length === 0) throw new PcxError("upstream_failed", `its key set ${NO_KEYS}`);
  }
}

function without(keys: readonly PublicKey[], others: readonly PublicKey[]): PublicKey[] {
  return keys.filter((key) => !others.some((other) => isDeepStrictEqual(key, other)));
}
