import { type CallToolResult, type Client, SdkHttpError, type Tool } from "@modelcontextprotocol/client";
import { LRUCache } from "lru-cache";
import { CallLimiter } from "../../module-rpc/call-limiter.ts";
import { declareServer, type ServerTools } from "../../module-rpc/mcp/declaration.ts";
import {
  codeOf,
  MAX_QUOTED_CHARACTERS,
  NO_TIMEOUT,
  paramsOf,
  replyOf,
  textOf,
} from "../../module-rpc/mcp/tool-call.ts";
import { listServerTools } from "../../module-rpc/mcp/tool-list.ts";
import { messageOf, PcxError } from "../../proto/failure.ts";
import { stringifyJson } from "../../proto/json.ts";
import { type Call, type CallHooks, UndeliveredError } from "../../proto/module/call.ts";
import type { Declaration } from "../../proto/module/declaration.ts";
import type { JsonObject } from "../../proto/module/json.ts";
import { LIST_LIFE_MS } from "../../proto/module/mcp-server.ts";
import { Progress } from "../../proto/module/progress.ts";
import { MINUTE } from "../../proto/units.ts";
import { MAX_WAIT_MS, Session, SessionExpiredError } from "./session.ts";
import type { Send } from "./transport.ts";

export const MAX_SESSIONS = 1000;
export const SESSION_IDLE_MS = 30 * MINUTE;
const MAX_QUOTED_BODY_CHARACTERS = 300;

export interface RemoteServerDeps {
  /** The module's. */
  readonly name: string;
  readonly connection: string;
  /** Sends in pcx's own name. */
  readonly sendOwn: Send;
  warn(message: string): void;
}

