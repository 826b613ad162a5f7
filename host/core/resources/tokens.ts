import { digestToken, newToken } from "../../../access/tokens.ts";
import type { IssuedToken, NewToken, TokenInfo } from "../../../proto/api/admin.ts";
import type { Documents, TokenDocument } from "../../../proto/config/documents.ts";
import { PcxError } from "../../../proto/failure.ts";
import { durationMs } from "../../../proto/units.ts";
import type { Transaction } from "../store/transaction.ts";
import { existing } from "./resource.ts";

export function viewOfToken(documents: Documents, { hash: _, ...token }: TokenDocument): TokenInfo {
  if ([token.id, token.parent].some((id) => id && documents.get("revoked-token", id)))
    return { ...token, status: "revoked" };
  return { ...token, status: token.expiresAt && Date.parse(token.expiresAt) <= Date.now() ? "expired" : "active" };
}

export function createToken(
  transaction: Transaction,
  workspace: string,
  { caller, label, expiresIn }: NewToken,
  marks: Pick<TokenDocument, "exec" | "parent"> = {},
): IssuedToken {
  existing(transaction.documents, "caller", { workspace, name: caller });
  const token = newToken();
  const now = Date.now();
  const document: TokenDocument = {
    ...digestToken(token),
    workspace,
    caller,
    label: label || undefined,
    owner: "api",
    createdAt: new Date(now).toISOString(),
    expiresAt: expiresIn && new Date(now + durationMs(expiresIn)).toISOString(),
    ...marks,
  };
  transaction.put("token", [document.id], document);
  return { ...viewOfToken(transaction.documents, document), token };
}

/** For good: the same token stays refused even if a file declares it again. With no workspace, it is found in any. */
export function revokeToken(transaction: Transaction, workspace: string | undefined, id: string): TokenInfo {
  const token = transaction.documents.get("token", id);
  if (!token || (workspace !== undefined && token.workspace !== workspace)) {
    throw new PcxError("not_found", "there is no such token; `pcx token list` shows their ids");
  }
  if (!transaction.documents.get("revoked-token", id))
    transaction.put("revoked-token", [id], { workspace: token.workspace, caller: token.caller });
  return { ...viewOfToken(transaction.documents, token), status: "revoked" };
}
