import { LRUCache } from "lru-cache";
import type { CallerSpec } from "../proto/config/caller.ts";
import {
  type CallerDocument,
  type Documents,
  documentKey,
  type Named,
  type TokenDocument,
} from "../proto/config/documents.ts";
import type { Failure } from "../proto/failure.ts";
import { SECOND } from "../proto/units.ts";
import { digestToken } from "./tokens.ts";
import type { ClientCertificate } from "./workloads/certificate.ts";
import { DeclaredWorkloads } from "./workloads/declared.ts";
import { subjectIn } from "./workloads/id.ts";
import { JwtVerifier } from "./workloads/verifier.ts";

export const MAX_CACHED_TOKENS = 100_000;
/** A JWT takes the place of as many tokens as it is long. */
const TOKEN_LENGTH = 512;
/** Hashing a whole JWT for each request is slow, so the cache finds a token by its end, which is a JWT's signature. */
const CACHE_KEY_LENGTH = 64;
const KEYS_PREFIX = documentKey("issuer-keys", "");
const BEARS_ON_WORKLOADS = /^(caller|issuer|issuer-keys)\//;

/** An authenticated caller. */
export interface Identity {
  readonly caller: Named & CallerSpec;
  /** Left out for the owner, whose token is not stored. */
  readonly tokenId?: string;
  readonly expiresAt?: number;
}

/** The identity that a stored token, a JWT or a client certificate proves. */
export interface TokenIdentity extends Identity {
  readonly caller: CallerDocument;
  /** Set when a relay speaks for this module, whose rights `caller` then holds. */
  readonly module?: string;
  readonly tokenId: string;
  readonly expiresAt: number;
  readonly disabled: boolean;
}

interface DirectoryOptions {
  /** A token that it names is treated as if its caller were disabled. */
  readonly isDenied?: (caller: CallerDocument, tokenId: string) => boolean;
  /** Called when a JWT names a key that its issuer is not known to have. */
  readonly askForKeys?: (issuer: string) => void;
}

/** Finds the caller that a token, a JWT or a client certificate stands for. */
export class Directory {
  readonly #documents: Documents;
  readonly #isDenied: DirectoryOptions["isDenied"];
  readonly #verifier: JwtVerifier;
  // Only good tokens are kept, so a flood of guesses evicts nothing.
  readonly #known = new LRUCache<string, { token: string; identity: TokenIdentity }>({
    maxSize: MAX_CACHED_TOKENS,
    sizeCalculation: ({ token }) => Math.ceil(token.length / TOKEN_LENGTH),
  });
  #knownCertificates = new WeakMap<ClientCertificate, TokenIdentity | Failure>();
  #compiled: DeclaredWorkloads | undefined;

  constructor(documents: Documents, { isDenied, askForKeys = () => {} }: DirectoryOptions = {}) {
    this.#documents = documents;
    this.#isDenied = isDenied;
    this.#verifier = new JwtVerifier(() => this.#workloads, askForKeys);
  }

  /** Undefined for a token that is unknown, revoked or expired. A JWT is unknown until `verify` has passed it. */
  identify(token: string): TokenIdentity | undefined {
    const known = this.#known.get(token.slice(-CACHE_KEY_LENGTH));
    const identity = known?.token === token ? known.identity : this.#lookUp(token);
    return identity && identity.expiresAt > Date.now() ? identity : undefined;
  }

  /** Resolves with why the JWT stands for no caller, if it does not. `client` is the address that it came from. */
  verify(jwt: string, client = ""): Promise<Failure | undefined> {
    return this.#verifier.verify(jwt, client);
  }

  /** Whose it was, if this process took the JWT before it expired. */
  expiredJwt(jwt: string): TokenIdentity | undefined {
    const identity = this.#identityOfJwt(jwt);
    return identity && identity.expiresAt <= Date.now() ? identity : undefined;
  }

  identifyCertificate(certificate: ClientCertificate): TokenIdentity | Failure {
    const { expiresAt } = certificate;
    if (expiresAt <= Date.now())
      return { code: "unauthenticated", detail: "the client certificate has expired; connect again with a new one" };
    let known = this.#knownCertificates.get(certificate);
    if (!known) {
      const found = this.#workloads.byCertificate(certificate);
      known = "code" in found ? found : this.#identityAs(found.caller, found.tokenId, expiresAt);
      this.#knownCertificates.set(certificate, known);
    }
    return known;
  }

  /** Looks up a token that was accepted earlier, to see whether it is still valid. A workload's expiry is not known here. */
  recheck(tokenId: string): TokenIdentity | undefined {
    if (subjectIn(tokenId) !== undefined) {
      const caller = this.#workloads.callerOf(tokenId);
      return caller && this.#identityAs(caller, tokenId, Infinity);
    }
    const token = this.#documents.get("token", tokenId);
    return token && this.#identityOf(token);
  }

  /** The workload that a token id names, or that asked for that token. */
  subjectOf(tokenId: string | undefined): string | undefined {
    return tokenId && (subjectIn(tokenId) ?? subjectIn(this.parentOf(tokenId)));
  }

  /** The token that asked for this one, for a run of `pcx exec`. */
  parentOf(tokenId: string): string | undefined {
    return this.#documents.get("token", tokenId)?.parent;
  }

  /** Call when the configuration, or the deny file, has changed. */
  forget(changedKeys: readonly string[] = []): void {
    this.#known.clear();
    this.#knownCertificates = new WeakMap();
    for (const key of changedKeys) {
      if (BEARS_ON_WORKLOADS.test(key)) this.#compiled = undefined;
      if (key.startsWith(KEYS_PREFIX)) this.#verifier.noteNewKeys(key.slice(KEYS_PREFIX.length));
    }
  }

  get #workloads(): DeclaredWorkloads {
    this.#compiled ??= new DeclaredWorkloads(this.#documents);
    return this.#compiled;
  }

  #lookUp(token: string): TokenIdentity | undefined {
    const { id, hash } = digestToken(token);
    const stored = this.#documents.get("token", id);
    const identity = stored?.hash === hash ? this.#identityOf(stored) : this.#identityOfJwt(token);
    if (identity) this.#known.set(token.slice(-CACHE_KEY_LENGTH), { token, identity });
    return identity;
  }

  #identityOfJwt(jwt: string): TokenIdentity | undefined {
    const signed = this.#verifier.verified(jwt);
    const found = signed && this.#workloads.byJwt(signed);
    if (!found || "code" in found) return undefined;
    return this.#identityAs(found.caller, found.tokenId, (signed.claims.exp as number) * SECOND);
  }

  #identityOf(token: TokenDocument): TokenIdentity | undefined {
    const caller = this.#documents.get("caller", token.workspace, token.caller);
    if (!caller || this.#documents.get("revoked-token", token.id)) return undefined;
    const parent = token.parent === undefined ? undefined : this.recheck(token.parent);
    // pcx.yaml may have given the parent to another caller since.
    const isKin = parent && parent.caller.workspace === token.workspace && parent.caller.name === token.caller;
    if (token.parent !== undefined && !isKin) return undefined;
    const expiresAt = Math.min(token.expiresAt ? Date.parse(token.expiresAt) : Infinity, parent?.expiresAt ?? Infinity);
    return this.#identityAs(caller, token.id, expiresAt);
  }

  #identityAs(caller: CallerDocument, tokenId: string, expiresAt: number): TokenIdentity {
    const isSwitchedOff = this.#documents.get("disabled-caller", caller.workspace, caller.name) !== undefined;
    return { caller, tokenId, expiresAt, disabled: isSwitchedOff || this.#isDenied?.(caller, tokenId) === true };
  }
}
