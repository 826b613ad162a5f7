/** The token of one run of `pcx exec`. It is renewed in place, so that the run keeps one id and its tunnels stay open. */
import type { IssuedToken, TokenInfo } from "../../../proto/api/admin.ts";
import type { TokenDocument } from "../../../proto/config/documents.ts";
import type { ExecTokenLife, NewExecToken } from "../../../proto/exec/api.ts";
import { PcxError } from "../../../proto/failure.ts";
import { durationMs, HOUR } from "../../../proto/units.ts";
import type { Transaction } from "../store/transaction.ts";
import { createToken, viewOfToken } from "./tokens.ts";

export const MAX_EXEC_TOKEN_LIFE_MS = HOUR;
/** A laptop that slept can still renew its token. After this long, the run is taken to have been killed. */
export const KEEP_EXPIRED_MS = 7 * 24 * HOUR;

function lifeMsOf({ expiresIn }: ExecTokenLife): number {
  return Math.min(durationMs(expiresIn), MAX_EXEC_TOKEN_LIFE_MS);
}

export function createExecToken(transaction: Transaction, workspace: string, wanted: NewExecToken): IssuedToken {
  for (const { id, exec, expiresAt = "" } of transaction.documents.list("token")) {
    if (exec && Date.parse(expiresAt) + KEEP_EXPIRED_MS < Date.now()) transaction.remove("token", id);
  }
  return createToken(transaction, workspace, { ...wanted, expiresIn: `${lifeMsOf(wanted)}ms` }, { exec: true });
}

export function renewExecToken(
  transaction: Transaction,
  workspace: string,
  id: string,
  life: ExecTokenLife,
): TokenInfo {
  const token = existingToken(transaction, workspace, id);
  if (transaction.documents.get("revoked-token", id))
    throw new PcxError("denied", `denied: token ${id} was revoked; run the command again for a new one`);
  const renewed = { ...token, expiresAt: new Date(Date.now() + lifeMsOf(life)).toISOString() };
  transaction.put("token", [id], renewed);
  return viewOfToken(transaction.documents, renewed);
}

/** This cuts its open requests as revoking does, and leaves no document behind for each run. */
export function deleteExecToken(transaction: Transaction, workspace: string, id: string): void {
  transaction.remove("token", existingToken(transaction, workspace, id).id);
}

function existingToken({ documents }: Transaction, workspace: string, id: string): TokenDocument {
  const token = documents.get("token", id);
  if (token?.exec && token.workspace === workspace) return token;
  throw new PcxError("not_found", "no run of `pcx exec` has this token; run the command again for a new one");
}
