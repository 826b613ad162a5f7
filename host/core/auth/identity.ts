import type { DenyFile } from "../../../access/deny-file.ts";
import { Directory, type Identity } from "../../../access/directory.ts";
import { nameInFleet } from "../../../access/name-in-fleet.ts";
import { digestToken } from "../../../access/tokens.ts";
import { looksLikeJwt } from "../../../access/workloads/jwt.ts";
import type { Broadcast } from "../../../mesh/mesh.ts";
import type { Documents, Named } from "../../../proto/config/documents.ts";
import { type Failure, PcxError } from "../../../proto/failure.ts";
import { DEFAULT_WORKSPACE } from "../../../proto/fields.ts";

export const OWNER_NAME = "owner";

export const OWNER: Identity = {
  caller: { workspace: DEFAULT_WORKSPACE, name: OWNER_NAME, kind: "person", role: "admin" },
};

/** An admin of the default workspace, who may act in every workspace and on the fleet. */
export function isOperator({ caller }: Identity): boolean {
  return caller.role === "admin" && caller.workspace === DEFAULT_WORKSPACE;
}

const ACCESS_LEVELS = {
  caller: { holds: (): boolean => true, who: "any caller" },
  person: { holds: ({ caller }: Identity): boolean => caller.kind === "person", who: "a person" },
  approver: {
    holds: ({ caller }: Identity): boolean => caller.role === "approver" || caller.role === "admin",
    who: "a person whose role is approver or admin",
  },
  admin: { holds: ({ caller }: Identity): boolean => caller.role === "admin", who: "an admin" },
  operator: { holds: isOperator, who: "an admin of the default workspace" },
} as const;
export type AccessLevel = keyof typeof ACCESS_LEVELS;

export function describeAccess(needed: AccessLevel): string {
  return ACCESS_LEVELS[needed].who;
}

export function hasAccess(identity: Identity, needed: AccessLevel): boolean {
  return ACCESS_LEVELS[needed].holds(identity);
}

export function requireAccess(identity: Identity, needed: AccessLevel): void {
  if (hasAccess(identity, needed)) return;
  throw new PcxError(
    "denied",
    `denied: only ${describeAccess(needed)} may do this, and caller ${identity.caller.name} is not one`,
  );
}

export function authorOf({ caller }: Identity): string {
  return nameInFleet(caller);
}

export function tokenIn(authorization: string | undefined): string {
  return /^(?:bearer|token) +(\S+)$/i.exec(authorization ?? "")?.[1] ?? "";
}

export class ApiAuthenticator {
  readonly directory: Directory;
  readonly #documents: Documents;
  readonly #denyFile: DenyFile;
  readonly #ownerHash: string;

  constructor(documents: Documents, denyFile: DenyFile, ownerToken: string, broadcast: Broadcast) {
    this.directory = new Directory(documents, {
      isDenied: (caller, tokenId) => this.#refusalFor(caller, tokenId) !== undefined,
      askForKeys: (issuer) => broadcast.publish("keys-needed", Buffer.from(issuer)),
    });
    this.#documents = documents;
    this.#denyFile = denyFile;
    this.#ownerHash = digestToken(ownerToken).hash;
  }

  identify(authorization: string | undefined): Identity {
    const identity = this.byToken(tokenIn(authorization));
    if (identity) return identity;
    throw new PcxError(
      "unauthenticated",
      "the request has no valid pcx token; send one as `Authorization: Bearer TOKEN`",
    );
  }

  /** `identify` knows a JWT only after this, which throws if the JWT stands for no caller. */
  async verifyIfNew(authorization: string | undefined, client: string): Promise<void> {
    const token = tokenIn(authorization);
    if (!looksLikeJwt(token) || this.directory.identify(token)) return;
    const failure = await this.directory.verify(token, client);
    if (failure) throw new PcxError(failure.code, failure.detail);
  }

  byToken(token: string): Identity | undefined {
    const identity = this.directory.identify(token);
    if (identity?.disabled) {
      const refusal = this.#refusalFor(identity.caller, identity.tokenId);
      if (refusal) throw new PcxError(refusal.code, refusal.detail);
      throw new PcxError("denied", `denied: caller ${identity.caller.name} is disabled; an admin can enable it`);
    }
    return identity ?? (digestToken(token).hash === this.#ownerHash ? OWNER : undefined);
  }

  /** The people whose tokens, accepted earlier, are still valid. Null stands for the owner's token. */
  peopleFor(tokenIds: readonly string[] | null): Identity[] {
    if (tokenIds === null) return [OWNER];
    return tokenIds
      .flatMap((id) => this.directory.recheck(id) ?? [])
      .filter(({ caller, disabled, expiresAt }) => caller.kind === "person" && !disabled && expiresAt > Date.now());
  }

  disabledPerson({ workspace, name }: Named): Identity | undefined {
    const caller = this.#documents.get("caller", workspace, name);
    return caller?.kind === "person" && this.#documents.get("disabled-caller", workspace, name)
      ? { caller }
      : undefined;
  }

  #refusalFor(caller: Named, tokenId: string): Failure | undefined {
    return this.#denyFile.unreadable ?? this.#denyFile.refusalFor(caller, tokenId, this.directory);
  }
}
