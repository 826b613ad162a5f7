/** The same tool over HTTP, in the SDK's quickest form: one session that lasts, and replies in plain JSON. */
import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { json } from "node:stream/consumers";
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";
import { z } from "zod";

const server = new McpServer({ name: "greet", version: "0.1.0" });
server.registerTool("greet", { inputSchema: { name: z.string() } }, async ({ name }) => ({
  content: [{ type: "text", text: `Hello, ${name}` }],
}));
const transport = new StreamableHTTPServerTransport({ sessionIdGenerator: () => "bench", enableJsonResponse: true });
await server.connect(transport);

const listener = createServer((request, response) =>
  json(request).then(
    (body) => transport.handleRequest(request, response, body),
    () => response.destroy(),
  ),
);
await once(listener.listen(0, "127.0.0.1"), "listening");
console.log(JSON.stringify({ url: `http://127.0.0.1:${(listener.address() as AddressInfo).port}/mcp` }));
