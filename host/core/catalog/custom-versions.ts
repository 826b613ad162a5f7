/** A custom module's versions, as the configuration holds them. Only a person's decision makes one serve. */
import { isDeepStrictEqual } from "node:util";
import type { Approval } from "../../../proto/api/approvals.ts";
import {
  APPROVAL_KIND,
  type CustomModuleDocument,
  type Version,
  type VersionDocument,
} from "../../../proto/api/custom-modules.ts";
import type { Documents, Named } from "../../../proto/config/documents.ts";
import { PcxError } from "../../../proto/failure.ts";
import {
  type ApprovalRequest,
  approvalStateOf,
  dropRequest,
  forgetSubject,
  reinstate,
  requestApproval,
  type Subject,
} from "../approvals/requests.ts";
import { requireWorkspace } from "../resources/workspaces.ts";
import type { Transaction } from "../store/transaction.ts";

export const KEPT_APPROVED_VERSIONS = 10;
export const MAX_MODULES_IN_WORKSPACE = 1000;

export type NewModuleVersion = Omit<VersionDocument, "number" | "request" | "approval">;

export function subjectOf({ workspace, name }: Named): Subject {
  return { workspace, kind: APPROVAL_KIND, subject: name };
}

export function customModule(documents: Documents, { workspace, name }: Named): CustomModuleDocument {
  const module = documents.get("custom-module", workspace, name);
  if (module) return module;
  throw new PcxError(
    "not_found",
    `workspace ${workspace} has no custom module ${name}; \`pcx module list\` shows those it has`,
  );
}

/** Oldest first. */
export function versionsOf(documents: Documents, { workspace, name }: Named): VersionDocument[] {
  return documents.list("module-version", workspace, name).sort((a, b) => a.number - b.number);
}

/** The one that serves, or else the last that was installed. Both are always kept. */
export function currentVersion(
  documents: Documents,
  { workspace, name, serving, latest }: CustomModuleDocument,
): VersionDocument {
  return documents.get("module-version", workspace, name, String(serving ?? latest)) as VersionDocument;
}

/** The hashes of the code that an install may repeat: that of the version that serves, and of the latest. */
export function currentPackages(documents: Documents, { workspace, name }: Named): string[] {
  const { serving, latest } = documents.get("custom-module", workspace, name) ?? {};
  return [serving, latest].flatMap(
    (number) => documents.get("module-version", workspace, name, String(number))?.source.custom ?? [],
  );
}

export function packagesOf({ source }: Pick<VersionDocument, "source">): string[] {
  return [...new Set(source.dependencies.map(({ name, version }) => `${name}@${version}`))].sort();
}

export function viewOfVersion(documents: Documents, stored: VersionDocument): Version {
  const { workspace, number, version, source, tests, request, approval, installedBy, installedAt } = stored;
  const unapproved = documents.get("approval", workspace, request)?.status ?? "superseded";
  const status = customModule(documents, stored).serving === number ? "serving" : approval ? "approved" : unapproved;
  const { runtime, custom } = source;
  return {
    number,
    version,
    status: status as Version["status"],
    runtime,
    package: custom,
    packages: packagesOf(stored),
    tests,
    approval: request,
    installedBy,
    installedAt,
  };
}

export function checkNameIsFree(documents: Documents, { workspace, name }: Named): void {
  if (documents.get("module", workspace, name))
    throw new PcxError("conflict", `module ${name} is declared in pcx.yaml; give yours another id`);
}

