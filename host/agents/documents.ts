/** Agents in the configuration. */
import type { AgentView } from "../../proto/agent/port.ts";
import type { AgentDocument, AgentSpec } from "../../proto/agent/spec.ts";
import type { Documents, Named, Owner } from "../../proto/config/documents.ts";
import { PcxError } from "../../proto/failure.ts";
import type { OnVerdict } from "../core/approvals/approvals.ts";
import { approvalStateOf, forgetSubject, type Subject } from "../core/approvals/requests.ts";
import type { Transaction } from "../core/store/transaction.ts";
import { withPreset } from "./presets.ts";

export const APPROVAL_KIND = "agent";

export function subjectOf({ workspace, name }: Named): Subject {
  return { workspace, kind: APPROVAL_KIND, subject: name };
}

export function existingAgent(documents: Documents, { workspace, name }: Named): AgentDocument {
  const document = documents.get("agent", workspace, name);
  if (document) return document;
  throw new PcxError("not_found", `workspace ${workspace} has no agent ${name}; \`pcx agent list\` shows those it has`);
}

export function viewOfAgent(documents: Documents, document: AgentDocument): AgentView {
  const { name, owner, active: definition } = document;
  const { pending: approval } = approvalStateOf(documents, subjectOf(document));
  const status = definition ? "active" : "unapproved";
  return { name, owner, status, description: definition?.description, definition, approval };
}

/** For a definition that needs nobody's approval. It takes the place of any that had or awaited one. */
export function putAgent(transaction: Transaction, named: Named, spec: AgentSpec, owner: Owner): void {
  transaction.put("agent", [named.workspace, named.name], { ...named, owner, active: withPreset(spec) });
  endApprovals(transaction, named);
}

export function endApprovals(transaction: Transaction, named: Named): void {
  const { approved, pending } = approvalStateOf(transaction.documents, subjectOf(named));
  if (approved ?? pending) forgetSubject(transaction, subjectOf(named));
}

export const onVerdict: OnVerdict = (transaction, { workspace, subject: name, status, detail }) => {
  if (status === "rejected") return;
  const active = status === "approved" ? (detail as AgentSpec) : undefined;
  transaction.put("agent", [workspace, name], { workspace, name, owner: "api", active });
};
