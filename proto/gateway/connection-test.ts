import { z } from "zod";
import { FAILURE_CODES } from "../failure.ts";

export const ConnectionTestOptions = z.strictObject({
  path: z
    .string()
    .regex(/^\/[!"$-~]{0,2000}$/, "write a path below the connection's URL, such as /user")
    .optional()
    .describe("What to GET. Default: the connection's own URL, if its rules allow that."),
});
export type ConnectionTestOptions = z.infer<typeof ConnectionTestOptions>;

const TestStage = z.object({
  stage: z.enum([
    "configuration",
    "secret",
    "dns",
    "address",
    "connect",
    "tls",
    "greeting",
    "token",
    "login",
    "request",
  ]),
  ok: z.boolean(),
  ms: z.number(),
  detail: z.string(),
  code: z.enum(FAILURE_CODES).optional(),
});
export type TestStage = z.infer<typeof TestStage>;

/** One try of a connection, from a gateway. It stops at the first stage that fails. */
export const ConnectionTest = z.object({
  connection: z.string(),
  gateway: z.string(),
  ok: z.boolean(),
  failed: TestStage.shape.stage.optional(),
  stages: z.array(TestStage),
});
export type ConnectionTest = z.infer<typeof ConnectionTest>;
