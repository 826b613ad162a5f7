import { z } from "zod";
import { AgentSpec } from "../agent/spec.ts";
import { ApprovalPolicy } from "../api/approvals.ts";
import { CustomPolicy } from "../api/custom-modules.ts";
import { DEFAULT_WORKSPACE, listOf, Name } from "../fields.ts";
import { AliasTargets } from "../models/alias.ts";
import { ModuleConfig, ModuleName, NodeConfig } from "../module/config.ts";
import { Exports } from "../telemetry/export.ts";
import { WorkflowSource } from "../workflow/format.ts";
import { CaSpec } from "./ca.ts";
import { CallerSpec, Token } from "./caller.ts";
import { IssuerSpec } from "./issuers.ts";
import { errorsInModuleConnections } from "./module-connections.ts";
import { errorsInNotifyRules, NotifyRules } from "./notify.ts";
import { OidcSpec } from "./oidc.ts";
import { errorsInReservations } from "./reserved-connections.ts";
import { ConnectionTemplate, DeclaredConnection, errorsInExtensions } from "./templates.ts";

export const MAX_TOKENS_IN_FILE = 20;

const DeclaredCaller = CallerSpec.safeExtend({
  token: z
    .union([Token, z.array(Token).max(MAX_TOKENS_IN_FILE)])
    .optional()
    .describe("A list while rotating."),
});

const WorkspaceManifest = z.strictObject({
  connections: z.record(Name, DeclaredConnection).optional(),
  templates: z.record(Name, ConnectionTemplate).optional().describe("What the connections that extend them share."),
  aliases: z.record(Name, AliasTargets).optional().describe("Names for models, each with its fallbacks and weights."),
  callers: z.record(Name, DeclaredCaller).optional(),
  exports: Exports.optional().describe("Where logs are sent. The default workspace's carry every workspace's records."),
  modules: z.record(ModuleName, ModuleConfig).optional(),
  agents: z.record(Name, AgentSpec).optional(),
  notify: NotifyRules.optional(),
  workflows: listOf(z.union([z.string().min(1), WorkflowSource])).describe(
    "Paths or patterns in the file, and texts in the API.",
  ),
});
export type WorkspaceManifest = z.infer<typeof WorkspaceManifest>;

/** All that `pcx.yaml` declares for the fleet, with its values filled in. */
export const Manifest = WorkspaceManifest.extend({
  workspaces: z.record(Name, WorkspaceManifest).optional(),
  nodes: z.record(Name, NodeConfig).optional(),
  approvals: ApprovalPolicy.optional(),
  issuers: z.record(Name, IssuerSpec).optional().describe("Those whose JWTs may stand for callers."),
  oidc: OidcSpec.optional(),
  ca: CaSpec.optional().describe("Your own CA for intercepted tunnels. Default: one that pcx makes."),
  customModules: CustomPolicy.optional(),
}).superRefine((manifest, context) => {
  const complain = (path: PropertyKey[], message: string): void => context.addIssue({ code: "custom", path, message });
  if (
    manifest.workspaces?.[DEFAULT_WORKSPACE] &&
    (manifest.connections ||
      manifest.templates ||
      manifest.aliases ||
      manifest.callers ||
      manifest.exports ||
      manifest.modules ||
      manifest.agents ||
      manifest.notify ||
      manifest.workflows)
  ) {
    complain(
      ["workspaces", DEFAULT_WORKSPACE],
      "the top level already is the workspace default; declare it in one place",
    );
  }

  for (const [group, grants] of Object.entries(manifest.oidc?.groups ?? {})) {
    for (const { workspace = DEFAULT_WORKSPACE } of [grants].flat()) {
      if (workspace !== DEFAULT_WORKSPACE && !Object.hasOwn(manifest.workspaces ?? {}, workspace))
        complain(["oidc", "groups", group], `names the workspace ${workspace}; declare it under workspaces`);
    }
  }

  const holders = new Map<string, string>();
  for (const [workspace, declared] of workspacesOf(manifest)) {
    const above = manifest.workspaces?.[workspace] ? ["workspaces", workspace] : [];
    const checks = [errorsInExtensions, errorsInReservations, errorsInModuleConnections, errorsInNotifyRules];
    for (const { path, message } of checks.flatMap((errorsIn) => errorsIn(declared)))
      complain([...above, ...path], message);
    for (const [name, caller] of Object.entries(declared.callers ?? {})) {
      for (const [index, identity] of (caller.identities ?? []).entries()) {
        if ("issuer" in identity && !Object.hasOwn(manifest.issuers ?? {}, identity.issuer))
          complain(
            [...above, "callers", name, "identities", index, "issuer"],
            "is not among the issuers; declare it there",
          );
      }
      for (const token of new Set([caller.token ?? []].flat())) {
        const holder = holders.get(token);
        if (holder)
          complain([...above, "callers", name, "token"], `is also the token of ${holder}; give each caller its own`);
        holders.set(token, name);
      }
    }
  }
});
export type Manifest = z.infer<typeof Manifest>;

export function workspacesOf({
  workspaces,
  ...topLevel
}: WorkspaceManifest & { workspaces?: Record<string, WorkspaceManifest> }): [string, WorkspaceManifest][] {
  return Object.entries({ [DEFAULT_WORKSPACE]: topLevel, ...workspaces });
}
