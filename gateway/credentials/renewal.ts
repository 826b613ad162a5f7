import { hash } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { tokensKeyOf } from "../../access/obtained-tokens.ts";
import { messageOf, PcxError } from "../../proto/failure.ts";
import { HOUR, MINUTE, SECOND } from "../../proto/units.ts";
import { FaultError } from "../http/fault.ts";
import type { CredentialHolder } from "./credential.ts";
import type { TokenEndpoint } from "./token-endpoint.ts";
import type { Renewer, StoredTokens, TokenStore, ValidTokens } from "./token-store.ts";

const POLL_MS = 50;
/** Beyond the token request's own deadline: for storing the answer, and for clocks that differ. */
const LEASE_MARGIN_MS = 15 * SECOND;
const UNSTATED_LIFE_MS = HOUR;

/** Gets a connection's next token once across the fleet: the gateway that wins a lease asks, and the others read. */
export class Renewal implements Renewer {
  readonly #store: TokenStore;
  readonly #endpoint: TokenEndpoint;
  readonly #name: string;
  readonly #key: string;
  readonly #terms: string;
  #unsaved: { readonly tokens: ValidTokens; readonly after: StoredTokens } | undefined;

  constructor(store: TokenStore, endpoint: TokenEndpoint, { document, secret }: CredentialHolder) {
    this.#store = store;
    this.#endpoint = endpoint;
    this.#name = document.name;
    this.#key = tokensKeyOf(document, secret.auth);
    this.#terms = hash("sha256", JSON.stringify(secret.auth));
  }

  /** This process holds the only copy of a rotated refresh token. `next` stores it. */
  get holdsUnsaved(): boolean {
    return this.#unsaved !== undefined;
  }

  /** One call at a time. `refused` is an access token that the API would not take. */
  async next(refused: string | undefined): Promise<ValidTokens> {
    try {
      await this.#save();
      const kept = await this.#freshOrLeased(refused);
      return this.#isFresh(kept, refused) ? kept : await this.#renew(kept);
    } catch (error) {
      if (error instanceof FaultError) throw error;
      if (this.#endpoint.grant.firstRefreshToken === undefined) return this.#obtain({});
      const why = `connection ${this.#name} cannot renew its token without the store, so nothing was sent`;
      throw new PcxError("unavailable", `${why}: ${messageOf(error)}`);
    }
  }

  #isFresh(kept: StoredTokens, refused: string | undefined): kept is ValidTokens {
    const { access, leasedUntil } = kept;
    return !leasedUntil && access?.terms === this.#terms && access.value !== refused && Date.now() < access.renewAt;
  }

  async #freshOrLeased(refused: string | undefined): Promise<StoredTokens> {
    for (let waited = false; ; waited = true) {
      const { kept, revision } = await this.#store.read(this.#key);
      if (this.#isFresh(kept, refused)) return kept;
      if ((kept.leasedUntil ?? 0) < Date.now()) {
        if (waited && kept.fault) throw new FaultError(kept.fault);
        const leased = { ...kept, fault: undefined, leasedUntil: Date.now() + this.#endpoint.waitMs + LEASE_MARGIN_MS };
        if (await this.#store.write(this.#key, leased, revision)) return leased;
      }
      await sleep(POLL_MS);
    }
  }

  async #renew(leased: StoredTokens): Promise<ValidTokens> {
    const tokens = await this.#obtain(leased).catch(async (error: FaultError) => {
      const released = { ...leased, leasedUntil: undefined, fault: error.fault };
      // If this fails, the lease runs out by itself.
      await this.#store.replace(this.#key, released, (kept) => kept.leasedUntil === leased.leasedUntil).catch(() => {});
      throw error;
    });
    this.#unsaved = { tokens, after: leased };
    await this.#save().catch((error: unknown) => {
      if (tokens.refreshToken !== leased.refreshToken) throw error;
      this.#unsaved = undefined;
    });
    return tokens;
  }

  async #obtain({ refreshToken }: StoredTokens): Promise<ValidTokens> {
    const askedAt = Date.now();
    const issued = await this.#endpoint.ask(refreshToken ?? this.#endpoint.grant.firstRefreshToken);
    const { accessToken: value, signingKeys, lifeMs = UNSTATED_LIFE_MS } = issued;
    const renewAt = askedAt + lifeMs - Math.min(lifeMs / 3, 5 * MINUTE);
    const usableUntil = askedAt + lifeMs - Math.min(lifeMs / 5, 30 * SECOND);
    const access = { value, signingKeys, terms: this.#terms, renewAt, usableUntil };
    return { access, refreshToken: issued.refreshToken ?? refreshToken };
  }

  async #save(): Promise<void> {
    if (!this.#unsaved) return;
    const { tokens, after } = this.#unsaved;
    // Even past the lease: only a later rotation is worth more than these.
    await this.#store.replace(this.#key, tokens, (kept) => kept.refreshToken === after.refreshToken);
    this.#unsaved = undefined;
  }
}
