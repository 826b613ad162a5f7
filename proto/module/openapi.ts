/** A module whose tools are operations of an OpenAPI description. */
import { z } from "zod";
import { Name } from "../fields.ts";

export const MAX_OPERATIONS = 500;

const Choice = z.strictObject({
  connection: Name.describe("Its `url` takes the place of the description's `servers`."),
  operations: z
    .array(z.string().min(1).max(500))
    .min(1)
    .max(MAX_OPERATIONS)
    .describe("The operations that become tools, by `operationId`. `*` is any characters."),
});

/** As it is stored. */
export const OpenApiShape = Choice.extend({ blob: z.string() });
export type OpenApiShape = z.infer<typeof OpenApiShape>;

export const OpenApiConfig = Choice.extend({
  file: z.string().min(1).optional().describe("The description, in JSON or YAML. The command line reads it."),
  document: z.record(z.string(), z.unknown()).optional().describe("The description itself."),
}).refine(({ file, document }) => (file === undefined) !== (document === undefined), {
  path: ["file"],
  error: "give the description's file, or else the description itself as document",
});
export type OpenApiConfig = z.infer<typeof OpenApiConfig>;
