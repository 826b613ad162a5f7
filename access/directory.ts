import { LRUCache } from "lru-cache";
import type { CallerSpec } from "../proto/config/caller.ts";
import type { CallerDocument, Documents, Named, TokenDocument } from "../proto/config/documents.ts";
import { digestToken } from "./tokens.ts";

export const MAX_CACHED_TOKENS = 100_000;

/** An authenticated caller. */
export interface Identity {
  readonly caller: Named & CallerSpec;
  /** Left out for the owner, whose token is not stored. */
  readonly tokenId?: string;
}

/** The identity that a stored token proves. */
export interface TokenIdentity extends Identity {
  readonly caller: CallerDocument;
  /** Set when a relay speaks for this module, whose rights `caller` then holds. */
  readonly module?: string;
  readonly tokenId: string;
  readonly expiresAt: number;
  readonly disabled: boolean;
}

type IsDenied = (caller: CallerDocument, tokenId: string) => boolean;

/** Finds the caller that a token belongs to. */
export class Directory {
  readonly #documents: Documents;
  readonly #isDenied: IsDenied;
  // Only good tokens are kept, so a flood of guesses evicts nothing.
  readonly #known = new LRUCache<string, TokenIdentity>({ maxSize: MAX_CACHED_TOKENS, sizeCalculation: () => 1 });

  /** A token that `isDenied` names is treated as if its caller were disabled. */
  constructor(documents: Documents, isDenied: IsDenied = () => false) {
    this.#documents = documents;
    this.#isDenied = isDenied;
  }

  /** Undefined for a token that is unknown, revoked or expired. */
  identify(token: string): TokenIdentity | undefined {
    const identity = this.#known.get(token) ?? this.#lookUp(token);
    return identity && identity.expiresAt > Date.now() ? identity : undefined;
  }

  /** Looks up a token that was accepted earlier, to see whether it is still valid. */
  recheck(tokenId: string): TokenIdentity | undefined {
    const token = this.#documents.get("token", tokenId);
    return token && this.#identityOf(token);
  }

  /** The token that asked for this one, for a run of `pcx exec`. */
  parentOf(tokenId: string): string | undefined {
    return this.#documents.get("token", tokenId)?.parent;
  }

  /** Call when the configuration, or the deny file, has changed. */
  forget(): void {
    this.#known.clear();
  }

  #lookUp(token: string): TokenIdentity | undefined {
    const { id, hash } = digestToken(token);
    const stored = this.#documents.get("token", id);
    const identity = stored?.hash === hash ? this.#identityOf(stored) : undefined;
    if (identity) this.#known.set(token, identity);
    return identity;
  }

  #identityOf(token: TokenDocument): TokenIdentity | undefined {
    const caller = this.#documents.get("caller", token.workspace, token.caller);
    if (!caller || this.#documents.get("revoked-token", token.id)) return undefined;
    const parent = token.parent === undefined ? undefined : this.recheck(token.parent);
    // pcx.yaml may have given the parent to another caller since.
    const isKin = parent && parent.caller.workspace === token.workspace && parent.caller.name === token.caller;
    if (token.parent !== undefined && !isKin) return undefined;
    return {
      caller,
      tokenId: token.id,
      expiresAt: Math.min(token.expiresAt ? Date.parse(token.expiresAt) : Infinity, parent?.expiresAt ?? Infinity),
      disabled:
        this.#documents.get("disabled-caller", token.workspace, token.caller) !== undefined ||
        this.#isDenied(caller, token.id),
    };
  }
}
