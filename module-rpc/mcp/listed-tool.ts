import { z } from "zod";

/** Servers write `null` for what they leave out, which MCP clients refuse. */
function withoutNulls(...keys: string[]): (value: unknown) => unknown {
  return (value) =>
    value instanceof Object && !Array.isArray(value)
      ? Object.fromEntries(Object.entries(value).filter(([key, field]) => field !== null || !keys.includes(key)))
      : value;
}

/** Arguments are always an object, so a schema that does not say so, such as `{}`, means the same. */
const InputSchema = z.looseObject({
  type: z.literal("object").default("object"),
  properties: z.record(z.string(), z.unknown()).optional(),
  required: z.array(z.string()).optional(),
});

/** One tool of a server's list. Each is read alone, since the SDK refuses the whole list for one odd tool. */
export const ListedTool = z.preprocess(
  withoutNulls("description", "inputSchema", "outputSchema"),
  z.object({
    name: z.string(),
    description: z.string().optional(),
    inputSchema: z.preprocess(withoutNulls("properties", "required"), InputSchema).default({ type: "object" }),
    outputSchema: z.looseObject({}).optional(),
  }),
);
export type ListedTool = z.infer<typeof ListedTool>;

export const ToolPage = z.looseObject({ tools: z.array(z.unknown()), nextCursor: z.string().nullish() });
