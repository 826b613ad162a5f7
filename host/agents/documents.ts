/** Agents in the configuration. */
import type { AgentSpec } from "../../proto/agent/spec.ts";
import type { Named, Owner } from "../../proto/documents.ts";
import type { OnVerdict } from "../approvals/approvals.ts";
import { forgetSubject, type Subject, standingOf } from "../approvals/requests.ts";
import type { Transaction } from "../store/transaction.ts";
import { withPreset } from "./presets.ts";

export const APPROVAL_KIND = "agent";

export function subjectOf({ workspace, name }: Named): Subject {
  return { workspace, kind: APPROVAL_KIND, subject: name };
}

/** For a definition that needs nobody's approval. It takes the place of any that had or awaited one. */
export function putAgent(transaction: Transaction, named: Named, spec: AgentSpec, owner: Owner): void {
  transaction.put("agent", [named.workspace, named.name], { ...named, owner, active: withPreset(spec) });
  endApprovals(transaction, named);
}

export function endApprovals(transaction: Transaction, named: Named): void {
  const { approved, pending } = standingOf(transaction.documents, subjectOf(named));
  if (approved ?? pending) forgetSubject(transaction, subjectOf(named));
}

export const onVerdict: OnVerdict = (transaction, { workspace, subject: name, status, detail }) => {
  if (status === "rejected") return;
  const active = status === "approved" ? (detail as AgentSpec) : undefined;
  transaction.put("agent", [workspace, name], { workspace, name, owner: "api", active });
};
