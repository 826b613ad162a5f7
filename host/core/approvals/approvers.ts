/** Who may decide an approval, among those whose role lets them decide at all. */
import type { Identity } from "../../../access/directory.ts";
import type { Approval, ApprovalPolicy } from "../../../proto/api/approvals.ts";
import type { Documents } from "../../../proto/config/documents.ts";
import { isFromProvider } from "../../../proto/config/oidc.ts";
import { PcxError } from "../../../proto/failure.ts";
import { authorOf } from "../auth/identity.ts";

/** A pending approval that names nobody has the present approvers of its kind. */
export function withApprovers(documents: Documents, approval: Approval): Approval {
  if (approval.approvers || approval.status !== "pending") return approval;
  const approvers = approversOfKind(documents, approval);
  return approvers ? { ...approval, approvers } : approval;
}

/** `approval` is as it is stored, with only its own approvers. */
export function requireApprover(documents: Documents, identity: Identity, approval: Approval): void {
  const approvers = approval.approvers ?? approversOfKind(documents, approval);
  if (!approvers) return;
  const { name } = identity.caller;
  const author = authorOf(identity);
  const groups = documents.get("oidc")?.groups ?? {};
  const isNamed = (entry: string): boolean => {
    // An admin can make a caller of any name, so a group's name stands only for its members.
    if (Object.hasOwn(groups, entry)) return documents.get("person", name)?.groups.includes(entry) === true;
    // An email address from the provider is kept in lower case.
    if (isFromProvider(entry) && entry.toLowerCase() === name) return true;
    // A kind's list holds for the whole fleet, where a name alone is that of the default workspace.
    return entry === author || (approval.approvers !== undefined && entry === name);
  };
  if (approvers.some(isNamed)) return;
  throw new PcxError("denied", `denied: only ${approvers.join(" or ")} may decide ${approval.id}, and not ${author}`);
}

function approversOfKind(documents: Documents, { kind }: Approval): string[] | undefined {
  return documents.get("approval-policy")?.approvers?.[kind as keyof ApprovalPolicy["approvers"]];
}
