import type { AgentSpec } from "../../proto/agent/spec.ts";

const PRESETS: Readonly<Record<NonNullable<AgentSpec["from"]>, Partial<AgentSpec>>> = {
  "module-builder": {
    description: "Writes a custom module, tests it and installs it, for a person to approve.",
    instructions: "You build custom modules for pcx. Follow the skill below, and end with the id of the approval.",
    skills: ["module-builder"],
    tools: ["modules.test", "modules.install", "approvals.get"],
    maxTokens: 16_000,
  },
  "workflow-builder": {
    description: "Writes a workflow, checks it and runs it dry, for a person to approve.",
    instructions: "You build workflows for pcx. Follow the skill below, and end with the id of the approval.",
    skills: ["workflow-builder"],
    tools: ["schema", "list", "get", "check", "dryRun", "add"]
      .map((tool) => `workflow.${tool}`)
      .concat("approvals.get"),
    maxTokens: 16_000,
  },
};

/** The result is what is approved and stored, so a later pcx with a wider preset widens no approval. */
export function withPreset({ from, ...given }: AgentSpec): AgentSpec {
  return { ...(from && PRESETS[from]), ...given };
}
