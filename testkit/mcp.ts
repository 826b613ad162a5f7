/** The official MCP clients, of today and from before the 2026 revision, on each of pcx's transports. */

import { fileURLToPath } from "node:url";
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import { Client as OlderClient } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport as OlderStdioTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport as OlderHttpTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { onTestFinished } from "vitest";
import type { Client as PcxClient } from "../client/index.ts";
import { PCX } from "./pcx.ts";

export interface McpClient {
  list(): Promise<{ name: string }[]>;
  call(
    name: string,
    input?: Record<string, unknown>,
    signal?: AbortSignal,
    meta?: Record<string, string>,
  ): Promise<Record<string, unknown>>;
  follow(name: string, input: Record<string, unknown>, onprogress: (progress: object) => void): Promise<object>;
}

export interface McpWay {
  readonly sdk: "current" | "older";
  readonly transport: "http" | "stdio";
}

export async function connectMcp(admin: string, token: string, { sdk, transport }: McpWay): Promise<McpClient> {
  const me = { name: "test", version: "1.0.0" };
  const url = new URL("/mcp", admin);
  const http = { requestInit: { headers: { authorization: `Bearer ${token}` } } };
  const stdio = { command: process.execPath, args: [PCX, "mcp"], env: { PCX_URL: admin, PCX_TOKEN: token } };
  if (sdk === "older") {
    const client = new OlderClient(me);
    onTestFinished(() => client.close());
    await client.connect(transport === "http" ? new OlderHttpTransport(url, http) : new OlderStdioTransport(stdio));
    return {
      list: async () => (await client.listTools()).tools,
      call: (name, input, signal, _meta) => client.callTool({ name, arguments: input, _meta }, undefined, { signal }),
      follow: (name, input, onprogress) => client.callTool({ name, arguments: input }, undefined, { onprogress }),
    };
  }
  const client = new Client(me, { versionNegotiation: { mode: { pin: "2026-07-28" } } });
  onTestFinished(() => client.close());
  await client.connect(
    transport === "http" ? new StreamableHTTPClientTransport(url, http) : new StdioClientTransport(stdio),
  );
  return {
    list: async () => (await client.listTools()).tools,
    call: (name, input, signal, _meta) => client.callTool({ name, arguments: input, _meta }, { signal }),
    follow: (name, input, onprogress) => client.callTool({ name, arguments: input }, { onprogress }),
  };
}

const TEST_SERVER = fileURLToPath(new URL("mcp-server", import.meta.url));

/** The keys of a module that runs `mcp-server/server.mjs`. */
export const testServer = { command: "node", args: [`${TEST_SERVER}/server.mjs`], code: [TEST_SERVER] };

/** The text that an MCP server's tool answers with. */
export async function textOf(client: PcxClient, tool: string, input?: object): Promise<string | undefined> {
  return (await client.tools.call<{ content: { text?: string }[] }>(tool, input)).content[0]?.text;
}
