import { Server } from "@modelcontextprotocol/server";
import type { JsonObject } from "../../proto/module/json.ts";
import type { Tool } from "../../proto/tools-api.ts";
import { type Trace, traceIn } from "../../proto/trace.ts";
import { VERSION } from "../../proto/version.ts";
import { errorResultOf, mcpToolOf, resultOf, toolNamed } from "./tools.ts";

/** Clients cancel what they no longer wait for. This is below the 5 minutes for which `fetch` awaits a reply. */
export const DEFAULT_TIMEOUT = "4min";

/** One caller's tools. */
export interface ToolSource {
  list(): Promise<readonly Tool[]>;
  isFromServer(tool: string): boolean | Promise<boolean>;
  call(tool: string, input: JsonObject, signal: AbortSignal, trace: Trace | undefined): Promise<JsonObject>;
}

/** For any transport and any revision of the protocol. It checks nothing: the host does, as for every call. */
export function createMcpServer(source: ToolSource): Server {
  const server = new Server({ name: "pcx", version: VERSION }, { capabilities: { tools: {} } });
  server.setRequestHandler("tools/list", async () => ({ tools: (await source.list()).map(mcpToolOf) }));
  server.setRequestHandler("tools/call", async ({ params }, { mcpReq: { signal, _meta } }) => {
    try {
      const tool = await toolNamed(params.name, source.list);
      const isFromServer = await source.isFromServer(tool);
      return resultOf(
        await source.call(tool, (params.arguments ?? {}) as JsonObject, signal, traceIn(_meta)),
        isFromServer,
      );
    } catch (error) {
      return errorResultOf(error);
    }
  });
  return server;
}
