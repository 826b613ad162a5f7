import { randomUUID } from "node:crypto";
import { Readable } from "node:stream";
import { type FastifyError, type FastifyInstance, type FastifyReply, type FastifyRequest, fastify } from "fastify";
import type { Logger } from "pino";
import type { Identity } from "../../access/directory.ts";
import type { EndedTokens } from "../../access/ended-tokens.ts";
import type { TokenUseMeter } from "../../access/token-use.ts";
import type { TrustedProxies } from "../../access/trusted-proxies.ts";
import type { TlsIdentity } from "../../proto/config/settings.ts";
import { type Failure, failureOf, PcxError, resultOfError } from "../../proto/failure.ts";
import { Name } from "../../proto/fields.ts";
import { CONSOLE_HEADER, PROBLEM_TYPE, problemOf, REQUEST_ID_HEADER } from "../../proto/http.ts";
import { parseJson, stringifyJson } from "../../proto/json.ts";
import { traceIn } from "../../proto/telemetry/trace.ts";
import { KiB, MINUTE, MiB } from "../../proto/units.ts";
import { parse } from "../../proto/validation.ts";
import { type ApiAuthenticator, authorOf, isOperator, requireAccess } from "../core/auth/identity.ts";
import { requireWorkspace } from "../core/resources/workspaces.ts";
import type { Store } from "../core/store/store.ts";
import type { MountRoute, Reserve } from "../mcp/route.ts";
import type { Sessions } from "../sign-in/sessions.ts";
import type { Ticket } from "../sign-in/tickets.ts";
import { seePastBalancers } from "./balancers.ts";
import { ApiBodyBudget } from "./body-budget.ts";
import { Browser } from "./browser.ts";
import { serveConsole } from "./console.ts";
import { recordEndedTokens } from "./ended-tokens.ts";
import { API_ROOT, openApiDocument } from "./openapi.ts";
import { BYTES_TYPE, Bytes, type OpenRoute, type Route, type RouteRequest } from "./route.ts";
import { limitSockets, onLeave, waitOnlyForRequests } from "./sockets.ts";

export const REQUEST_TIMEOUT_MS = 5 * MINUTE;
export const MAX_BODY_BYTES = 4 * MiB;
export const MAX_OPEN_BODY_BYTES = 4 * KiB;
const PROMETHEUS_TYPE = "text/plain; version=0.0.4; charset=utf-8";
const METRICS_NEED_TOKEN: Failure = {
  code: "unauthenticated",
  detail: "/metrics on the admin port needs a person's token; to scrape with none, set `metrics` to an address for it",
};
const UTF8 = new TextDecoder();

export interface ServerDeps {
  readonly routes: readonly (Route | OpenRoute)[];
  readonly mcp: MountRoute;
  readonly store: Store;
  readonly authenticator: ApiAuthenticator;
  readonly tokenUse: TokenUseMeter;
  readonly endedTokens: EndedTokens;
  readonly sessions: Sessions;
  readonly consoleFolder: string;
  readonly tls: TlsIdentity | undefined;
  readonly proxies: TrustedProxies | undefined;
  readonly log: Logger;
  adminUrl(): string | undefined;
  /** Why no token can be trusted now. */
  whyStale(): Failure | undefined;
  /** Why a load balancer should send nothing here. */
  whyNotReady(): Failure | undefined;
  metrics(): Promise<string>;
}

