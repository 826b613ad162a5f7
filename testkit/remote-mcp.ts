/** MCP servers on streamable HTTP, made with the official SDKs. */
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import type { IncomingMessage, ServerResponse } from "node:http";
import { text } from "node:stream/consumers";
import { InMemoryEventStore } from "@modelcontextprotocol/sdk/examples/shared/inMemoryEventStore.js";
import { Server as OlderServer } from "@modelcontextprotocol/sdk/server/index.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";
import { CallToolRequestSchema, ListToolsRequestSchema } from "@modelcontextprotocol/sdk/types.js";
import { createMcpHandler, fromJsonSchema, McpServer } from "@modelcontextprotocol/server";
import { type Handler, startUpstream, type Upstream } from "./upstream.ts";

const ABOUT = { name: "tracker", version: "1.2.3" };
const PAGE_SIZE = 3;
const BEHAVIOURS = ["count", "key", "steps", "wait", "fail", "announce", "resume", "large"];

export interface SessionServer extends Upstream {
  /** Descriptions by name. A test may change them. */
  readonly tools: Record<string, string>;
  /** The tools that it has begun to run. */
  readonly ran: string[];
  readonly cancelled: string[];
  readonly sessions: Map<unknown, StreamableHTTPServerTransport>;
  /** Sees each request first, with its body, and says true if it has answered. */
  before: ((request: IncomingMessage, response: ServerResponse, body: string) => unknown) | undefined;
}

const said = (words: unknown): { content: { type: "text"; text: string }[] } => ({
  content: [{ type: "text", text: `${words}` }],
});

/** Of a revision before 2026: it keeps sessions, pages its list, and streams its replies. */
export async function startSessionServer(): Promise<SessionServer> {
  function newSession(): OlderServer {
    const server = new OlderServer(ABOUT, { capabilities: { tools: { listChanged: true } } });
    let count = 0;
    server.setRequestHandler(ListToolsRequestSchema, ({ params }) => {
      const all = Object.entries(self.tools).map(([name, description]) => ({ name, description, inputSchema: {} }));
      const next = Number(params?.cursor ?? 0) + PAGE_SIZE;
      return { tools: all.slice(next - PAGE_SIZE, next), nextCursor: next < all.length ? `${next}` : undefined };
    });
    server.setRequestHandler(CallToolRequestSchema, async ({ params: { name, _meta } }, extra) => {
      self.ran.push(name);
      if (name === "count") return said(++count);
      if (name === "key") return said(extra.requestInfo?.headers.authorization);
      if (name === "large") return said("x".repeat(17 * 2 ** 20));
      if (name === "fail") return { ...said("no such issue"), isError: true };
      if (name === "announce") await extra.sendNotification({ method: "notifications/tools/list_changed" });
      if (name === "resume") extra.closeSSEStream?.();
      if (name === "wait") await once(extra.signal, "abort").then(() => self.cancelled.push(name));
      for (const progress of name === "steps" ? [1, 2] : []) {
        const params = { progressToken: _meta?.progressToken ?? "", progress, total: 2 };
        await extra.sendNotification({ method: "notifications/progress", params });
      }
      return said(`ran ${name}`);
    });
    return server;
  }

  const upstream = await startUpstream(async (request, response) => {
    const body = await text(request);
    if (await self.before?.(request, response, body)) return;
    const id = request.headers["mcp-session-id"];
    if (id && !self.sessions.has(id)) return response.writeHead(404).end("Session not found");
    const transport: StreamableHTTPServerTransport =
      self.sessions.get(id) ??
      new StreamableHTTPServerTransport({
        sessionIdGenerator: randomUUID,
        eventStore: new InMemoryEventStore(),
        retryInterval: 20,
        onsessioninitialized: (made) => void self.sessions.set(made, transport),
        onsessionclosed: (closed) => void self.sessions.delete(closed),
      });
    if (!id) await newSession().connect(transport);
    return transport.handleRequest(request, response, body ? JSON.parse(body) : undefined);
  });
  const self: SessionServer = {
    ...upstream,
    connection: { ...upstream.connection, url: `${upstream.url}/mcp` },
    tools: Object.fromEntries(BEHAVIOURS.map((name) => [name, `Does ${name}.`])),
    ran: [],
    cancelled: [],
    sessions: new Map(),
    before: undefined,
  };
  return self;
}

/** It speaks only the revision of 2026, and wants the argument `region` of its tool `where` in a header too. */
export function startModernServer(): Promise<Upstream> {
  const region = { type: "string", "x-mcp-header": "Region" } as const;
  const inputSchema = fromJsonSchema<{ region: string }>({ type: "object", properties: { region } });
  const handler = createMcpHandler(
    () => {
      const server = new McpServer(ABOUT);
      server.registerTool("where", { inputSchema }, (input) => said(`in ${input.region}`));
      return server;
    },
    { legacy: "reject" },
  );
  const serve: Handler = async (request, response) => {
    const { method, headers } = request;
    const asked = { method, headers: headers as Record<string, string>, body: (await text(request)) || undefined };
    const reply = await handler.fetch(new Request("http://server/", asked));
    response.writeHead(reply.status, Object.fromEntries(reply.headers)).end(await reply.text());
  };
  return startUpstream(serve);
}
