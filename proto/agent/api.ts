/** What the HTTP API takes and gives for agents. Their conversations are read and stopped with the `agent` tools. */
import { z } from "zod";
import { Name } from "../fields.ts";
import type { AgentView } from "./port.ts";
import type { AgentSpec } from "./spec.ts";

export const Agent: z.ZodType<AgentView> = z.object({
  name: z.string(),
  owner: z.enum(["file", "api"]),
  status: z.enum(["active", "unapproved"]),
  description: z.string().optional(),
  definition: z.custom<AgentSpec>().meta({ type: "object" }).optional().describe("In force. A list leaves it out."),
  approval: z.string().optional().describe("The request that waits for a person."),
});

export const NewTurn = z.strictObject({
  message: z.string(),
  conversation: Name.optional().describe("Goes on with your conversation of this name. Default: a new one."),
});
export type NewTurn = z.infer<typeof NewTurn>;

export const BegunTurn = z.object({ agent: z.string(), conversation: z.string() });
