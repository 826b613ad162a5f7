/** What connections and callers have in common: a name in a workspace, an owner, a revision, and an off switch. */
import { hash } from "node:crypto";
import type { Documents, DocumentsByKind, Named } from "../../../proto/config/documents.ts";
import { PcxError } from "../../../proto/failure.ts";
import { stringifyJson } from "../../../proto/json.ts";
import type { Transaction } from "../store/transaction.ts";
import { requireWorkspace } from "./workspaces.ts";

export type ResourceKind = "connection" | "caller";

/** A document, and the revision of it that the client last read, if it sent one. */
export interface ResourceRef extends Named {
  readonly ifRevision?: string | undefined;
}

function revisionOf(document: object): string {
  return hash("sha256", stringifyJson(document)).slice(0, 16);
}

export function stateOf(
  documents: Documents,
  kind: ResourceKind,
  document: Named,
): { disabled: boolean; revision: string } {
  const disabled = documents.get(`disabled-${kind}`, document.workspace, document.name) !== undefined;
  return { disabled, revision: revisionOf(document) };
}

export function existing<K extends ResourceKind>(
  documents: Documents,
  kind: K,
  { workspace, name }: Named,
): DocumentsByKind[K] {
  const document = documents.get(kind, workspace, name);
  if (document) return document;
  throw new PcxError(
    "not_found",
    `workspace ${workspace} has no ${kind} ${name}; \`pcx ${kind} list\` shows those it has`,
  );
}

export function requireFreeName(documents: Documents, kind: ResourceKind, { workspace, name }: Named): void {
  requireWorkspace(documents, workspace);
  if (!documents.get(kind, workspace, name)) return;
  throw new PcxError(
    "conflict",
    `${kind} ${name} already exists in workspace ${workspace}; update it, or choose another name`,
  );
}

/** The document, if the API may change it. */
export function editable<K extends ResourceKind>(
  documents: Documents,
  kind: K,
  target: ResourceRef,
): DocumentsByKind[K] {
  const document = existing(documents, kind, target);
  if (document.owner === "file") {
    throw new PcxError(
      "conflict",
      `${kind} ${target.name} is declared in pcx.yaml; change it there, or disable it to stop it now`,
    );
  }
  if (target.ifRevision !== undefined && target.ifRevision !== revisionOf(document)) {
    throw new PcxError("conflict", `${kind} ${target.name} has changed since it was read; read it again, then retry`);
  }
  return document;
}

export function withPatch(spec: object, patch: object): Record<string, unknown> {
  return Object.fromEntries(
    Object.entries({ ...spec, ...patch }).filter(([, value]) => value !== null && value !== undefined),
  );
}

export function setDisabled(transaction: Transaction, kind: ResourceKind, named: Named, disabled: boolean): void {
  const { workspace, name } = existing(transaction.documents, kind, named);
  if (disabled) transaction.put(`disabled-${kind}`, [workspace, name], { workspace });
  else transaction.remove(`disabled-${kind}`, workspace, name);
}

export function removeWithSwitch(transaction: Transaction, kind: ResourceKind, target: ResourceRef): void {
  const { workspace, name } = editable(transaction.documents, kind, target);
  transaction.remove(kind, workspace, name);
  transaction.remove(`disabled-${kind}`, workspace, name);
}
