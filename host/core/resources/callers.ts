import type { Caller, CallerPatch } from "../../../proto/api/admin.ts";
import { CallerSpec } from "../../../proto/config/caller.ts";
import type { CallerDocument, Documents, Named, Owner } from "../../../proto/config/documents.ts";
import { PcxError } from "../../../proto/failure.ts";
import { parse } from "../../../proto/validation.ts";
import { OWNER_NAME } from "../auth/identity.ts";
import type { Transaction } from "../store/transaction.ts";
import { editable, type ResourceRef, removeWithSwitch, stateOf, withPatch } from "./resource.ts";

export function viewOfCaller(documents: Documents, document: CallerDocument): Caller {
  return { ...document, ...stateOf(documents, "caller", document) };
}

export function putCaller(transaction: Transaction, { workspace, name }: Named, spec: CallerSpec, owner: Owner): void {
  if (name === OWNER_NAME)
    throw new PcxError("invalid", `the caller name ${name} stands for whoever runs pcx; choose another`);
  transaction.put("caller", [workspace, name], { workspace, name, owner, ...spec });
}

export function updateCaller(transaction: Transaction, target: ResourceRef, patch: CallerPatch): void {
  const { workspace, name, owner, ...spec } = editable(transaction.documents, "caller", target);
  putCaller(transaction, { workspace, name }, parse(CallerSpec, withPatch(spec, patch)), owner);
}

/** Its tokens go too, or they would come back to life with a new caller of the same name. */
export function deleteCaller(transaction: Transaction, target: ResourceRef): void {
  removeWithSwitch(transaction, "caller", target);
  for (const { id, workspace, caller } of transaction.documents.list("token")) {
    if (workspace === target.workspace && caller === target.name) transaction.remove("token", id);
  }
}
