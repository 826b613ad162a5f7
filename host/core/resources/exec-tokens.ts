/** The token of one run of `pcx exec`. It is renewed in place, so that the run keeps one id and its tunnels stay open. */
import type { Identity } from "../../../access/directory.ts";
import { subjectIn } from "../../../access/workloads/id.ts";
import type { IssuedToken, TokenInfo } from "../../../proto/api/admin.ts";
import type { Documents, TokenDocument } from "../../../proto/config/documents.ts";
import type { ExecTokenLife, NewExecToken } from "../../../proto/exec/api.ts";
import { PcxError } from "../../../proto/failure.ts";
import { durationMs, HOUR, MINUTE } from "../../../proto/units.ts";
import { requireAccess } from "../auth/identity.ts";
import type { Transaction } from "../store/transaction.ts";
import { requireNoPerson } from "./exec-profile.ts";
import { existing } from "./resource.ts";
import { createToken, viewOfToken } from "./tokens.ts";

export const MAX_EXEC_TOKEN_LIFE_MS = HOUR;
/** A laptop that slept can still renew its token. After this long, the run is taken to have been killed. */
export const KEEP_EXPIRED_MS = 7 * 24 * HOUR;
export const MAX_RUNS_PER_TOKEN = 1000;
/** Each is a commit, which every process of the fleet takes in. */
export const MAX_CHANGES_PER_MINUTE = 600;

type Edit<T> = (transaction: Transaction) => T;

/** An admin may act on any run's token. A service or agent may act on those that its own token asked for. */
export class ExecTokens {
  readonly #documents: Documents;
  /** In the current minute, by caller. */
  readonly #changes = new Map<string, number>();
  #minuteBegan = -Infinity;

  constructor(documents: Documents) {
    this.#documents = documents;
  }

  creation(asker: Identity, workspace: string, { caller, ...life }: NewExecToken): Edit<IssuedToken> {
    if (caller !== asker.caller.name) requireAccess(asker, "admin");
    const parent = this.#admit(asker);
    return (transaction) => {
      requireNoPerson(existing(transaction.documents, "caller", { workspace, name: caller }));
      makeRoom(transaction, parent);
      return createToken(
        transaction,
        workspace,
        { caller, expiresIn: `${lifeMsOf(life, asker)}ms` },
        { exec: true, parent },
      );
    };
  }

  renewal(asker: Identity, workspace: string, id: string, life: ExecTokenLife): Edit<TokenInfo> {
    const parent = this.#admit(asker);
    return (transaction) => {
      const token = existingToken(transaction, workspace, id, parent);
      if (transaction.documents.get("revoked-token", id))
        throw new PcxError("denied", `denied: token ${id} was revoked; run the command again for a new one`);
      const renewed = { ...token, expiresAt: new Date(Date.now() + lifeMsOf(life, asker)).toISOString() };
      transaction.put("token", [id], renewed);
      return viewOfToken(transaction.documents, renewed);
    };
  }

  /** This cuts its open requests as revoking does, and leaves no document behind for each run. */
  deletion(asker: Identity, workspace: string, id: string): Edit<void> {
    const parent = this.#admit(asker);
    return (transaction) => transaction.remove("token", existingToken(transaction, workspace, id, parent).id);
  }

  /** Returns the token to whose runs the asker is confined. An admin has none. */
  #admit(asker: Identity): string | undefined {
    const { caller, tokenId } = asker;
    if (caller.kind === "person" || tokenId === undefined) return void requireAccess(asker, "admin");
    if (this.#documents.get("token", tokenId)?.exec)
      throw new PcxError("denied", "denied: a run's token cannot make, renew or end one; use the caller's own token");
    if (performance.now() - this.#minuteBegan >= MINUTE) {
      this.#minuteBegan = performance.now();
      this.#changes.clear();
    }
    const key = `${caller.workspace}/${caller.name}`;
    const count = (this.#changes.get(key) ?? 0) + 1;
    if (count > MAX_CHANGES_PER_MINUTE)
      throw new PcxError("rate_limited", `caller ${caller.name} starts and ends too many runs; try again in a minute`);
    this.#changes.set(key, count);
    return tokenId;
  }
}

/** A run's token ends with its parent. A JWT's expiry is stored nowhere else, so it becomes the token's own. */
function lifeMsOf({ expiresIn }: ExecTokenLife, { tokenId, expiresAt = Infinity }: Identity): number {
  const leftMs = subjectIn(tokenId) === undefined ? Infinity : Math.max(0, Math.floor(expiresAt - Date.now()));
  return Math.min(durationMs(expiresIn), MAX_EXEC_TOKEN_LIFE_MS, leftMs);
}

/** Removes the tokens of runs that were killed. A parent that is at its limit loses all its expired ones. */
function makeRoom(transaction: Transaction, parent: string | undefined): void {
  const expiredForMs = ({ expiresAt = "" }: TokenDocument): number => Date.now() - Date.parse(expiresAt);
  const runs = transaction.documents.list("token").filter(({ exec }) => exec);
  for (const token of runs) if (expiredForMs(token) > KEEP_EXPIRED_MS) transaction.remove("token", token.id);
  const siblings = runs.filter((token) => parent !== undefined && token.parent === parent);
  if (siblings.length < MAX_RUNS_PER_TOKEN) return;
  const expired = siblings.filter((token) => expiredForMs(token) >= 0);
  if (expired.length === 0)
    throw new PcxError("overloaded", `this token has ${MAX_RUNS_PER_TOKEN} live runs; end some, or use another token`);
  for (const { id } of expired) transaction.remove("token", id);
}

function existingToken({ documents }: Transaction, workspace: string, id: string, parent?: string): TokenDocument {
  const token = documents.get("token", id);
  if (token?.exec && token.workspace === workspace && (parent === undefined || token.parent === parent)) return token;
  throw new PcxError("not_found", "no run of `pcx exec` has this token; run the command again for a new one");
}
