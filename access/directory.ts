import { LRUCache } from "lru-cache";
import type { CallerDocument, Documents, TokenDocument } from "../proto/config/documents.ts";
import { digestToken } from "./tokens.ts";

const MAX_CACHED_TOKENS = 100_000;

export interface Identity {
  readonly caller: CallerDocument;
  /** Set when a relay speaks for this module, whose rights `caller` then holds. */
  readonly module?: string;
  readonly tokenId: string;
  readonly expiresAt: number;
  readonly disabled: boolean;
}

type IsBarred = (caller: CallerDocument, tokenId: string) => boolean;

/** Says whose a token is. */
export class Directory {
  readonly #documents: Documents;
  readonly #isBarred: IsBarred;
  // Only good tokens are kept, so a flood of guesses evicts nothing.
  readonly #known = new LRUCache<string, Identity>({ maxSize: MAX_CACHED_TOKENS, sizeCalculation: () => 1 });

  /** A barred token counts as one of a disabled caller. */
  constructor(documents: Documents, isBarred: IsBarred = () => false) {
    this.#documents = documents;
    this.#isBarred = isBarred;
  }

  /** Undefined for a token that is unknown, revoked or expired. */
  identify(token: string): Identity | undefined {
    const identity = this.#known.get(token) ?? this.#lookUp(token);
    return identity && identity.expiresAt > Date.now() ? identity : undefined;
  }

  /** How things stand now for a token that was accepted earlier. */
  recheck(tokenId: string): Identity | undefined {
    const token = this.#documents.get("token", tokenId);
    return token && this.#identityOf(token);
  }

  /** Call when the configuration, or who is barred, has changed. */
  forget(): void {
    this.#known.clear();
  }

  #lookUp(token: string): Identity | undefined {
    const { id, hash } = digestToken(token);
    const stored = this.#documents.get("token", id);
    const identity = stored?.hash === hash ? this.#identityOf(stored) : undefined;
    if (identity) this.#known.set(token, identity);
    return identity;
  }

  #identityOf(token: TokenDocument): Identity | undefined {
    const caller = this.#documents.get("caller", token.workspace, token.caller);
    if (!caller || this.#documents.get("revoked-token", token.id)) return undefined;
    return {
      caller,
      tokenId: token.id,
      expiresAt: token.expiresAt ? Date.parse(token.expiresAt) : Infinity,
      disabled:
        this.#documents.get("disabled-caller", token.workspace, token.caller) !== undefined ||
        this.#isBarred(caller, token.id),
    };
  }
}
