import { type Fields, fieldsOf, objectsIn } from "./wire/json.ts";

/** The parts of a request that a provider acts on. Schemas and the arguments of tool calls are not among them. */
export interface Outline {
  /** The request, its fallbacks, and its messages, items and content blocks at any depth. */
  readonly nodes: readonly Fields[];
  /** Every tool that it defines, wherever that is. */
  readonly tools: readonly Fields[];
}

const CHILDREN = ["messages", "system", "content", "output", "tool_changes"];
/** These repeat what an MCP server offers, and define nothing. */
const LISTINGS: ReadonlySet<unknown> = new Set(["mcp_list_tools", "mcp_tool_listing", "mcp_toolset"]);

/** Tools may be added in the middle of a conversation: by Anthropic's `tool_addition`, or OpenAI's `additional_tools`. */
export function outlineOf(request: Fields): Outline {
  const nodes = [request, ...objectsIn([request.input, request.fallbacks].flat())];
  const tools: Fields[] = [];
  const addToolsOf = (holder: Fields): void => {
    if (!LISTINGS.has(holder.type)) for (const tool of objectsIn(holder.tools)) tools.push(tool);
  };
  // Each list grows as it is read, so no depth of nesting can overflow the stack.
  for (const node of nodes) {
    for (const key of CHILDREN)
      if (Array.isArray(node[key])) for (const child of objectsIn(node[key])) nodes.push(child);
    if (node.type === "tool_addition") nodes.push(fieldsOf(node.tool));
    if (node.definition) tools.push(fieldsOf(node.definition));
    if (node.tools) addToolsOf(node);
  }
  for (const tool of tools) addToolsOf(tool);
  return { nodes, tools };
}
