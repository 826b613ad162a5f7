import { hash } from "node:crypto";
import { type Declaration, Effect } from "../../proto/module/declaration.ts";
import type { JsonObject } from "../../proto/module/json.ts";
import { digestOfTool, type ShownTool } from "../../proto/module/mcp-server.ts";
import { MAX_DESCRIPTION_LENGTH, parseDeclaration } from "../../proto/module/parse-declaration.ts";
import { shortDigest, toolNamesFor } from "../../proto/module/tool-names.ts";
import type { ListedTool } from "./listed-tool.ts";

const CONCURRENCY = 256;
const CONTENT = { type: "array", items: { type: "object" }, description: "MCP content blocks, such as text." };

export interface ServerTools {
  /** Its version ends in a digest of the tools, by which a host notices a change. */
  readonly declaration: Declaration;
  /** By the name that pcx knows a tool by. */
  readonly byName: ReadonlyMap<string, { readonly ownName: string; readonly digest: string }>;
}

type About = { readonly name: string; readonly version: string } | undefined;

export function declareServer(id: string, about: About, listed: readonly ListedTool[]): ServerTools {
  const sorted = listed.toSorted((a, b) => (a.name < b.name ? -1 : 1));
  const ownNames = sorted.map(({ name }) => name);
  const tools = toolNamesFor(ownNames).map((name, index) => shownTool(sorted[index] as ListedTool, name));
  const entries = tools.map(
    (tool, index) => [tool.name, { ownName: ownNames[index] as string, digest: digestOfTool(tool) }] as const,
  );
  const declaration = declarationOf(id, about, tools);
  const version = `${declaration.version}+${shortDigest(JSON.stringify(entries))}`;
  return { declaration: { ...declaration, version }, byName: new Map(entries) };
}

/** What the server says that its tools do is not believed: each is external. */
export function declarationOf(id: string, about: About, tools: readonly ShownTool[]): Declaration {
  return parseDeclaration({
    id,
    version: /\w[\w.-]{0,40}/.exec(about?.version ?? "")?.[0] ?? "0",
    description: `The MCP server ${about?.name.slice(0, 200) ?? id}.`,
    concurrency: CONCURRENCY,
    tools: tools.map((tool) => ({ ...tool, effect: Effect.EXTERNAL, idempotent: false, reach: [] })),
    events: [],
    grants: {},
    uses: [],
    settings: { type: "object", properties: {}, required: [], additionalProperties: false },
  });
}

function shownTool(
  { name: ownName, description = "", inputSchema, outputSchema }: ListedTool,
  name: string,
): ShownTool {
  const properties = { content: CONTENT, ...(outputSchema && { structuredContent: outputSchema as JsonObject }) };
  return {
    name,
    rpc: `/mcp.Tools/${hash("sha256", ownName)}`,
    description: description.slice(0, MAX_DESCRIPTION_LENGTH),
    input: inputSchema as JsonObject,
    output: { type: "object", properties, required: ["content"] },
  };
}
