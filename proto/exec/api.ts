/** What `pcx exec` asks of a host. */
import { z } from "zod";
import { Name, PositiveWait } from "../fields.ts";
import { GatewayAddress } from "../module/relay.ts";

export const MAX_EXEC_ORIGINS = 200;
export const MAX_LISTED_REFUSALS = 50;

export const ExecQuery = z.strictObject({
  caller: Name.optional().describe("Default: whoever asks."),
  addresses: z
    .array(z.string().max(100))
    .max(100)
    .optional()
    .describe("Those of the asking machine, without loopback. They tell whether a gateway runs on it."),
});
export type ExecQuery = z.infer<typeof ExecQuery>;

export const ExecProfile = z.object({
  workspace: z.string(),
  caller: z.string(),
  cursor: z.string().describe("The end of the log of refusals, from which to list the run's."),
  gateways: z.array(GatewayAddress).describe("In the order to try them."),
  env: z.record(z.string(), z.string()).describe("The placeholders of the caller's connections."),
  origins: z.array(z.string()).describe("Of the caller's connections, and of its `hosts` that have no wildcard."),
});
export type ExecProfile = z.infer<typeof ExecProfile>;

export const ExecTokenLife = z.strictObject({ expiresIn: PositiveWait.describe("From now. At most 1h counts.") });
export type ExecTokenLife = z.infer<typeof ExecTokenLife>;
export const NewExecToken = ExecTokenLife.extend({ caller: Name });
export type NewExecToken = z.infer<typeof NewExecToken>;

export const RefusalQuery = z.strictObject({ cursor: z.string().max(1000).describe("From the run's profile.") });
export type RefusalQuery = z.infer<typeof RefusalQuery>;

export const ExecRefusal = z.object({
  count: z.number(),
  detail: z.string(),
  rule: z.string().optional().describe("What decided."),
  connection: z.string().optional(),
  method: z.string().optional(),
  host: z.string().optional(),
  port: z.number().optional(),
  path: z.string().optional().describe("Without its query."),
});
export type ExecRefusal = z.infer<typeof ExecRefusal>;

export const ExecRefusals = z.object({
  items: z.array(ExecRefusal).describe("Each that differs from the others, oldest first."),
  more: z.boolean().describe("Some were left out."),
});
export type ExecRefusals = z.infer<typeof ExecRefusals>;
