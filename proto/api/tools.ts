/** What the HTTP API says of modules and their tools. */
import { z } from "zod";
import type { Failure } from "../failure.ts";
import { PositiveWait } from "../fields.ts";
import { Effect } from "../module/declaration.ts";
import { ConnectionSource } from "../module/on-connection.ts";
import type { Progress } from "../module/progress.ts";
import type { SettingsSchema } from "../module/settings.ts";
import { Version } from "./custom-modules.ts";

const Described = z.record(z.string(), z.unknown());

export const Tool = z.object({
  name: z.string().describe("MODULE.TOOL"),
  description: z.string(),
  effect: z.enum(Effect),
  idempotent: z.boolean().describe("It honours an idempotency key."),
  reach: z.array(z.string()).readonly().describe("The arguments that say what it acts on."),
  input: Described.describe("A JSON Schema."),
  output: Described.describe("A JSON Schema."),
  operation: z
    .string()
    .optional()
    .describe("Of an OpenAPI module's tool: its method and path. A real reply may differ from `output`."),
  mcp: z
    .literal(true)
    .optional()
    .describe("An MCP server's tool, whose reply is `{ content, structuredContent, _meta }`."),
  mcpOutputSchema: Described.optional().describe("That server's own schema of `structuredContent`, as it came."),
});
export type Tool = z.infer<typeof Tool>;

export const CallQuery = z.strictObject({
  timeout: PositiveWait.optional().describe("Default: 60s."),
  idempotencyKey: z.string().min(1).max(200).optional(),
});
export type CallQuery = z.infer<typeof CallQuery>;

/** One line of a call that is followed. */
export type CallEvent<Reply, Report = Progress> = {
  readonly progress?: Report;
  readonly result?: Reply;
  readonly failure?: Failure & { readonly result?: object | undefined };
};

export const ModuleInfo = z.object({
  name: z.string(),
  workspace: z.string(),
  builtIn: z.boolean(),
  package: z.string().optional().describe("The SHA-256 of its package."),
  source: ConnectionSource.optional().describe("Of a remote MCP server or an OpenAPI module: where its calls go."),
  runsOn: z.enum(["host", "gateway", "node"]),
  labels: z.array(z.string()).optional(),
  status: z.enum(["ready", "disabled", "refused", "unavailable", "unapproved"]),
  problem: z.string().optional(),
  version: z.string().optional(),
  description: z.string().optional(),
  asked: z.looseObject({}).optional().describe("The grants that it declares."),
  given: z.looseObject({}).describe("The grants that its configuration gives."),
  uses: z.array(z.string()).readonly().optional(),
  rights: z.looseObject({}).describe("What it may reach in its own name."),
  tools: z.array(Tool),
  events: z.array(z.object({ name: z.string(), description: z.string(), payload: Described })).readonly(),
  settingsSchema: z.custom<SettingsSchema>().meta({ type: "object" }).optional(),
  settings: Described.describe("A secret shows only that it is set."),
  fileSettings: z.array(z.string()).describe("The settings that pcx.yaml gives, and that only it changes."),
  versions: z.array(Version).optional().describe("Of a custom module, oldest first."),
  gilTurnedOn: z.boolean().optional().describe("A package turned the GIL of a free-threaded Python back on."),
});
export type ModuleInfo = z.infer<typeof ModuleInfo>;

export const SettingsPatch = z.record(z.string(), z.union([z.string(), z.number(), z.boolean(), z.null()]));
export type SettingsPatch = z.infer<typeof SettingsPatch>;
