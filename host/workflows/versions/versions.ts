/** A workflow's versions in the configuration. A version runs only while an approval holds all that it asks for. */
import type { Approval } from "../../../proto/api/approvals.ts";
import type { Documents, Named, Owner } from "../../../proto/config/documents.ts";
import { PcxError } from "../../../proto/failure.ts";
import type { Added } from "../../../proto/workflow/api.ts";
import type {
  CurrentVersion,
  Permission,
  WaitingWorkflow,
  WorkflowDocument,
} from "../../../proto/workflow/documents.ts";
import type { OnVerdict } from "../../core/approvals/approvals.ts";
import {
  approvalInForce,
  approvalStateOf,
  dropRequest,
  forgetSubject,
  requestApproval,
  type Subject,
} from "../../core/approvals/requests.ts";
import type { Transaction } from "../../core/store/transaction.ts";
import { ownedByFile } from "../../core/store/transaction.ts";
import { askOf, beyond, triggerPermissions } from "../permissions/coverage.ts";
import type { Compiled } from "./compile.ts";
import { requestedBy } from "./compile.ts";

/** Older ones stay stored while a run may have them. */
export const LISTED_VERSIONS = 50;

export const APPROVAL_KIND = "workflow";

/** A version whose blob is stored. */
export interface NewWorkflowVersion {
  readonly workspace: string;
  readonly hash: string;
  readonly compiled: Compiled;
}

export function subjectOf({ workspace, name }: Named): Subject {
  return { workspace, kind: APPROVAL_KIND, subject: name };
}

export function permissionsOf(approval: Approval | undefined): readonly Permission[] {
  return (approval?.detail ?? []) as Permission[];
}

export function approvedPermissions(documents: Documents, workflow: Named): readonly Permission[] {
  return permissionsOf(approvalInForce(documents, subjectOf(workflow)));
}

/** A trigger that is running counts as approved, also under an approval that was stored without its triggers. */
function grantedBy(approval: Approval | undefined, { active }: WorkflowDocument): Permission[] {
  return [...permissionsOf(approval), ...triggerPermissions(active?.on)];
}

export function existingWorkflow(documents: Documents, { workspace, name }: Named): WorkflowDocument {
  const document = documents.get("workflow", workspace, name);
  if (document) return document;
  throw new PcxError(
    "not_found",
    `workspace ${workspace} has no workflow ${name}; \`pcx workflow list\` shows those it has`,
  );
}

export function addVersion(
  transaction: Transaction,
  { workspace, hash, compiled }: NewWorkflowVersion,
  owner: Owner,
  author: string,
): Added {
  const { documents } = transaction;
  const { name, description, on, concurrency } = compiled.file;
  const subject = subjectOf({ workspace, name });
  const stored = documents.get("workflow", workspace, name);
  const isSame = stored?.latest.hash === hash;
  if (stored?.owner === "file" && owner === "api" && !isSame) throw ownedByFile(`workflow ${name}`);

  const addedAt = new Date().toISOString();
  const number = (stored?.latest.number ?? 0) + 1;
  const latest = isSame ? stored.latest : { number, hash, addedBy: author, addedAt, description, on, concurrency };
  const earlier = isSame
    ? stored.earlier
    : stored
      ? [...stored.earlier, bare(stored.latest)].slice(-LISTED_VERSIONS)
      : [];
  const document = {
    workspace,
    name,
    owner: stored?.owner === "file" ? "file" : owner,
    latest,
    active: stored?.active,
    earlier,
  } as const;
  const requested = requestedBy(compiled);
  const asks = requested.map(askOf);
  const isCovered = beyond(grantedBy(approvalInForce(documents, subject), document), requested).length === 0;
  transaction.put("workflow", [workspace, name], isCovered ? activated(document) : document);

  const added = { name, version: latest.number, asks };
  if (isCovered) {
    dropRequest(transaction, subject);
    return { ...added, approval: null };
  }
  // The file is applied at each start, which must not ask again for what a person has refused.
  if (isSame && owner === "file") return { ...added, approval: approvalStateOf(documents, subject).pending ?? null };
  return {
    ...added,
    approval: requestApproval(transaction, { ...subject, asks, detail: requested }, author).id,
  };
}

export function removeWorkflow(transaction: Transaction, named: Named, owner: Owner): void {
  const { workspace, name } = named;
  if (existingWorkflow(transaction.documents, named).owner !== owner) throw ownedByFile(`workflow ${name}`);
  for (const kind of ["workflow", "paused-workflow", "webhook"] as const) transaction.remove(kind, workspace, name);
  forgetSubject(transaction, subjectOf(named));
}

/** Makes the workflows that the file owns be exactly these. One that waits keeps the version that it has. */
export function applyWorkflows(
  transaction: Transaction,
  candidates: readonly NewWorkflowVersion[],
  waiting: readonly WaitingWorkflow[],
  author: string,
): void {
  for (const { workspace, name } of transaction.documents.list("waiting-workflow"))
    transaction.remove("waiting-workflow", workspace, name);
  for (const document of waiting) {
    const { workspace, name, blob } = document;
    const stored = transaction.documents.get("waiting-workflow", workspace, name);
    transaction.put("waiting-workflow", [workspace, name], stored?.blob === blob ? stored : document);
  }
  const declared = new Set([
    ...candidates.map(({ workspace, compiled }) => `${workspace}/${compiled.file.name}`),
    ...waiting.map(({ workspace, name }) => `${workspace}/${name}`),
  ]);
  for (const document of transaction.documents.list("workflow")) {
    if (document.owner === "file" && !declared.has(`${document.workspace}/${document.name}`))
      removeWorkflow(transaction, document, "file");
  }
  for (const candidate of candidates) addVersion(transaction, candidate, "file", author);
}

/** A pending request is always that of the latest version. */
export const onVerdict: OnVerdict = (transaction, approval) => {
  const { id, workspace, subject: name, status } = approval;
  const document = existingWorkflow(transaction.documents, { workspace, name });
  if (status === "approved") {
    const [unseen] = beyond(grantedBy(approval, document), triggerPermissions(document.latest.on));
    if (unseen)
      throw new PcxError(
        "conflict",
        `${id} does not say that ${name} would ${askOf(unseen).text}; \`pcx workflow add\` its file again, and approve that request`,
      );
    transaction.put("workflow", [workspace, name], activated(document));
  }
  if (status === "withdrawn") transaction.put("workflow", [workspace, name], { ...document, active: undefined });
};

function activated(document: WorkflowDocument): WorkflowDocument {
  const { latest, active } = document;
  return active?.number === latest.number
    ? document
    : { ...document, active: { ...latest, since: new Date().toISOString() } };
}

function bare({ number, hash, addedBy, addedAt }: CurrentVersion): WorkflowDocument["earlier"][number] {
  return { number, hash, addedBy, addedAt };
}
