/** What a named agent is, as `pcx.yaml` and `agent.put` take it. */
import { z } from "zod";
import { RightsSpec } from "../config/caller.ts";
import type { Named, Owner } from "../config/documents.ts";
import { keyword, listOf, Name, NamePattern, numeric, PositiveWait } from "../fields.ts";
import { ModelPattern, QUALIFIED_MODEL } from "../models/spec.ts";

export const MAX_INSTRUCTIONS_LENGTH = 64_000;
export const MAX_SKILLS = 20;

export const DEFAULT_LIMITS = { steps: 25, tokens: 1_000_000, time: "10min" } as const;

const Model = ModelPattern.refine(
  (model) => !model.includes("*") && (QUALIFIED_MODEL.test(model) || Name.safeParse(model).success),
  "write CONNECTION/MODEL or an alias, with no *",
);

/** It has no `private`: an agent reaches an inside address only through a connection. */
export const AgentSpec = RightsSpec.omit({ private: true }).extend({
  from: keyword(["module-builder", "workflow-builder"]).optional().describe("Fills in the keys that are left out."),
  description: z.string().max(1000).optional().describe("What it is for. A chief and its teammates read this."),
  instructions: z.string().max(MAX_INSTRUCTIONS_LENGTH).optional(),
  model: Model.describe("CONNECTION/MODEL, or an alias."),
  maxTokens: numeric(z.int().min(1).max(10_000_000)).optional().describe("For one answer. Default: the provider's."),
  skills: z.array(Name).max(MAX_SKILLS).optional().describe("Each one's SKILL.md is added to the instructions."),
  confirm: listOf(NamePattern).describe("Tools that wait for a person's yes on each call."),
  limits: z
    .strictObject({
      steps: numeric(z.int().min(1).max(500)).optional().describe("How often the model is asked. Default: 25."),
      tokens: numeric(z.int().min(1)).optional().describe("Input, cached and output together. Default: 1,000,000."),
      time: PositiveWait.optional().describe("Default: 10min."),
    })
    .optional()
    .describe("For one turn."),
});
export type AgentSpec = z.infer<typeof AgentSpec>;

export interface AgentDocument extends Named {
  readonly owner: Owner;
  /** What its turns run on. A change that waits for a person is in its request. */
  readonly active?: AgentSpec | undefined;
}
