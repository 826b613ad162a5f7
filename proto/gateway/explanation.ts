import { z } from "zod";
import { CallerName } from "../config/oidc.ts";
import { FAILURE_CODES } from "../failure.ts";
import { MAX_MODEL_NAME_LENGTH } from "../models/spec.ts";

export const ExplainQuery = z.strictObject({
  url: z.string().max(8192).describe("An upstream's URL or the gateway's, or a gateway path such as /c/github/user."),
  method: z
    .string()
    .regex(/^[A-Za-z-]{1,20}$/, "is not an HTTP method")
    .toUpperCase()
    .default("GET"),
  model: z
    .string()
    .max(MAX_MODEL_NAME_LENGTH)
    .optional()
    .describe("For a call to a model: the one that it would name."),
  caller: CallerName.optional().describe("Default: whoever asks."),
});
export type ExplainQuery = z.infer<typeof ExplainQuery>;

/** What the gateway would decide. */
export const Explanation = z.object({
  verdict: z.enum(["allowed", "held", "denied", "reported", "failed"]),
  caller: z.string().optional(),
  connection: z.string().optional(),
  host: z.string().optional(),
  port: z.number().optional(),
  addresses: z.array(z.string()).optional(),
  rule: z.string().optional().describe("What decided."),
  code: z.enum(FAILURE_CODES).optional(),
  detail: z.string(),
  intercepted: z
    .boolean()
    .optional()
    .describe("For an upstream's URL: whether the proxy reads requests to its origin."),
  proxy: z
    .string()
    .optional()
    .describe("What the proxy does with it, where the caller has a connection on its origin."),
});
export type Explanation = z.infer<typeof Explanation>;
