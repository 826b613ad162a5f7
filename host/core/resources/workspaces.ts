import type { Workspace } from "../../../proto/api/admin.ts";
import type { Documents } from "../../../proto/config/documents.ts";
import { PcxError } from "../../../proto/failure.ts";
import { DEFAULT_WORKSPACE } from "../../../proto/fields.ts";
import type { Transaction } from "../store/transaction.ts";

/** The default workspace is always there, so it has no document. */
export function listWorkspaces(documents: Documents): Workspace[] {
  return [{ name: DEFAULT_WORKSPACE, owner: "file" }, ...documents.list("workspace")];
}

export function requireWorkspace(documents: Documents, name: string): void {
  if (name === DEFAULT_WORKSPACE || documents.get("workspace", name)) return;
  throw new PcxError(
    "not_found",
    `there is no workspace ${name}; check the name, or make it with \`pcx workspace create\``,
  );
}

export function createWorkspace(transaction: Transaction, name: string): Workspace {
  if (name === DEFAULT_WORKSPACE || transaction.documents.get("workspace", name)) {
    throw new PcxError("conflict", `workspace ${name} already exists; choose another name`);
  }
  const workspace = { name, owner: "api" } as const;
  transaction.put("workspace", [name], workspace);
  return workspace;
}

/** Whether it holds anything that was made through the API. */
export function holdsApiDocuments(documents: Documents, workspace: string): boolean {
  if (documents.list("custom-module", workspace).length > 0) return true;
  return (["connection", "caller", "workflow", "agent"] as const).some((kind) =>
    documents.list(kind, workspace).some(({ owner }) => owner === "api"),
  );
}

export function deleteWorkspace(transaction: Transaction, name: string): void {
  const { documents } = transaction;
  requireWorkspace(documents, name);
  if (documents.get("workspace", name)?.owner !== "api") {
    throw new PcxError("conflict", `workspace ${name} belongs to pcx.yaml, and cannot be deleted here`);
  }
  if (holdsApiDocuments(documents, name)) {
    throw new PcxError(
      "conflict",
      `workspace ${name} still has connections, callers, workflows, agents or custom modules; delete those first`,
    );
  }
  transaction.remove("workspace", name);
}
