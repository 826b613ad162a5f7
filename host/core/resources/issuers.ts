import { isDeepStrictEqual } from "node:util";
import type { Identity } from "../../../access/directory.ts";
import type { CallerSpec } from "../../../proto/config/caller.ts";
import type { Documents } from "../../../proto/config/documents.ts";
import { type IssuerInfo, type IssuerSpec, isKeysUrl, keysIn } from "../../../proto/config/issuers.ts";
import { PcxError } from "../../../proto/failure.ts";
import { isOperator } from "../auth/identity.ts";
import type { Transaction } from "../store/transaction.ts";

export function listIssuers(documents: Documents): IssuerInfo[] {
  return documents.list("issuer").map(({ name, url, audience }) => ({
    name,
    url,
    audience: [audience].flat(),
    keys: documents.get("issuer-keys", name)?.keys.map(({ kid = "(no id)" }) => kid) ?? [],
  }));
}

/** Fetched keys outlast an apply, unless the issuer now has them from another source. */
export function declareIssuers(transaction: Transaction, issuers: Readonly<Record<string, IssuerSpec>> = {}): void {
  for (const { name, url, jwks, hasFixedKeys } of transaction.documents.list("issuer")) {
    transaction.remove("issuer", name);
    if (hasFixedKeys || issuers[name]?.url !== url || issuers[name]?.jwks !== jwks)
      transaction.remove("issuer-keys", name);
  }
  for (const [name, { jwks, ...spec }] of Object.entries(issuers)) {
    const keys = jwks === undefined || isKeysUrl(jwks) ? undefined : keysIn(jwks);
    transaction.put("issuer", [name], keys ? { name, ...spec, hasFixedKeys: true } : { name, ...spec, jwks });
    if (keys) transaction.put("issuer-keys", [name], { keys });
  }
}

/**
 * Subjects are the whole fleet's. An admin who could add one to a caller could take another workspace's workload for
 * their own, or shut it out by making it fit two callers. So only an operator may add one.
 */
export function checkNewIdentities(transaction: Transaction, author: Identity): void {
  const added = transaction.changes().flatMap(({ before, after }) => {
    const [had = [], has = []] = [before, after].map((entry) => (entry?.value as CallerSpec | undefined)?.identities);
    return has.filter((identity) => !had.some((old) => isDeepStrictEqual(old, identity)));
  });
  if (added.length > 0 && !isOperator(author))
    throw new PcxError(
      "denied",
      "denied: only an admin of the default workspace may add to a caller's identities; ask one",
    );
  for (const identity of added) {
    if ("issuer" in identity && !transaction.documents.get("issuer", identity.issuer))
      throw new PcxError("invalid", `there is no issuer ${identity.issuer}; declare it under issuers in pcx.yaml`);
  }
}
