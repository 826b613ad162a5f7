import type { DenyFile } from "../../../access/deny-file.ts";
import { Directory } from "../../../access/directory.ts";
import { digestToken } from "../../../access/tokens.ts";
import type { CallerSpec } from "../../../proto/config/caller.ts";
import type { Documents, Named } from "../../../proto/config/documents.ts";
import { isFromProvider } from "../../../proto/config/oidc.ts";
import { type Failure, PcxError } from "../../../proto/failure.ts";
import { DEFAULT_WORKSPACE } from "../../../proto/fields.ts";

export const OWNER_NAME = "owner";

/** Whoever sent a request to the API. */
export interface Principal {
  readonly caller: Named & CallerSpec;
  /** The owner's token is not stored, and has none. */
  readonly tokenId?: string;
}

export const OWNER: Principal = {
  caller: { workspace: DEFAULT_WORKSPACE, name: OWNER_NAME, kind: "person", role: "admin" },
};

/** An admin of the default workspace, who may act in every workspace and on the fleet. */
export function isOperator({ caller }: Principal): boolean {
  return caller.role === "admin" && caller.workspace === DEFAULT_WORKSPACE;
}

const STANDINGS = {
  caller: { holds: (): boolean => true, who: "any caller" },
  person: { holds: ({ caller }: Principal): boolean => caller.kind === "person", who: "a person" },
  approver: {
    holds: ({ caller }: Principal): boolean => caller.role === "approver" || caller.role === "admin",
    who: "a person whose role is approver or admin",
  },
  admin: { holds: ({ caller }: Principal): boolean => caller.role === "admin", who: "an admin" },
  operator: { holds: isOperator, who: "an admin of the default workspace" },
} as const;
export type Standing = keyof typeof STANDINGS;

export function describeStanding(needed: Standing): string {
  return STANDINGS[needed].who;
}

export function requireStanding(principal: Principal, needed: Standing): void {
  if (STANDINGS[needed].holds(principal)) return;
  throw new PcxError(
    "denied",
    `denied: only ${describeStanding(needed)} may do this, and caller ${principal.caller.name} is not one`,
  );
}

export function authorOf({ caller }: Principal): string {
  // Someone from the provider is one person, in however many workspaces.
  return caller.workspace === DEFAULT_WORKSPACE || isFromProvider(caller.name)
    ? caller.name
    : `${caller.workspace}/${caller.name}`;
}

export class Principals {
  readonly directory: Directory;
  readonly #documents: Documents;
  readonly #denyFile: DenyFile;
  readonly #ownerHash: string;

  constructor(documents: Documents, denyFile: DenyFile, ownerToken: string) {
    this.directory = new Directory(documents, (caller, tokenId) => this.#barTo(caller, tokenId) !== undefined);
    this.#documents = documents;
    this.#denyFile = denyFile;
    this.#ownerHash = digestToken(ownerToken).hash;
  }

  identify(authorization: string | undefined): Principal {
    const principal = this.byToken(/^(?:bearer|token) +(\S+)$/i.exec(authorization ?? "")?.[1] ?? "");
    if (principal) return principal;
    throw new PcxError(
      "unauthenticated",
      "the request has no good pcx token; send one as `Authorization: Bearer TOKEN`",
    );
  }

  byToken(token: string): Principal | undefined {
    const identity = this.directory.identify(token);
    if (identity?.disabled) {
      const bar = this.#barTo(identity.caller, identity.tokenId);
      if (bar) throw new PcxError(bar.code, bar.detail);
      throw new PcxError("denied", `denied: caller ${identity.caller.name} is disabled; an admin can enable it`);
    }
    return identity ?? (digestToken(token).hash === this.#ownerHash ? OWNER : undefined);
  }

  /** The persons for whom these tokens, shown earlier, are still good. Null is the owner's. */
  standingFor(tokenIds: readonly string[] | null): Principal[] {
    if (tokenIds === null) return [OWNER];
    return tokenIds
      .flatMap((id) => this.directory.recheck(id) ?? [])
      .filter(({ caller, disabled, expiresAt }) => caller.kind === "person" && !disabled && expiresAt > Date.now());
  }

  disabledPerson({ workspace, name }: Named): Principal | undefined {
    const caller = this.#documents.get("caller", workspace, name);
    return caller?.kind === "person" && this.#documents.get("disabled-caller", workspace, name)
      ? { caller }
      : undefined;
  }

  #barTo(caller: Named, tokenId: string): Failure | undefined {
    return this.#denyFile.unreadable ?? this.#denyFile.barTo(caller, tokenId);
  }
}
