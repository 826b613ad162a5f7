import { type CallToolResult, Server } from "@modelcontextprotocol/server";
import { VERSION } from "../../platform/version.ts";
import type { Tool } from "../../proto/api/tools.ts";
import { resultOfError } from "../../proto/failure.ts";
import { markNumbers } from "../../proto/json-marks.ts";
import type { JsonObject } from "../../proto/module/json.ts";
import type { OnProgress } from "../../proto/module/progress.ts";
import { type Trace, traceIn } from "../../proto/telemetry/trace.ts";
import { errorResultOf, mcpToolOf, resultOf, toolNamed } from "./tools.ts";

/** Clients cancel what they no longer wait for. This is below the 5 minutes for which `fetch` awaits a reply. */
export const DEFAULT_TIMEOUT = "4min";

interface McpCallContext {
  readonly signal: AbortSignal;
  readonly trace: Trace | undefined;
  readonly onProgress?: OnProgress | undefined;
}

/** One caller's tools. */
export interface ToolSource {
  list(): Promise<readonly Tool[]>;
  isFromServer(tool: string): boolean | Promise<boolean>;
  /** Of an MCP server's tool. Older clients need a result that is no object wrapped in one. */
  outputSchemaOf(tool: string): Promise<Tool["mcpOutputSchema"]>;
  call(tool: string, input: JsonObject, options: McpCallContext): Promise<JsonObject>;
}

/**
 * For any transport and any revision of the protocol. It checks nothing: the host does, as for every call. The SDK
 * knows only doubles, so other numbers are marked, and the transport takes the marks off.
 */
export function createMcpServer(source: ToolSource): Server {
  const server = new Server({ name: "pcx", version: VERSION }, { capabilities: { tools: {} } });
  server.setRequestHandler("tools/list", async () => ({ tools: markNumbers((await source.list()).map(mcpToolOf)) }));
  server.setRequestHandler("tools/call", async ({ params }, { mcpReq: { signal, _meta, notify } }) => {
    const progressToken = _meta?.progressToken;
    const report: OnProgress = (progress) =>
      void notify({ method: "notifications/progress", params: { ...progress, progressToken } }).catch(() => {});
    try {
      const tool = await toolNamed(params.name, source.list);
      const input = (params.arguments ?? {}) as JsonObject;
      const options = { signal, trace: traceIn(_meta) };
      if (!(await source.isFromServer(tool))) return markNumbers(resultOf(await source.call(tool, input, options)));

      // Another server's result is passed on as it came, an error too.
      const result = await source
        .call(tool, input, { ...options, onProgress: progressToken === undefined ? undefined : report })
        .catch((error: unknown) => resultOfError(error) ?? Promise.reject(error));
      return server.projectCallToolResult(markNumbers(result) as CallToolResult, await source.outputSchemaOf(tool));
    } catch (error) {
      return errorResultOf(error);
    }
  });
  return server;
}
