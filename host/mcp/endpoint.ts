import { randomUUID } from "node:crypto";
import {
  type AuthInfo,
  createMcpHandler,
  localhostAllowedOrigins,
  validateOriginHeader,
} from "@modelcontextprotocol/server";
import type { FastifyReply, FastifyRequest } from "fastify";
import type { Identity } from "../../access/directory.ts";
import { asBuffer } from "../../mesh/format.ts";
import type { Broadcast } from "../../mesh/mesh.ts";
import { CallQuery } from "../../proto/api/tools.ts";
import { PcxError } from "../../proto/failure.ts";
import { MARK, unmarkText } from "../../proto/json-marks.ts";
import { isMcpServer } from "../../proto/module/spec.ts";
import { traceIn } from "../../proto/telemetry/trace.ts";
import { durationMs } from "../../proto/units.ts";
import { parse } from "../../proto/validation.ts";
import { callerPrincipal } from "../core/auth/principal.ts";
import { ownSchemaOf } from "../core/catalog/mcp-output-schema.ts";
import { listTools } from "../core/catalog/views.ts";
import type { Modules } from "../core/modules.ts";
import { Cancellations } from "./cancellations.ts";
import { createMcpServer, DEFAULT_TIMEOUT, type ToolSource } from "./server.ts";

const SESSION_HEADER = "mcp-session-id";
const Query = CallQuery.pick({ timeout: true });

/** As much of a message as is read here. The SDK checks it. */
interface Message {
  readonly id?: unknown;
  readonly method?: unknown;
  readonly params?: { readonly requestId?: unknown } | null;
}

/** `/mcp`. No session is kept, so any host answers any request, also after a restart. */
export class McpEndpoint {
  readonly #modules: Modules;
  readonly #cancellations: Cancellations;
  readonly #handler = createMcpHandler(({ authInfo }) => createMcpServer(authInfo?.extra?.tools as ToolSource), {
    // Nothing is ever announced, so a subscription would only hold a socket.
    maxSubscriptions: 0,
  });

  constructor(modules: Modules, broadcast: Broadcast) {
    this.#modules = modules;
    this.#cancellations = new Cancellations(broadcast);
  }

  async answer(identity: Identity, request: FastifyRequest, reply: FastifyReply): Promise<Response> {
    const { method, headers, body } = request;
    if (!validateOriginHeader(headers.origin, localhostAllowedOrigins()).ok)
      throw new PcxError("denied", "denied: /mcp takes no request from a web page of another machine; send no Origin");
    const tools = this.#toolsOf(identity, request);
    const ending = new AbortController();
    reply.raw.once("close", () => reply.raw.writableFinished || ending.abort());

    const message = (body ?? {}) as Message;
    const client = [identity.tokenId, headers[SESSION_HEADER]];
    // Only tells apart the clients that share a token, since each numbers its calls from the start.
    if (message.method === "initialize") reply.header(SESSION_HEADER, randomUUID());
    else if (message.method === "notifications/cancelled")
      this.#cancellations.cancel([...client, message.params?.requestId]);
    else if (message.method === "tools/call")
      reply.raw.once(
        "close",
        this.#cancellations.expect([...client, message.id], () => ending.abort()),
      );

    const authInfo: AuthInfo = { token: "", clientId: identity.caller.name, scopes: [], extra: { tools } };
    const asked = new Request("http://pcx/mcp", {
      method,
      headers: headers as Record<string, string>,
      signal: ending.signal,
    });
    // Keeps the request from being collected, after which its signal would no longer follow ours.
    reply.raw.once("close", () => asked);
    return unmarked(await this.#handler.fetch(asked, { authInfo, parsedBody: body }));
  }

  close(): void {
    this.#cancellations.close();
  }

  #toolsOf(identity: Identity, { id, ip: client, query, headers }: FastifyRequest): ToolSource {
    const { catalog, callerCalls } = this.#modules;
    const { workspace } = identity.caller;
    const timeoutMs = durationMs(parse(Query, query).timeout ?? DEFAULT_TIMEOUT);
    let calls = 0;
    return {
      list: () => listTools(catalog, workspace, callerPrincipal(identity.caller)),
      isFromServer(tool) {
        const entry = catalog.find(workspace, tool.split(".")[0] as string);
        return entry !== undefined && isMcpServer(entry.spec.source);
      },
      async outputSchemaOf(tool) {
        const [module = "", name] = tool.split(".");
        const entry = catalog.find(workspace, module);
        // The tool has acted by now, so its result must not be lost to this.
        const described = entry && (await catalog.describe(entry).catch(() => undefined));
        return ownSchemaOf(described?.declaration.tools.find((each) => each.name === name)?.output ?? {});
      },
      call: (tool, input, { signal, trace, onProgress }) =>
        callerCalls.call({
          identity,
          workspace,
          // An older client may send several calls in one request.
          requestId: calls++ === 0 ? id : randomUUID(),
          client,
          trace: trace ?? traceIn(headers),
          tool,
          input,
          timeoutMs,
          onProgress,
          onLeave: (leave) => (signal.aborted ? leave() : signal.addEventListener("abort", leave)),
        }),
    };
  }
}

/** The SDK writes each message as one chunk, so no mark is split. */
function unmarked(response: Response): Response {
  const reader = response.body?.getReader();
  if (!reader) return response;
  const body = new ReadableStream({
    async pull(controller) {
      const { value } = await reader.read();
      if (!value) return controller.close();
      const chunk = asBuffer(value);
      controller.enqueue(chunk.includes(MARK) ? Buffer.from(unmarkText(chunk.toString())) : chunk);
    },
    cancel: (reason) => reader.cancel(reason),
  });
  return new Response(body, response);
}
