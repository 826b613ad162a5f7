import type { Keyring } from "../../access/keyring.ts";
import { tokensBinding } from "../../access/obtained-tokens.ts";
import { unlessRaced } from "../../mesh/compare-and-set.ts";
import type { State } from "../../mesh/mesh.ts";
import type { Replica } from "../../mesh/replica.ts";
import { Documents } from "../../proto/config/documents.ts";
import type { Fault } from "../http/fault.ts";
import type { SigningKeys } from "./grant.ts";

export interface AccessToken {
  readonly value: string;
  readonly signingKeys?: SigningKeys | undefined;
  /** A hash of the auth that it was issued for: a token for another scope is not used. */
  readonly terms: string;
  readonly renewAt: number;
  readonly usableUntil: number;
}

/** What the fleet shares about one connection's tokens. */
export interface StoredTokens {
  readonly access?: AccessToken | undefined;
  /** The latest, once the server has rotated the one in the configuration. */
  readonly refreshToken?: string | undefined;
  /** A gateway is asking for a token, and the others wait for it until then. */
  readonly leasedUntil?: number | undefined;
  /** How the last request ended, for those that waited. */
  readonly fault?: Fault | undefined;
}

export type ValidTokens = StoredTokens & { readonly access: AccessToken };

/** Where a connection's next token comes from. */
export interface Renewer {
  readonly holdsUnsaved: boolean;
  next(refused: string | undefined): Promise<ValidTokens>;
}

/** What gateways obtain for connections: tokens, and values from secret managers. Every value is sealed. */
export class TokenStore<Kept extends object = StoredTokens> {
  readonly #state: State;
  readonly #replica: Replica;
  readonly #keyring: Keyring;

  constructor(state: State, replica: Replica, keyring: Keyring) {
    this.#state = state;
    this.#replica = replica;
    this.#keyring = keyring;
  }

  async read(key: string): Promise<{ kept: Partial<Kept>; revision: number }> {
    const stored = await this.#state.get("tokens", key);
    const kept = stored ? (this.#keyring.open(tokensBinding(key), stored.value) as Kept) : {};
    return { kept, revision: stored?.revision ?? 0 };
  }

  /** False if another has written since that revision. */
  async write(key: string, kept: Kept, revision: number): Promise<boolean> {
    // So that nothing is sealed with a key that a rotation has just retired.
    await this.#replica.catchUp();
    const keyId = this.#keyring.inUse(new Documents(this.#replica));
    return unlessRaced(this.#state.put("tokens", key, this.#keyring.seal(keyId, tokensBinding(key), kept), revision));
  }

  /** Writes over whatever is there, as long as that is replaceable. */
  async replace(key: string, next: Kept, isReplaceable: (kept: Partial<Kept>) => boolean): Promise<void> {
    for (;;) {
      const { kept, revision } = await this.read(key);
      if (!isReplaceable(kept) || (await this.write(key, next, revision))) return;
    }
  }
}
