import { serveStdio } from "@modelcontextprotocol/server/stdio";
import { createMcpServer, DEFAULT_TIMEOUT, type ToolSource } from "../host/mcp/server.ts";
import type { Tool } from "../proto/api/tools.ts";
import { PcxError } from "../proto/failure.ts";
import type { JsonObject } from "../proto/module/json.ts";
import { headersOfTrace } from "../proto/telemetry/trace.ts";
import type { GlobalOptions } from "./action.ts";
import { connect } from "./connect.ts";
import { StdioTransport } from "./mcp-stdio.ts";
import { printable } from "./output.ts";
import { hasOwnToken } from "./own-token.ts";

const ADVICE = "give the agent a caller of its own, and a token from `pcx token create CALLER`";

/** An agent can read its own configuration, so the token there must not be one that decides approvals. */
export async function serveMcp(options: GlobalOptions): Promise<void> {
  if (!hasOwnToken())
    throw new PcxError("invalid", `pcx mcp needs PCX_TOKEN or PCX_TOKEN_FILE, and never acts as the owner; ${ADVICE}`);
  const client = await connect(options);
  const { kind, name } = await client.whoami();
  if (kind === "person") throw new PcxError("denied", `denied: PCX_TOKEN is the token of ${name}, a person; ${ADVICE}`);

  let listed: Tool[] = [];
  const list = async (): Promise<Tool[]> => (listed = await client.tools.list());
  async function find(tool: string): Promise<Tool | undefined> {
    const isIt = ({ name }: Tool): boolean => name === tool;
    return listed.find(isIt) ?? (await list()).find(isIt);
  }
  const tools: ToolSource = {
    list,
    isFromServer: async (tool) => (await find(tool))?.mcp === true,
    outputSchemaOf: async (tool) => listed.find(({ name }) => name === tool)?.mcpOutputSchema,
    call(tool, input, { signal, trace, onProgress }) {
      const options = { timeout: DEFAULT_TIMEOUT, signal, traceHeaders: headersOfTrace(trace) };
      return onProgress
        ? client.tools.follow<JsonObject>(tool, input, onProgress, options)
        : client.tools.call<JsonObject>(tool, input, options);
    },
  };
  serveStdio(() => createMcpServer(tools), {
    transport: new StdioTransport(),
    onerror: ({ message }) => console.error(`pcx: ${printable(message)}`),
  });
}