/** The admin listener. */
export function createServer(deps: ServerDeps): FastifyInstance {
  const server = fastify({
    https: deps.tls ?? null,
    genReqId: () => randomUUID(),
    requestTimeout: REQUEST_TIMEOUT_MS,
    forceCloseConnections: "idle",
    return503OnClosing: false,
    schemaController: { compilersFactory: { buildValidator: noSchemas, buildSerializer: noSchemas } },
    routerOptions: { maxParamLength: 500 },
    frameworkErrors: (error, _, reply) => refuse(reply, { code: "invalid", detail: error.message }),
  }) as unknown as FastifyInstance;
  if (deps.proxies) seePastBalancers(server, deps.proxies);
  const admit = limitSockets(server);
  const bodies = new ApiBodyBudget();
  const reserve: Reserve = async (request, reply) => {
    admit(request, reply);
    await bodies.reserve(request, reply);
  };
  waitOnlyForRequests(server);
  recordEndedTokens(server, deps.endedTokens);

  // `curl -d` labels its body as a form, so every body is read as JSON.
  server.removeAllContentTypeParsers();
  server.addContentTypeParser("*", { parseAs: "buffer" }, async (request: FastifyRequest, body: Buffer) => {
    bodies.settle(request, body.length);
    return bodyOf(body);
  });
  server.setReplySerializer((payload) => stringifyJson(payload));
  server.addHook("onRequest", (request, reply, done) => {
    reply.headers({
      [REQUEST_ID_HEADER]: request.id,
      "cache-control": "no-store",
      "x-content-type-options": "nosniff",
    });
    done();
  });
  server.setNotFoundHandler(({ method }, reply) =>
    refuse(reply, { code: "not_found", detail: `no such ${method} route; ${API_ROOT}/openapi.json lists them all` }),
  );
  server.setErrorHandler((error: FastifyError, request, reply) => {
    const failure = failureOfRequest(error, request);
    if (failure.code === "internal") deps.log.error({ err: error, requestId: request.id }, "an API request failed");
    // Closing on a caller who is still sending would reset the socket, and they would never learn why.
    if (failure.code === "too_large") reply.removeHeader("connection");
    return refuse(reply, failure, resultOfError(error));
  });

  const requireCurrent = (): void => {
    const whyStale = deps.whyStale();
    if (whyStale) throw new PcxError(whyStale.code, whyStale.detail);
  };
  // Only a route of the API looks for a session, so MCP and the metrics take no cookie.
  const tickets = new WeakMap<FastifyRequest, Ticket>();
  const identify = (request: FastifyRequest): Identity => {
    requireCurrent();
    const ticket = tickets.get(request);
    const identity = ticket
      ? deps.sessions.identityOf(ticket, (request.query as { workspace?: unknown }).workspace)
      : deps.authenticator.identify(request.headers.authorization);
    deps.tokenUse.note(identity.tokenId);
    return identity;
  };
  const verify = ({ headers, ip }: FastifyRequest): Promise<void> =>
    deps.authenticator.verifyIfNew(headers.authorization, ip);
  server.get("/healthz", async () => ({ status: "ok" }));
  server.get("/readyz", async (_, reply) => {
    const whyNotReady = deps.whyNotReady();
    return whyNotReady ? refuse(reply, whyNotReady) : { status: "ok" };
  });
  server.get("/metrics", async (request, reply) => {
    // Loopback is no exception: behind a local balancer, every request comes from there.
    if (!request.headers.authorization) return refuse(reply, METRICS_NEED_TOKEN);
    await verify(request);
    requireAccess(identify(request), "person");
    return reply.type(PROMETHEUS_TYPE).send(await deps.metrics());
  });
  server.get(`${API_ROOT}/openapi.json`, async () => openApiDocument(deps.routes));
  deps.mcp(server, { verify, identify, reserve });
  serveConsole(server, deps.consoleFolder);

  const serve = (scope: FastifyInstance, route: Route): unknown =>
    scope.route({
      method: route.method,
      url: API_ROOT + route.path,
      bodyLimit: route.maxBodyBytes ?? MAX_BODY_BYTES,
      // Before the body is read, so that a stranger cannot make pcx hold one.
      async onRequest(request, reply) {
        if (CONSOLE_HEADER in request.headers) {
          const browser = new Browser(reply, deps.adminUrl()).requireConsole();
          const ticket = await deps.sessions.find(browser.cookie("pcx_session"));
          browser.requirePerson(ticket.name);
          tickets.set(request, ticket);
        } else await verify(request);
        requireAccess(identify(request), route.needs);
        // An upload streams to disk, and so takes no room.
        if (route.body === Bytes) admit(request, reply);
        else await reserve(request, reply);
      },
      async handler(request, reply) {
        // Again, because a token may be revoked while its body arrives.
        const identity = identify(request);
        requireAccess(identity, route.needs);
        const answer = await route.answer(routeRequestOf(route, identity, reply, deps.store));
        if (answer instanceof Readable) {
          reply.type(BYTES_TYPE);
          answer.on("error", (error) => {
            if (error.name !== "AbortError") deps.log.error({ err: error }, `the ${route.id} was cut short`);
          });
        }
        return reply.status(route.reply ? (route.creates ? 201 : 200) : 204).send(answer);
      },
    });
  const serveOpenly = (route: OpenRoute): unknown =>
    server.route({
      method: route.method,
      url: API_ROOT + route.path,
      bodyLimit: MAX_OPEN_BODY_BYTES,
      exposeHeadRoute: false,
      async handler(request, reply) {
        requireCurrent();
        if (!route.reply) reply.status(204);
        const sent = { workspace: workspaceNamedBy(request), ...inputsOf(route, request) };
        return reply.send(await route.answer(sent, reply));
      },
    });
  for (const route of deps.routes) {
    if (!route.needs) serveOpenly(route);
    else if (route.body !== Bytes) serve(server, route);
  }
  void server.register(async (uploads) => {
    uploads.removeAllContentTypeParsers();
    uploads.addContentTypeParser("*", (_, stream, done) => done(null, stream));
    for (const route of deps.routes) if (route.needs && route.body === Bytes) serve(uploads, route);
  });
  return server;
}

