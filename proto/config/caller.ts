import { z } from "zod";
import { AddressRange, checkedText, keyword, listOf, NamePattern } from "../fields.ts";
import { Budgets, ModelPattern } from "../models/spec.ts";
import { Approvers } from "./approvers.ts";
import { AllowRule, ConfirmRule } from "./connection.ts";
import { Identities } from "./identities.ts";
import { Limits } from "./limits.ts";
import { parseHostRule } from "./rule-syntax.ts";

export const HostPattern = checkedText((text) =>
  parseHostRule(text) ? undefined : `"${text}" is not a host pattern, such as *.example.org or api.example.org:8443`,
);

const ConnectionRight = z.union([
  NamePattern,
  z.strictObject({ name: NamePattern, allow: listOf(AllowRule), confirm: listOf(ConfirmRule) }),
]);

const ToolConfirm = z.union([NamePattern, z.strictObject({ tool: NamePattern, approvers: Approvers.optional() })]);

export function confirmedTool(entry: z.infer<typeof ToolConfirm>): string {
  return typeof entry === "string" ? entry : entry.tool;
}

/** What a sender may reach. A list that is left out is empty. */
export const RightsSpec = z.strictObject({
  connections: listOf(ConnectionRight),
  hosts: listOf(HostPattern).describe("Reachable with no connection."),
  denyHosts: listOf(HostPattern).describe("Refused even where `hosts` matches. With no port named, on every port."),
  private: listOf(AddressRange).describe("Inside ranges that `hosts` may resolve to."),
  tools: listOf(NamePattern),
  models: listOf(ModelPattern).describe("Narrows the provider connections. Default: all their models."),
  dirs: listOf(NamePattern),
  workflows: listOf(NamePattern),
  agents: listOf(NamePattern),
});
export type RightsSpec = z.infer<typeof RightsSpec>;

export const ROLES = ["viewer", "approver", "admin"] as const;

const CallerLimits = z.preprocess((limits, context) => {
  const message = "is no longer read here; move it out of limits, to the caller's own perHost (see CHANGELOG.md)";
  if (limits instanceof Object && "perHost" in limits) context.addIssue({ code: "custom", path: ["perHost"], message });
  return limits;
}, Limits) as z.ZodType<Limits, Limits>;

export const Intercept = z
  .boolean()
  .optional()
  .describe("Intercept its connections' origins even where its hosts allow them. Default: false.");

export const CallerSpec = RightsSpec.extend({
  kind: keyword(["service", "agent", "person"]).optional().describe("Default: service."),
  role: keyword(ROLES).optional().describe("For a person only. Default: viewer."),
  identities: Identities.optional().describe("The JWTs and client certificates that stand for it, as a token does."),
  mode: keyword(["enforce", "report"])
    .optional()
    .describe("`report` logs what `hosts` would refuse, and lets it pass."),
  intercept: Intercept,
  confirm: listOf(ToolConfirm).describe("Tools that wait for a person's yes on each call."),
  limits: CallerLimits.optional(),
  perHost: Limits.optional().describe("Limits for each target host."),
  budget: Budgets.optional(),
})
  .refine((caller) => caller.role === undefined || caller.kind === "person", {
    path: ["role"],
    error: "only a person has a role; add kind: person, or remove it",
  })
  .refine((caller) => !caller.identities?.length || caller.kind !== "person", {
    path: ["identities"],
    error: "a workload cannot be a person; give a person a token, or let them sign in through oidc",
  });
export type CallerSpec = z.infer<typeof CallerSpec>;

export const Token = z
  .string()
  .trim()
  .min(20, "a token has 20 characters or more")
  .max(512)
  .regex(/^[\x21-\x7e]*$/, "a token holds only printable ASCII, with no spaces");
