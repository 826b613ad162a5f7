/** Requests for a lasting approval. They are configuration, so each is made in the same commit as what it is about. */
import { hash, randomBytes } from "node:crypto";
import type { Approval, Ask, SubjectDocument } from "../../../proto/api/approvals.ts";
import type { Documents } from "../../../proto/config/documents.ts";
import { stringifyJson } from "../../../proto/json.ts";
import type { Transaction } from "../store/transaction.ts";

/** Older ones remain in the audit log. */
export const KEPT_REQUESTS = 20;

export type Subject = Pick<Approval, "workspace" | "kind" | "subject">;
export type ApprovalRequest = Subject & Pick<Approval, "asks" | "detail">;
export type Verdict = Pick<Approval, "decidedBy" | "decidedAt" | "comment">;

export function hashOfRequest({ workspace, kind, subject, asks, detail }: ApprovalRequest): string {
  return hash("sha256", stringifyJson([workspace, kind, subject, asks, detail]));
}

export function approvalStateOf(documents: Documents, { workspace, kind, subject }: Subject): SubjectDocument {
  return documents.get("approval-subject", workspace, kind, subject) ?? { workspace, withdrawals: 0, requests: [] };
}

export function approvalInForce(documents: Documents, subject: Subject): Approval | undefined {
  return find(documents, subject, approvalStateOf(documents, subject).approved);
}

/**
 * A pending request is compared with the approval in force now, which a rollback or a withdrawal may have changed.
 * A workflow's is about its latest version, which may be newer than the request.
 */
export function withCurrentDifference(documents: Documents, approval: Approval): Approval {
  const { status, kind, workspace, subject } = approval;
  if (status !== "pending") return approval;
  const workflow = kind === "workflow" ? documents.get("workflow", workspace, subject) : undefined;
  return { ...approval, ...differenceOf(documents, approval), ...(workflow && { version: workflow.latest.number }) };
}

function differenceOf(
  documents: Documents,
  request: ApprovalRequest,
): Pick<Approval, "added" | "removed" | "previous"> {
  const { id: previous, asks: before = [] } = approvalInForce(documents, request) ?? {};
  return { added: without(request.asks, before), removed: without(before, request.asks), previous };
}

/** Takes the place of the subject's pending request, unless that one asks for exactly the same. */
export function requestApproval(transaction: Transaction, request: ApprovalRequest, author: string): Approval {
  const { documents } = transaction;
  const state = approvalStateOf(documents, request);
  const pending = find(documents, request, state.pending);
  const digest = hashOfRequest(request);
  if (pending?.hash === digest)
    return save(transaction, { ...pending, askedBy: [...new Set([...pending.askedBy, author])] });
  if (pending) save(transaction, { ...pending, status: "superseded" });

  const approval = save(transaction, {
    id: `apr_${randomBytes(6).toString("hex")}`,
    ...request,
    status: "pending",
    hash: digest,
    ...differenceOf(documents, request),
    askedBy: [author],
    askedAt: new Date().toISOString(),
  });
  const stale = state.requests.slice(0, 1 - KEPT_REQUESTS).filter((id) => id !== state.approved);
  for (const id of stale) transaction.remove("approval", request.workspace, id);
  const requests = [...state.requests.filter((id) => !stale.includes(id)), approval.id];
  updateState(transaction, request, { pending: approval.id, requests });
  return approval;
}

/** For a subject that no longer needs what it last asked for. */
export function dropRequest(transaction: Transaction, subject: Subject): void {
  const pending = find(transaction.documents, subject, approvalStateOf(transaction.documents, subject).pending);
  if (!pending) return;
  save(transaction, { ...pending, status: "superseded" });
  updateState(transaction, subject, { pending: undefined });
}

/** For a subject that is being removed. */
export function forgetSubject(transaction: Transaction, subject: Subject): void {
  const { approved, pending, withdrawals } = approvalStateOf(transaction.documents, subject);
  for (const id of [approved, pending]) {
    const approval = find(transaction.documents, subject, id);
    if (approval) save(transaction, { ...approval, status: "superseded" });
  }
  updateState(transaction, subject, { approved: undefined, pending: undefined, withdrawals: withdrawals + 1 });
}

export function recordVerdict(
  transaction: Transaction,
  approval: Approval,
  status: "approved" | "rejected" | "withdrawn",
  verdict: Verdict,
): Approval {
  const { documents } = transaction;
  const earlier = approvalInForce(documents, approval);
  if (status === "approved" && earlier) save(transaction, { ...earlier, status: "superseded" });
  const changes = {
    approved: { approved: approval.id, pending: undefined },
    rejected: { pending: undefined },
    withdrawn: { approved: undefined, withdrawals: approvalStateOf(documents, approval).withdrawals + 1 },
  };
  updateState(transaction, approval, changes[status]);
  return save(transaction, { ...approval, status, ...verdict });
}

/** Puts an approval that a later one had superseded back in force. A pending request stays pending. */
export function reinstate(transaction: Transaction, approval: Approval): void {
  const current = approvalInForce(transaction.documents, approval);
  if (current) save(transaction, { ...current, status: "superseded" });
  save(transaction, { ...approval, status: "approved" });
  const requests = [...new Set([...approvalStateOf(transaction.documents, approval).requests, approval.id])];
  updateState(transaction, approval, { approved: approval.id, requests });
}

function find(documents: Documents, { workspace }: Subject, id: string | undefined): Approval | undefined {
  return id === undefined ? undefined : documents.get("approval", workspace, id);
}

function save(transaction: Transaction, approval: Approval): Approval {
  transaction.put("approval", [approval.workspace, approval.id], approval);
  return approval;
}

function updateState(transaction: Transaction, subject: Subject, change: Partial<SubjectDocument>): void {
  const state = { ...approvalStateOf(transaction.documents, subject), ...change };
  transaction.put("approval-subject", [subject.workspace, subject.kind, subject.subject], state);
}

function without(asks: readonly Ask[], others: readonly Ask[]): Ask[] {
  const known = new Set(others.map(({ text, effect }) => `${effect} ${text}`));
  return asks.filter(({ text, effect }) => !known.has(`${effect} ${text}`));
}
