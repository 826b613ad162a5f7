/** Modules that run in a gateway, and reach one connection. The right to such a tool is enough to send on it. */
import { z } from "zod";
import { Name } from "../fields.ts";

export const RemoteServer = z.strictObject({
  connection: Name.describe("Its `url` is the server's streamable HTTP endpoint."),
});

export const ConnectionSource = z.discriminatedUnion("kind", [
  z.object({ kind: z.literal("mcp"), connection: Name }),
  z.object({ kind: z.literal("openapi"), connection: Name }),
]);
export type ConnectionSource = z.infer<typeof ConnectionSource>;

/** Undefined for the configuration of any other module. */
export function connectionSourceOf({
  mcp,
  openapi,
}: Partial<Record<ConnectionSource["kind"], { connection: string }>>): ConnectionSource | undefined {
  if (openapi) return { kind: "openapi", connection: openapi.connection };
  return mcp && { kind: "mcp", connection: mcp.connection };
}