/** It takes the place of a version that still waits. Installing what already serves needs no approval. */
export function addVersion(
  transaction: Transaction,
  candidate: NewModuleVersion,
  request: ApprovalRequest,
): { number: number; approval: string | null } {
  const { documents } = transaction;
  const { workspace, name } = candidate;
  requireWorkspace(documents, workspace);
  checkNameIsFree(documents, candidate);
  const module = documents.get("custom-module", workspace, name) ?? { workspace, name, latest: 0 };
  if (module.latest === 0 && documents.list("custom-module", workspace).length >= MAX_MODULES_IN_WORKSPACE)
    throw new PcxError(
      "too_large",
      `workspace ${workspace} has ${MAX_MODULES_IN_WORKSPACE} custom modules; remove one first`,
    );

  const serving = module.serving !== undefined && currentVersion(documents, module);
  if (serving && isDeepStrictEqual(serving.source, candidate.source)) {
    dropRequest(transaction, request);
    return { number: serving.number, approval: null };
  }
  const { id } = requestApproval(transaction, request, candidate.installedBy);
  const versions = versionsOf(documents, module);
  const same = versions.find((version) => version.request === id);
  if (same) return { number: same.number, approval: id };

  const kept = versions.filter(({ approval }) => approval).slice(-KEPT_APPROVED_VERSIONS);
  for (const version of versions)
    if (!kept.includes(version) && version.number !== module.serving) removeVersion(transaction, version);
  const number = module.latest + 1;
  putVersion(transaction, { ...candidate, number, request: id });
  putModule(transaction, { ...module, latest: number });
  return { number, approval: id };
}

export function versionAskedFor(documents: Documents, { id, workspace, subject: name }: Approval): VersionDocument {
  const version = versionsOf(documents, { workspace, name }).find(({ request }) => request === id);
  if (version) return version;
  throw new PcxError("conflict", `the version that ${id} is about is gone; install it again`);
}

export function onVerdict(transaction: Transaction, approval: Approval): void {
  if (approval.status === "rejected") return;
  const version = versionAskedFor(transaction.documents, approval);
  const module = customModule(transaction.documents, version);
  const isApproved = approval.status === "approved";
  putVersion(transaction, { ...version, approval: isApproved ? approval : undefined });
  putModule(transaction, { ...module, serving: isApproved ? version.number : undefined });
}

/** A version that a person approved, and nobody has withdrawn. */
export function rollbackTarget(documents: Documents, named: Named, number: number | undefined): VersionDocument {
  const { name, serving = Infinity } = customModule(documents, named);
  const approved = versionsOf(documents, named).filter(({ approval }) => approval);
  const version = approved.findLast((each) => (number ? each.number === number : each.number < serving));
  if (version) return version;
  const wanted = number ? `approved version number ${number}` : "earlier approved version";
  throw new PcxError("conflict", `module ${name} has no ${wanted}; \`pcx module show ${name}\` lists those it has`);
}

export function rollBack(transaction: Transaction, named: Named, number: number): void {
  reinstate(transaction, rollbackTarget(transaction.documents, named, number).approval as Approval);
  putModule(transaction, { ...customModule(transaction.documents, named), serving: number });
}

export function setDisabled(transaction: Transaction, named: Named, disabled: boolean): void {
  putModule(transaction, { ...customModule(transaction.documents, named), disabled: disabled || undefined });
}

export function removeModule(transaction: Transaction, named: Named): void {
  const module = customModule(transaction.documents, named);
  for (const version of versionsOf(transaction.documents, module)) removeVersion(transaction, version);
  transaction.remove("custom-module", module.workspace, module.name);
  forgetSubject(transaction, subjectOf(module));
}

/** Undefined unless it is a custom module of which no version serves. */
export function whyUnapproved(documents: Documents, named: Named): string | undefined {
  const module = documents.get("custom-module", named.workspace, named.name);
  if (!module || module.serving !== undefined) return undefined;
  const { pending } = approvalStateOf(documents, subjectOf(named));
  return `module ${named.name} has no approved version; ${pending ? `a person must approve ${pending}` : "install one"}`;
}

function putModule(transaction: Transaction, module: CustomModuleDocument): void {
  transaction.put("custom-module", [module.workspace, module.name], module);
}

function putVersion(transaction: Transaction, version: VersionDocument): void {
  transaction.put("module-version", [version.workspace, version.name, String(version.number)], version);
}

function removeVersion(transaction: Transaction, { workspace, name, number }: VersionDocument): void {
  transaction.remove("module-version", workspace, name, String(number));
}
