/** The example's `greet` on the official MCP SDK, with no token, check, record or sandbox. */
import { fileURLToPath } from "node:url";
import { Client } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import { PcxError } from "../../proto/failure.ts";
import type { Stage } from "../stage.ts";
import { type Caller, throughFunction, throughHttp } from "./calls.ts";
import { CONNECTIONS } from "./rounds.ts";

const ON_STDIO = fileURLToPath(new URL("mcp-greeter.js", import.meta.url));
const ON_HTTP = fileURLToPath(new URL("mcp-http-greeter.js", import.meta.url));
const CLIENT = { name: "bench", version: "0" };
const REVISION = "2025-11-25";
const HEADERS = {
  accept: "application/json, text/event-stream",
  "content-type": "application/json",
  "mcp-protocol-version": REVISION,
};

export async function startMcpOnStdio(
  core: number,
  input: Record<string, unknown>,
): Promise<{ call: Caller; close(): Promise<void> }> {
  const client = new Client(CLIENT);
  await client.connect(
    new StdioClientTransport({ command: "taskset", args: ["-c", `${core}`, process.execPath, ON_STDIO] }),
  );
  return {
    call: throughFunction(() => client.callTool({ name: "greet", arguments: input })),
    close: () => client.close(),
  };
}

/** It is loaded with autocannon, as pcx is, since the SDK's own client would be what was measured. */
export async function startMcpOnHttp(stage: Stage, input: object): Promise<{ call: Caller; pid: number }> {
  const program = stage.start([process.execPath, ON_HTTP]);
  const { url } = await program.announcement<{ url: string }>();
  const message = (id: number, method: string, params: object): string =>
    JSON.stringify({ jsonrpc: "2.0", id, method, params });
  const greeting = (id: number): string => message(id, "tools/call", { name: "greet", arguments: input });
  const post = (headers: Record<string, string>, body: string): Promise<Response> =>
    fetch(url, { method: "POST", headers, body });
  const opening = message(0, "initialize", { protocolVersion: REVISION, capabilities: {}, clientInfo: CLIENT });

  // A session for each turn. One keeps every reply until it ends, and confuses a call with an abandoned one of its id.
  const call: Caller = async (atOnce, seconds) => {
    const session = (await post(HEADERS, opening)).headers.get("mcp-session-id") ?? "";
    const headers = { ...HEADERS, "mcp-session-id": session };
    // A failed call would be a 200 too.
    const trial = await (await post(headers, greeting(0))).text();
    if (!trial.includes("Hello, ")) throw new PcxError("upstream_failed", `the MCP SDK did not greet: ${trial}`);
    // Open calls each need an id of their own. Made anew, since autocannon writes the session's header into them.
    const variants = Array.from({ length: CONNECTIONS }, (_, id) => ({ body: greeting(id) }));
    return throughHttp("the MCP SDK", { url, method: "POST", headers, variants })(atOnce, seconds);
  };
  return { call, pid: program.pid };
}
