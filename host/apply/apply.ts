import { digestToken } from "../../access/tokens.ts";
import type { Change } from "../../mesh/mesh.ts";
import type { Named } from "../../proto/config/documents.ts";
import { type Manifest, workspacesOf } from "../../proto/config/manifest.ts";
import { PcxError } from "../../proto/failure.ts";
import { DEFAULT_WORKSPACE } from "../../proto/fields.ts";
import { storedAlias } from "../../proto/models/alias.ts";
import { putAgent } from "../agents/documents.ts";
import { putModule } from "../core/catalog/declare.ts";
import { forgetToolList } from "../core/catalog/mcp-tool-lists.ts";
import { putCaller } from "../core/resources/callers.ts";
import { declareConnections } from "../core/resources/connections.ts";
import { declareIssuers } from "../core/resources/issuers.ts";
import { holdsApiDocuments } from "../core/resources/workspaces.ts";
import { declareCa } from "../core/store/ca.ts";
import type { Transaction } from "../core/store/transaction.ts";
import { declareNotify } from "../notify/rules.ts";
import { declareProvider } from "../sign-in/people.ts";

/** Makes what the file owns be exactly what it declares. What is disabled or revoked stays so. */
export function applyManifest(transaction: Transaction, manifest: Manifest): Change[] {
  removeWhatTheFileOwns(transaction);
  for (const [workspace, declared] of workspacesOf(manifest)) {
    const { aliases = {}, callers = {}, modules = {}, agents = {} } = declared;
    if (workspace !== DEFAULT_WORKSPACE) transaction.put("workspace", [workspace], { name: workspace, owner: "file" });
    declareConnections(transaction, workspace, declared);
    declareNotify(transaction, workspace, declared.notify);
    for (const [name, targets] of Object.entries(aliases))
      transaction.put("alias", [workspace, name], { workspace, name, owner: "file", ...storedAlias(targets) });
    for (const [name, spec] of Object.entries(declared.exports ?? {}))
      transaction.put("export", [workspace, name], { workspace, name, ...spec });
    for (const [name, config] of Object.entries(modules)) putModule(transaction, { workspace, name }, config);
    for (const [name, spec] of Object.entries(agents)) putAgent(transaction, { workspace, name }, spec, "file");
    for (const [name, { token = [], ...spec }] of Object.entries(callers)) {
      putCaller(transaction, { workspace, name }, spec, "file");
      for (const each of [token].flat()) declareToken(transaction, { workspace, name }, each);
    }
  }
  for (const module of transaction.documents.list("module")) {
    if (!transaction.removes("module", module.workspace, module.name)) continue;
    transaction.remove("module-settings", module.workspace, module.name);
    if (module.command || module.mcp) forgetToolList(transaction, module);
  }
  declareIssuers(transaction, manifest.issuers);
  declareProvider(transaction, manifest.oidc);
  declareCa(transaction, manifest.ca);
  if (manifest.approvals) transaction.put("approval-policy", [], manifest.approvals);
  else transaction.remove("approval-policy");
  if (manifest.customModules) transaction.put("custom-policy", [], manifest.customModules);
  else transaction.remove("custom-policy");
  for (const [name, config] of Object.entries(manifest.nodes ?? {}))
    transaction.put("node", [name], { name, ...config });
  for (const { id, workspace, caller, owner } of transaction.documents.list("token")) {
    if (owner === "api" && transaction.removes("caller", workspace, caller)) transaction.remove("token", id);
  }
  return transaction.changes();
}

/** What is declared again is put back, and so is no change. */
function removeWhatTheFileOwns(transaction: Transaction): void {
  const { documents } = transaction;
  for (const kind of ["connection", "template", "alias", "caller", "module", "agent"] as const) {
    for (const { workspace, name, owner } of documents.list(kind))
      if (owner === "file") transaction.remove(kind, workspace, name);
  }
  for (const { workspace, name } of documents.list("export")) transaction.remove("export", workspace, name);
  for (const { workspace } of documents.list("notify")) transaction.remove("notify", workspace);
  for (const { name } of documents.list("node")) transaction.remove("node", name);
  for (const { id, owner } of documents.list("token")) if (owner === "file") transaction.remove("token", id);
  for (const { name } of documents.list("workspace").filter(({ owner }) => owner === "file")) {
    if (holdsApiDocuments(documents, name)) transaction.put("workspace", [name], { name, owner: "api" });
    else transaction.remove("workspace", name);
  }
}

function declareToken(transaction: Transaction, { workspace, name }: Named, token: string): void {
  const digest = digestToken(token);
  const stored = transaction.documents.get("token", digest.id);
  if (stored?.owner === "api") {
    // Issued for this caller and then written into the file: it keeps its expiry.
    if (stored.workspace === workspace && stored.caller === name) return;
    throw new PcxError(
      "conflict",
      `the token of caller ${name} was issued to ${stored.caller}; give each caller its own`,
    );
  }
  const createdAt = stored?.createdAt ?? new Date().toISOString();
  transaction.put("token", [digest.id], { ...digest, workspace, caller: name, owner: "file", createdAt });
}
