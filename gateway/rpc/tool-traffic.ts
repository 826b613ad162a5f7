import { HostRules } from "../../access/host-rules.ts";
import { climbs, PathRules, segmentsOf } from "../../access/path-rules.ts";
import { confirmRulesOn } from "../../access/rights.ts";
import { PcxError } from "../../proto/failure.ts";
import { type CallContext, UndeliveredError } from "../../proto/module/call.ts";
import type { HttpAsk, HttpOutcome, HttpPort } from "../../proto/module/http-port.ts";
import type { Mail, MailOutcome, MailPort } from "../../proto/module/mail-port.ts";
import type { ModuleSpec } from "../../proto/module/spec.ts";
import type { TrafficRecord } from "../../proto/telemetry/traffic.ts";
import { denied, type Fault } from "../http/fault.ts";
import { onFirstUse } from "../http/first-use.ts";
import { methodsOf } from "../http/methods.ts";
import { splitTarget } from "../http/query.ts";
import type { Mailer, MailerDeps } from "../mail/mailer.ts";
import type { RequestContext } from "../pipeline/context.ts";
import type { Fetcher, FetchOptions, WholeRequest } from "../pipeline/fetch.ts";
import { toConnection, toHost, toModels } from "../pipeline/route.ts";
import type { StreamOutcome } from "../pipeline/streamed-reply.ts";
import { overrule, type Permit } from "../policy/decision.ts";
import type { Policy } from "../policy/policy.ts";

export interface ToolTrafficDeps extends MailerDeps {
  readonly policy: Policy;
  readonly fetcher: Fetcher;
}

export interface OpenCall {
  readonly spec: ModuleSpec;
  readonly context: CallContext;
}

/** What one call has sent so far. */
class CallTraffic {
  readonly open = new Set<RequestContext>();
  /** Its requests that may have changed something upstream. */
  writes = 0;
  #held: TrafficRecord | undefined;

  add(request: RequestContext): void {
    const { record } = request;
    const writes = Number(record.method !== "GET" && record.method !== "HEAD");
    this.writes += writes;
    this.open.add(request);
    request.onFinish(() => {
      this.open.delete(request);
      if (record.code !== "approval_required") return;
      this.writes -= writes;
      this.#held = record;
    });
  }

  /** The call's error if a request waits for a person, whatever its module made of that. */
  whyHeld(): PcxError | undefined {
    if (!this.#held) return undefined;
    const { detail = "", approval } = this.#held;
    if (this.writes === 0) return new UndeliveredError("approval_required", detail, { approval });
    const warning = "An earlier request of this call was sent, and would be sent again";
    return new PcxError("approval_required", `${detail}. ${warning}`, { approval });
  }
}

/** Puts the requests of tool calls into the pipeline, with the rights of each call's sender. */
export class ToolTraffic implements HttpPort, MailPort {
  readonly #deps: ToolTrafficDeps;
  readonly #open = new Map<string, OpenCall & { requests: CallTraffic }>();
  readonly mailer: () => Promise<Mailer> = onFirstUse(
    async () => new (await import("../mail/mailer.ts")).Mailer(this.#deps),
  );

  constructor(deps: ToolTrafficDeps) {
    this.#deps = deps;
  }

  /** The call may send for as long as `work` runs. What it leaves open is then cut. */
  async during<T>(call: OpenCall, work: () => Promise<T>): Promise<T> {
    const requests = new CallTraffic();
    this.#open.set(call.context.id, { ...call, requests });
    try {
      return await work();
    } catch (error) {
      throw requests.whyHeld() ?? error;
    } finally {
      this.#open.delete(call.context.id);
      for (const request of requests.open) request.abandon();
    }
  }

  async send({ id }: { id: string }, ask: HttpAsk): Promise<HttpOutcome> {
    return this.#deps.fetcher.fetch(...this.#requestOf(id, ask));
  }

  /** As `send`, but resolves as the reply begins. */
  async stream({ id }: { id: string }, ask: HttpAsk, signal?: AbortSignal): Promise<StreamOutcome> {
    return this.#deps.fetcher.stream(...this.#requestOf(id, ask), signal);
  }

  async sendMail({ id }: { id: string }, mail: Mail, timeoutMs: number): Promise<MailOutcome> {
    const mailer = await this.mailer();
    const { origin, options } = this.#termsOf(id);
    return mailer.send(mail, timeoutMs, origin, options);
  }

  #requestOf(id: string, ask: HttpAsk): [WholeRequest, FetchOptions] {
    const { method, target, body, api, connection, maxReplyBytes, readableBody } = ask;
    const { origin, options } = this.#termsOf(id);
    const router = api === "models" ? toModels : connection === undefined ? toHost : toConnection(connection);
    return [
      { ...origin, method, target, headers: ask.headers.flat(), body },
      { ...options, router, maxReplyBytes, readableBody },
    ];
  }