/** In place of fastify's compilers, which are slow to load. */
function noSchemas(): never {
  throw new Error("routes are checked with zod, and give fastify no schema");
}

function workspaceNamedBy(request: FastifyRequest): string | undefined {
  const { workspace } = request.query as Record<string, unknown>;
  return workspace === undefined ? undefined : parse(Name, workspace);
}

function inputsOf(route: Route | OpenRoute, request: FastifyRequest): Pick<RouteRequest, "query" | "body"> {
  const { workspace: _, ...query } = request.query as Record<string, unknown>;
  return {
    query: route.query && parse(route.query, query),
    body: route.body && parse(route.body, request.body ?? {}),
  };
}

function routeRequestOf(route: Route, identity: Identity, reply: FastifyReply, store: Store): RouteRequest {
  const { request } = reply;
  const named = workspaceNamedBy(request);
  const own = identity.caller.workspace;
  const workspace = named ?? own;
  if (workspace !== own) {
    requireAccess(identity, "operator");
    requireWorkspace(store.documents, workspace);
  }
  return {
    identity,
    bySession: CONSOLE_HEADER in request.headers,
    workspace,
    scope: named === undefined && isOperator(identity) ? undefined : workspace,
    name: Object.values(request.params as Record<string, string>)[0] ?? "",
    ifRevision: request.headers["if-match"]?.replaceAll('"', ""),
    ...inputsOf(route, request),
    origin: `${request.protocol}://${request.host}`,
    requestId: request.id,
    client: request.ip,
    trace: traceIn(request.headers),
    onLeave: (listener) => onLeave(reply, listener),
    change: (reason, edit) => store.change({ author: authorOf(identity), reason }, edit),
  };
}

function bodyOf(body: Buffer): unknown {
  try {
    return body.length === 0 ? undefined : parseJson(UTF8.decode(body));
  } catch {
    // The parser's own message quotes the body, which may hold a secret.
    throw new PcxError("invalid", "the request's body is not valid JSON");
  }
}

function failureOfRequest(error: FastifyError, request: FastifyRequest): Failure {
  if (error.statusCode === 413) {
    return {
      code: "too_large",
      detail: `the request's body is over ${request.routeOptions.bodyLimit} bytes; send less at a time`,
    };
  }
  return error.statusCode && error.statusCode < 500 ? { code: "invalid", detail: error.message } : failureOf(error);
}

function refuse(reply: FastifyReply, failure: Failure, result?: object): FastifyReply {
  const problem = problemOf(failure, reply.request.id);
  if (problem.status === 401) reply.header("WWW-Authenticate", "Bearer");
  if (problem.status === 429 || problem.status === 503) reply.header("Retry-After", "1");
  return reply
    .status(problem.status)
    .type(PROBLEM_TYPE)
    .send({ ...problem, result });
}
