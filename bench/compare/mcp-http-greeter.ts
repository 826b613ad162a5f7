/** The same tool over HTTP, in the SDK's quickest form: one session for many calls, and replies in plain JSON. */
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer, type IncomingMessage, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { json } from "node:stream/consumers";
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";
import { z } from "zod";

let session: StreamableHTTPServerTransport | undefined;

async function replaceSession(): Promise<void> {
  await session?.close();
  const server = new McpServer({ name: "greet", version: "0.1.0" });
  server.registerTool("greet", { inputSchema: { name: z.string() } }, async ({ name }) => ({
    content: [{ type: "text", text: `Hello, ${name}` }],
  }));
  session = new StreamableHTTPServerTransport({ sessionIdGenerator: randomUUID, enableJsonResponse: true });
  await server.connect(session);
}

async function answer(request: IncomingMessage, response: ServerResponse): Promise<void> {
  const body = await json(request);
  if (!request.headers["mcp-session-id"]) await replaceSession();
  await session?.handleRequest(request, response, body);
}

const listener = createServer((request, response) => answer(request, response).catch(() => response.destroy()));
await once(listener.listen(0, "127.0.0.1"), "listening");
console.log(JSON.stringify({ url: `http://127.0.0.1:${(listener.address() as AddressInfo).port}/mcp` }));