  #termsOf(id: string): { origin: Pick<WholeRequest, "id" | "client">; options: FetchOptions } {
    const call = this.#open.get(id);
    if (!call?.context.origin) throw new PcxError("cancelled", "the call has ended");
    const { spec, context, requests } = call;
    return {
      origin: { id: call.context.origin.requestId, client: call.context.origin.client },
      options: {
        principal: this.#deps.policy.principalOfCall(withRightsFor(spec, context), spec.name),
        trace: context.trace,
        idempotencyKey: idempotencyKeyOf(context),
        narrow(permit, request) {
          const fault =
            outsideApproval(context, permit, request) ?? outsideOperation(spec, request) ?? outsideGrant(spec, permit);
          return fault ? overrule(permit, fault) : permit;
        },
        toolCall: { deadline: context.deadline, isStep: context.sender.kind === "workflow" && requests.writes === 0 },
        onBegin: (request) => requests.add(request),
      },
    };
  }
}

/** A module on a connection lends its sender that connection, and no other. The sender's limits and `confirm` rules still hold. */
function withRightsFor({ source }: ModuleSpec, context: CallContext): CallContext {
  if (!("connection" in source) || !context.origin) return context;
  const { limits, perHost, models } = context.origin.rights;
  const confirm = confirmRulesOn(context.origin.rights, source.connection);
  const rights = { limits, perHost, models, connections: [{ name: source.connection, confirm }] };
  return { ...context, origin: { ...context.origin, rights } };
}

/** Senders share a connection, and must not get each other's replies by choosing the same key. */
function idempotencyKeyOf({ workspace, caller, sender, idempotencyKey }: CallContext): string | undefined {
  return idempotencyKey && JSON.stringify([workspace, caller, sender.kind, sender.name, idempotencyKey]);
}

/** A workflow is approved for methods and paths on a host, which hold for its redirects too. */
function outsideApproval(
  { origin, sender }: CallContext,
  { destination }: Permit,
  { request, route }: RequestContext,
): Fault | undefined {
  if (route.kind !== "host" || !origin?.hostPaths) return undefined;
  const { path, query } = route;
  const here = origin.hostPaths.filter(({ host }) =>
    new HostRules([host], "web").match(destination.host, destination.port),
  );
  const rules = new PathRules(here.flatMap(({ allow }) => allow));
  const methods = methodsOf(request.method, request.headers, query);
  const stray = methods.find((method) => climbs(path) || !rules.match(method, segmentsOf(path)));
  if (stray === undefined) return undefined;
  const why = `${stray} ${path} on ${destination.host} is outside what ${sender.kind} ${sender.name} was approved for`;
  return denied("approval", why);
}

/** A tool of an OpenAPI module stands for one method, and some servers let a query or a header name another. */
function outsideOperation({ name, source }: ModuleSpec, { request }: RequestContext): Fault | undefined {
  if (!("kind" in source) || source.kind !== "openapi") return undefined;
  const { method, headers, target } = request;
  const other = methodsOf(method, headers, splitTarget(target)[1]).find((each) => each !== method);
  return other === undefined
    ? undefined
    : denied("operation", `this tool of ${name} is a ${method}, and its arguments ask for ${other}`);
}

/** The module's own network grant narrows whatever its sender may reach. */
function outsideGrant(
  { name, source, grants }: ModuleSpec,
  { destination: { host, port } }: Permit,
): Fault | undefined {
  if ("connection" in source || new HostRules(grants.network ?? [], "web").match(host, port)) return undefined;
  return denied(
    "network grant",
    `${host}:${port} is not in the network grant of module ${name}; add it there to let it pass`,
  );
}