/** One MCP server on one connection. Its senders share its list of tools, and nothing else. */
export class RemoteServer {
  readonly #deps: RemoteServerDeps;
  /** Only for deadlines: the connection's limits bound the calls. */
  readonly #limiter: CallLimiter;
  readonly #ownSession: Session;
  readonly #sessions = new LRUCache<string, Session>({
    max: MAX_SESSIONS,
    ttl: SESSION_IDLE_MS,
    ttlAutopurge: true,
    updateAgeOnGet: true,
    dispose: (session) => session.end(),
  });
  #tools: ServerTools | undefined;
  #freshUntil = 0;
  #listing: Promise<ServerTools> | undefined;

  constructor(deps: RemoteServerDeps) {
    this.#deps = deps;
    this.#limiter = new CallLimiter(deps.name, Infinity);
    this.#ownSession = new Session(deps.sendOwn);
  }

  /** Always asks the server, so that gateways with lists of different ages do not take turns at changing it. */
  async describe(): Promise<Declaration> {
    return (await this.#list()).declaration;
  }

  /** `send` is in the name of the call's sender. */
  call(call: Call, hooks: CallHooks, send: Send): Promise<JsonObject> {
    return this.#limiter.pass(call, hooks.signal, () => {
      const leaving = new AbortController();
      const done = onceMoreIfExpired(() => this.#attempt(call, hooks, send, leaving.signal)).catch((error: unknown) =>
        Promise.reject(this.#explain(error)),
      );
      return { done, cancel: ({ message }) => leaving.abort(message) };
    });
  }

  async #attempt(call: Call, { progress }: CallHooks, send: Send, signal: AbortSignal): Promise<JsonObject> {
    const name = `${this.#deps.name}.${call.tool}`;
    const known = Date.now() < this.#freshUntil ? this.#tools : undefined;
    // Another gateway may have read a newer list, which has since been approved.
    const tools = known && known.byName.get(call.tool)?.digest === call.context.toolDigest ? known : await this.#list();
    const params = paramsOf(name, call, tools, progress && ++lastProgressToken);
    // With no output schema, which the SDK would compile here. It reads the other for arguments that go in headers.
    const inputSchema = tools.declaration.tools.find((tool) => tool.name === call.tool)?.input;
    const toolDefinition = { name: params.name, inputSchema } as Tool;
    const onNotification = (method: string, notice: unknown): void => {
      if (method === "notifications/tools/list_changed") this.#freshUntil = 0;
      const report = method === "notifications/progress" && Progress.safeParse(notice).data;
      if (report) progress?.(report);
    };
    const readableBody = (): Buffer => Buffer.from(stringifyJson({ name: params.name, arguments: params.arguments }));
    const sendCall: Send = (ask, leaving) => send({ ...ask, readableBody }, leaving);
    let isSent = false;
    const work = (client: Client): Promise<CallToolResult> => {
      isSent = true;
      return client.callTool(params, { signal, timeout: NO_TIMEOUT, toolDefinition });
    };
    const result = await this.#sessionOf(call)
      .use({ send: sendCall, onNotification }, work)
      .catch((error: unknown) => {
        // It may have come back as another version.
        if (error instanceof SessionExpiredError) this.#freshUntil = 0;
        throw isSent ? error : this.#undelivered(error);
      });
    if (!result.isError) return replyOf(result) as JsonObject;
    const detail = `${name} failed: ${textOf(result).slice(0, MAX_QUOTED_CHARACTERS)}`;
    throw new PcxError("upstream_failed", detail, { result: { ...replyOf(result), isError: true } });
  }

  /** A server may keep state in a session, so no two callers, senders or runs share one. */
  #sessionOf({ context: { caller, sender, run } }: Call): Session {
    const key = JSON.stringify([caller, sender.kind, sender.name, run]);
    const session = this.#sessions.get(key) ?? new Session(this.#deps.sendOwn);
    this.#sessions.set(key, session);
    return session;
  }

  #list(): Promise<ServerTools> {
    this.#listing ??= onceMoreIfExpired(() => this.#readList())
      .catch((error: unknown) => Promise.reject(this.#undelivered(error)))
      .finally(() => (this.#listing = undefined));
    return this.#listing;
  }

  #readList(): Promise<ServerTools> {
    const { name, sendOwn, warn } = this.#deps;
    return this.#ownSession.use({ send: sendOwn }, async (client, server) => {
      const warnings: string[] = [];
      const options = { signal: AbortSignal.timeout(MAX_WAIT_MS) };
      const tools = declareServer(name, server, await listServerTools(client, options, (each) => warnings.push(each)));
      if (tools.declaration.version !== this.#tools?.declaration.version) warnings.forEach(warn);
      this.#tools = tools;
      this.#freshUntil = Date.now() + LIST_LIFE_MS;
      return tools;
    });
  }

  /** For a failure before the call itself was sent. */
  #undelivered(error: unknown): UndeliveredError {
    const { code, message } = this.#explain(error);
    const isKept = code === "denied" || code === "rate_limited" || code === "overloaded";
    return new UndeliveredError(isKept ? code : "unavailable", message);
  }

  #explain(error: unknown): PcxError {
    if (error instanceof PcxError) return error;
    const { name, connection } = this.#deps;
    const server = `the MCP server of module ${name}`;
    if (!(error instanceof SdkHttpError))
      return new PcxError(codeOf(error), `${server} failed: ${messageOf(error).slice(0, MAX_QUOTED_CHARACTERS)}`);
    const { status, data } = error;
    const body = `${data.text ?? ""}`.replace(/\s+/g, " ").trim().slice(0, MAX_QUOTED_BODY_CHARACTERS);
    const answered = `${server} answered ${status}${body && ` (${body})`}`;
    if (status === 429) return new UndeliveredError("rate_limited", `${answered}; try again later`);
    if (status >= 500) return new PcxError("outcome_unknown", `${answered}, and may have acted on the request`);
    const advice = [401, 403].includes(status)
      ? `check the auth of connection ${connection}, or run \`pcx connection login ${connection}\``
      : `check that the url of connection ${connection} is its streamable HTTP endpoint`;
    return new PcxError("upstream_failed", `${answered}; ${advice}`);
  }
}

let lastProgressToken = 0;

function onceMoreIfExpired<T>(work: () => Promise<T>): Promise<T> {
  return work().catch((error: unknown) => (error instanceof SessionExpiredError ? work() : Promise.reject(error)));
}
