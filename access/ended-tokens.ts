import type { Documents } from "../proto/config/documents.ts";
import type { TrafficRecord } from "../proto/telemetry/traffic.ts";
import { MINUTE } from "../proto/units.ts";
import type { Directory } from "./directory.ts";
import { digestToken } from "./tokens.ts";
import { subjectIn } from "./workloads/id.ts";

/** In one minute, by one process. Each token has its own share, so that a flood with one hides no other. */
export const MAX_RECORDED_TOKENS = 1000;
export const MAX_RECORDED_CLIENTS = 10;

/** What a record says of the request that showed the token. */
export type RefusedRequest = Pick<TrafficRecord, "requestId" | "client" | "method" | "status"> &
  Partial<Pick<TrafficRecord, "host" | "port" | "path">>;

interface EndedToken {
  readonly tokenId: string;
  readonly subject?: string | undefined;
  readonly workspace: string;
  /** Unknown for a revoked token that has since been removed. */
  readonly caller: string | undefined;
  readonly status: "revoked" | "expired";
}

/** Records who still shows a token that was revoked or has expired: once a minute for each token and client. */
export class EndedTokens {
  readonly #documents: Documents;
  readonly #jwts: Pick<Directory, "expiredJwt">;
  readonly #addRefusal: (record: object) => void;
  readonly #clientsByToken = new Map<string, Set<string | undefined>>();
  #minuteBegan = -Infinity;

  constructor(documents: Documents, jwts: Pick<Directory, "expiredJwt">, addRefusal: (record: object) => void) {
    this.#documents = documents;
    this.#jwts = jwts;
    this.#addRefusal = addRefusal;
  }

  /** Takes a token that was refused. One that pcx never issued leaves no record, so guesses cannot fill the log. */
  note(token: string, describe: () => RefusedRequest): void {
    const ended = this.#findJwt(token) ?? this.#findStored(token);
    if (!ended) return;
    const request = describe();
    if (!this.#isNew(ended.tokenId, request.client)) return;
    const { status, ...who } = ended;
    this.#addRefusal({
      ...request,
      at: new Date().toISOString(),
      ...who,
      verdict: "denied",
      rule: `token ${status}`,
      code: "unauthenticated",
      detail: `${request.client ?? "a client"} still shows the ${status} token ${who.tokenId}; give it a new one`,
      totalMs: 0,
    });
  }

  #findJwt(jwt: string): EndedToken | undefined {
    const identity = this.#jwts.expiredJwt(jwt);
    if (!identity) return undefined;
    const { tokenId, caller } = identity;
    return {
      workspace: caller.workspace,
      caller: caller.name,
      tokenId,
      subject: subjectIn(tokenId),
      status: "expired",
    };
  }

  #findStored(token: string): EndedToken | undefined {
    const documents = this.#documents;
    const { id: tokenId, hash } = digestToken(token);
    const stored = documents.get("token", tokenId);
    if (stored && stored.hash !== hash) return undefined;
    // A run's token ends with the one that asked for it.
    const ids = stored?.parent === undefined ? [tokenId] : [tokenId, stored.parent];
    const revocation = ids.map((id) => documents.get("revoked-token", id)).find(Boolean);
    if (revocation) return { workspace: revocation.workspace, caller: stored?.caller, tokenId, status: "revoked" };
    const hasExpired = ids.some((id) => Date.parse(documents.get("token", id)?.expiresAt ?? "") <= Date.now());
    if (!stored || !hasExpired) return undefined;
    return { workspace: stored.workspace, caller: stored.caller, tokenId, status: "expired" };
  }

  #isNew(tokenId: string, client: string | undefined): boolean {
    if (performance.now() - this.#minuteBegan >= MINUTE) {
      this.#minuteBegan = performance.now();
      this.#clientsByToken.clear();
    }
    const known = this.#clientsByToken.get(tokenId);
    if (!known && this.#clientsByToken.size >= MAX_RECORDED_TOKENS) return false;
    const clients = known ?? new Set();
    if (clients.has(client) || clients.size >= MAX_RECORDED_CLIENTS) return false;
    this.#clientsByToken.set(tokenId, clients.add(client));
    return true;
  }
}
