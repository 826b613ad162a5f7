/** Tools and their outcomes, in the form that MCP gives them. */
import { hash } from "node:crypto";
import type { CallToolResult, Tool as McpTool, ToolAnnotations } from "@modelcontextprotocol/server";
import type { Tool } from "../../proto/api/tools.ts";
import { textOfError } from "../../proto/failure.ts";
import { stringifyJson } from "../../proto/json.ts";
import type { Effect } from "../../proto/module/declaration.ts";
import type { JsonObject } from "../../proto/module/json.ts";

/** The strictest of the clients' and the model providers' limits. */
const MAX_NAME_LENGTH = 64;
const DIGEST_LENGTH = 12;
const KEPT_MODULE_LENGTH = 20;

const HINTS: Readonly<Record<Effect, ToolAnnotations>> = {
  read: { readOnlyHint: true, destructiveHint: false, idempotentHint: true, openWorldHint: false },
  write: { readOnlyHint: false, destructiveHint: true, idempotentHint: false, openWorldHint: false },
  external: { readOnlyHint: false, destructiveHint: true, idempotentHint: false, openWorldHint: true },
};

/** No two tools share one: a module's name has no `_`, so the first was the dot, and a shortened name has none. */
export function mcpNameOf(tool: string): string {
  if (tool.length <= MAX_NAME_LENGTH) return tool.replace(".", "_");
  const [module = "", name = ""] = tool.split(".");
  const head = `${module.slice(0, KEPT_MODULE_LENGTH)}-${name.replaceAll("_", "-")}`;
  return `${head.slice(0, MAX_NAME_LENGTH - DIGEST_LENGTH - 1)}-${hash("sha256", tool).slice(0, DIGEST_LENGTH)}`;
}

/** MODULE.TOOL. Only a shortened name needs the list. */
export async function toolNamed(mcpName: string, list: () => Promise<readonly Tool[]>): Promise<string> {
  if (mcpName.includes("_")) return mcpName.replace("_", ".");
  return (await list()).find(({ name }) => mcpNameOf(name) === mcpName)?.name ?? mcpName;
}

export function mcpToolOf({
  name,
  description,
  effect,
  input,
  output,
  operation,
  mcp,
  mcpOutputSchema,
}: Tool): McpTool {
  // A client would fail a call that took effect, only because the API's reply strays from its description.
  const isPromised = output.type === "object" && operation === undefined;
  return {
    name: mcpNameOf(name),
    title: name,
    description,
    inputSchema: { ...input, type: "object" },
    outputSchema: mcp ? mcpOutputSchema : isPromised ? output : undefined,
    annotations: HINTS[effect],
  };
}

/** For a tool of pcx's own. The text is for clients that read nothing else. */
export function resultOf(reply: JsonObject): CallToolResult {
  return { content: [{ type: "text", text: stringifyJson(reply) }], structuredContent: reply };
}

/** Text alone, since a client checks any structured content against the tool's output schema. */
export function errorResultOf(error: unknown): CallToolResult {
  return { content: [{ type: "text", text: textOfError(error) }], isError: true };
}
