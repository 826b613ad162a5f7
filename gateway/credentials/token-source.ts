import { hasCode, messageOf } from "../../proto/failure.ts";
import { SECOND } from "../../proto/units.ts";
import { Masker } from "../masking/masker.ts";
import type { AccessToken, Renewer, ValidTokens } from "./token-store.ts";

/** After a failure, so that a busy connection does not flood its token endpoint. */
const PAUSE_MS = SECOND;
/** Callers can provoke a 401, and must not be able to spend a refresh with each. */
const BETWEEN_REPLACEMENTS_MS = 30 * SECOND;

export interface Token extends AccessToken {
  /** Knows this token as well as the connection's secrets. */
  readonly masker: Masker | undefined;
}

export interface Watcher {
  onRenewing(renewal: Promise<unknown>): void;
  /** Undefined once there is none. */
  onWarning(warning: string | undefined): void;
}

/** One connection's token in this process. All who need a new one share one renewal. */
export class TokenSource {
  readonly #secrets: readonly string[];
  readonly #renewal: Renewer;
  readonly #watcher: Watcher;
  #token: Token | undefined;
  #renewing: Promise<Token> | undefined;
  #failure: { readonly error: unknown; readonly until: number } | undefined;
  #replacing = false;
  #replacedAt = -Infinity;

  constructor(secrets: readonly string[], renewal: Renewer, watcher: Watcher) {
    this.#secrets = secrets;
    this.#renewal = renewal;
    this.#watcher = watcher;
  }

  /** A token that is near its end is still given at once, while the next is fetched. */
  get(): Token | Promise<Token> {
    const token = this.#token;
    const now = Date.now();
    if (!token || now >= token.usableUntil) return this.#renew();
    if (this.#replacing) return this.#renew().catch(() => token);
    if (now >= token.renewAt && !this.#renewing) this.#renew().catch(() => {});
    return token;
  }

  /** The API has refused this token. Says whether `get` may now give another. */
  discard({ value }: Token): boolean {
    if (this.#replacing || value !== this.#token?.value) return true;
    if (Date.now() - this.#replacedAt < BETWEEN_REPLACEMENTS_MS) return false;
    this.#replacedAt = Date.now();
    this.#replacing = true;
    const replaced = (): boolean => (this.#replacing = false);
    this.#renew(value).then(replaced, replaced);
    return true;
  }

  #renew(refused?: string): Promise<Token> {
    if (this.#renewing) return this.#renewing;
    if (this.#failure && Date.now() < this.#failure.until) return Promise.reject(this.#failure.error);
    this.#renewing = this.#renewal
      .next(refused)
      .finally(() => (this.#renewing = undefined))
      .then(
        (tokens) => this.#adopt(tokens),
        (error: unknown) => this.#fail(error),
      );
    this.#watcher.onRenewing(this.#renewing);
    return this.#renewing;
  }

  #adopt({ access, refreshToken = "" }: ValidTokens): Token {
    const secrets = [...this.#secrets, access.value, refreshToken, this.#token?.value ?? ""];
    this.#token = { ...access, masker: Masker.of(secrets) };
    this.#watcher.onWarning(undefined);
    return this.#token;
  }

  #fail(error: unknown): never {
    // One that ran out of time has paused long enough.
    this.#failure = hasCode(error, "timeout") ? undefined : { error, until: Date.now() + PAUSE_MS };
    this.#watcher.onWarning(messageOf(error));
    if (this.#renewal.holdsUnsaved) setTimeout(() => this.#renew().catch(() => {}), 2 * PAUSE_MS).unref();
    throw error;
  }
}
