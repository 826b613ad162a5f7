import { randomUUID } from "node:crypto";
import {
  createServer,
  type IncomingHttpHeaders,
  type IncomingMessage,
  type Server,
  type ServerResponse,
} from "node:http";
import { pipeline } from "node:stream/promises";
import { MAX_SOCKETS } from "../../node-agent/network/relay.ts";
import { failureOf, PcxError } from "../../proto/failure.ts";
import { PROBLEM_TYPE, problemOf } from "../../proto/http.ts";
import { MAX_MESSAGE_BYTES } from "../../proto/module/json.ts";
import type { NodeFetch } from "../fetch.ts";
import type { Session } from "./session.ts";

const PASSED_HEADERS = /^(accept|content-type|last-event-id|mcp-.*|origin|retry-after|traceparent|tracestate)$/;
/** What all open requests may hold together. */
export const MAX_HELD_BYTES = 4 * MAX_MESSAGE_BYTES;

/** Serves `$PCX_MCP_URL`. It adds the token, and reaches nothing of the host but `/mcp`. */
export function createMcpForwarder(session: Session): Server {
  let heldBytes = 0;
  let open = 0;

  async function bodyOf(request: IncomingMessage, response: ServerResponse): Promise<Blob> {
    const chunks: Buffer[] = [];
    let bytes = 0;
    response.once("close", () => (heldBytes -= bytes));
    for await (const chunk of request.iterator({ destroyOnReturn: false })) {
      if (response.closed) break;
      if (bytes + chunk.length > MAX_MESSAGE_BYTES)
        throw new PcxError("too_large", `the request's body is over ${MAX_MESSAGE_BYTES} bytes; send less at a time`);
      if (heldBytes + chunk.length > MAX_HELD_BYTES)
        throw new PcxError("overloaded", "the program's open MCP calls are too large together; make fewer at once");
      bytes += chunk.length;
      heldBytes += chunk.length;
      chunks.push(chunk);
    }
    return new Blob(chunks);
  }

  async function forward(request: IncomingMessage, response: ServerResponse): Promise<void> {
    const { method = "GET", url: target = "" } = request;
    if (!/^\/mcp(\?|$)/.test(target)) throw new PcxError("not_found", "only /mcp is served here; use $PCX_MCP_URL");
    const leaving = new AbortController();
    response.once("close", () => response.writableFinished || leaving.abort());
    const body = await bodyOf(request, response);
    const { url, token, fetch } = await session.accessAsCaller();
    // Each request has access of its own, so no later one could use its socket.
    const headers = { ...passedOf(request.headers), authorization: `Bearer ${token}`, connection: "close" };
    const init = { method, headers, body, redirect: "error", signal: leaving.signal } as const;
    const reply = await (fetch as NodeFetch)(url.replace(/\/$/, "") + target, init).catch(({ message }: Error) => {
      throw new PcxError("unavailable", `no pcx host answers (${message}); check that it is running`);
    });
    response.writeHead(reply.status, passedOf(reply.headers)).flushHeaders();
    await pipeline(reply.body ?? [], response);
  }

  const server = createServer((request, response) =>
    forward(request, response).catch((error) => {
      if (response.headersSent) return void response.destroy();
      const problem = problemOf(failureOf(error), randomUUID());
      request.resume();
      response.writeHead(problem.status, { "content-type": PROBLEM_TYPE }).end(JSON.stringify(problem));
    }),
  );
  return server.on("connection", (socket) => {
    socket.once("close", () => open--);
    if (++open > MAX_SOCKETS) socket.destroy();
  });
}

function passedOf(headers: IncomingHttpHeaders): Record<string, string> {
  return Object.fromEntries(Object.entries(headers).filter(([name]) => PASSED_HEADERS.test(name))) as Record<
    string,
    string
  >;
}
