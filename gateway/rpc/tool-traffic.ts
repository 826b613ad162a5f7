import { HostRules } from "../../access/host-rules.ts";
import { climbs, PathRules, segmentsOf } from "../../access/path-rules.ts";
import { failureOf, PcxError } from "../../proto/failure.ts";
import type { CallContext } from "../../proto/module/call.ts";
import type { HttpAsk, HttpOutcome, HttpPort } from "../../proto/module/http-port.ts";
import type { Mail, MailOutcome, MailPort } from "../../proto/module/mail-port.ts";
import type { ModuleSpec } from "../../proto/module/spec.ts";
import type { Trace } from "../../proto/trace.ts";
import { denied, type Fault } from "../http/fault.ts";
import type { RawHeaders } from "../http/headers.ts";
import { joinTarget, splitTarget } from "../http/query.ts";
import type { Recipient } from "../http/reply.ts";
import { parseAbsoluteTarget } from "../http/target.ts";
import type { Mailer, MailerParts } from "../mail/mailer.ts";
import type { ModelsDoor } from "../models/door.ts";
import { CollectedReply } from "../pipeline/collected-reply.ts";
import type { Exchange } from "../pipeline/context.ts";
import { loggedPath, methodsOf, upstreamHeaders, upstreamTarget } from "../pipeline/headers.ts";
import { rewriteLinks } from "../pipeline/links.ts";
import type { Exchanges } from "../pipeline/open-requests.ts";
import type { Decision } from "../policy/decision.ts";
import type { Policy } from "../policy/policy.ts";
import { traceOfRequest } from "../telemetry/spans.ts";

export interface ToolTrafficParts extends MailerParts {
  readonly policy: Policy;
  readonly exchanges: Exchanges;
  readonly models: ModelsDoor;
  /** Why no new request can be taken now. */
  hindrance(): Fault | undefined;
}

export interface OpenCall {
  readonly spec: ModuleSpec;
  readonly context: CallContext;
}

/** Sends a tool's requests down the same path as the proxy's: rules, limits, guard, masking and log. */
export class ToolTraffic implements HttpPort, MailPort {
  readonly #parts: ToolTrafficParts;
  readonly #open = new Map<string, OpenCall & { exchanges: Exchange[] }>();
  #mailer: Promise<Mailer> | undefined;

  constructor(parts: ToolTrafficParts) {
    this.#parts = parts;
  }

  /** The call may send for as long as `work` runs. What it leaves open is then cut. */
  async during<T>(call: OpenCall, work: () => Promise<T>): Promise<T> {
    const exchanges: Exchange[] = [];
    this.#open.set(call.context.id, { ...call, exchanges });
    try {
      return await work();
    } finally {
      this.#open.delete(call.context.id);
      for (const exchange of exchanges) exchange.abandon();
    }
  }

  async send({ id }: { id: string }, ask: HttpAsk): Promise<HttpOutcome> {
    const reply = new CollectedReply(ask.maxReplyBytes);
    const route = (call: OpenCall, exchange: Exchange): void =>
      ask.api === "models" ? this.#toModels(call, exchange, ask) : this.#route(call, exchange, ask);
    this.#begin(id, ask.method, reply, route, traceOfRequest(ask.headers.flat()));
    return reply.outcome;
  }

  async sendMail({ id }: { id: string }, mail: Mail, timeoutMs: number): Promise<MailOutcome> {
    this.#mailer ??= import("../mail/mailer.ts").then(({ Mailer }) => new Mailer(this.#parts));
    return (await this.#mailer).send(mail, timeoutMs, (recipient, route) =>
      this.#begin(id, "SMTP", recipient, ({ spec, context }, exchange) => {
        exchange.record.connection = mail.connection;
        // To a sender's `allow` list a mail is `POST /`, so one that may only read sends none.
        const decision = this.#parts.policy.senderOfCall(context).toConnection(mail.connection, ["POST"], "", true);
        route(exchange, withinGrant(spec, decision));
      }),
    );
  }

  #begin(
    id: string,
    method: string,
    recipient: Recipient & { exchange?: Exchange },
    route: (call: OpenCall, exchange: Exchange) => void,
    ownTrace?: Trace,
  ): Exchange {
    const call = this.#open.get(id);
    if (!call?.context.origin) throw new PcxError("cancelled", "the call has ended");
    const { policy, exchanges, hindrance } = this.#parts;
    const { workspace, caller, sender, workflow, run, step, origin } = call.context;
    const { requestId, tokenId, client } = origin;

    const exchange = exchanges.begin({ requestId, workspace, caller, tokenId, client, method }, recipient);
    recipient.exchange = exchange;
    const sentBy = sender.kind === "caller" ? undefined : `${sender.kind} ${sender.name}`;
    Object.assign(exchange.record, { module: call.spec.name, sender: sentBy, workflow, run, step });
    exchanges.joinTrace(exchange, ownTrace ?? call.context.trace);
    call.exchanges.push(exchange);
    try {
      const objection = hindrance() ?? policy.barToCaller({ workspace, name: caller }, tokenId);
      if (objection) exchange.fail(objection);
      else route(call, exchange);
    } catch (error) {
      exchange.fail(failureOf(error));
    }
    return exchange;
  }

  #toModels({ spec, context }: OpenCall, exchange: Exchange, { target: path, body }: HttpAsk): void {
    const { policy, models } = this.#parts;
    exchange.record.path = path;
    const narrow = (decision: Decision): Decision => withinGrant(spec, decision);
    const sender = policy.senderOfCall(context);
    models.serve({ exchange, sender, path, headers: [], body: body ? Buffer.from(body) : null, narrow });
  }

  #route({ spec, context }: OpenCall, exchange: Exchange, ask: HttpAsk): void {
    const { policy, outbound } = this.#parts;
    const { method, connection: name } = ask;
    const sender = policy.senderOfCall(context);
    const headers = ask.headers.flat();
    const url = name === undefined ? parseAbsoluteTarget(ask.target) : undefined;
    const [path, query] = url ? [url.path, url.query] : splitTarget(ask.target);
    exchange.record.connection = name;
    exchange.record.path = loggedPath(path, query);

    const methods = methodsOf(method, headers, query);
    const decision = url
      ? withinHostPaths(context, methods, path, sender.toHost(url.origin))
      : sender.toConnection(name as string, methods, path);
    outbound.admit(exchange, withinGrant(spec, decision), (permit) => {
      const { connection } = permit;
      const links = connection && { connection, upstreamPath: connection.basePath + path, gatewayBase: () => "" };
      outbound.send(exchange, permit, {
        method,
        path: connection ? upstreamTarget(connection, path, query) : joinTarget(path, query),
        headers: upstreamHeaders(headers, undefined, connection),
        body: ask.body ? Buffer.from(ask.body) : null,
        editReply: links && ((received: RawHeaders) => rewriteLinks(received, links)),
      });
    });
  }
}

/** A workflow is approved for methods and paths on a host, which hold for its redirects too. */
function withinHostPaths(
  { origin, sender }: CallContext,
  methods: readonly string[],
  path: string,
  decision: Decision,
): Decision {
  if (!decision.allow || !origin?.hostPaths) return decision;
  const { destination } = decision;
  const here = origin.hostPaths.filter(({ host }) =>
    new HostRules([host], "web").match(destination.host, destination.port),
  );
  const rules = new PathRules(here.flatMap(({ allow }) => allow));
  const stray = methods.find((method) => climbs(path) || !rules.match(method, segmentsOf(path)));
  if (stray === undefined) return decision;
  const why = `${stray} ${path} on ${destination.host} is outside what ${sender.kind} ${sender.name} was approved for`;
  return { allow: false, fault: denied("approval", why), destination };
}

/** The module's own network grant narrows whatever its sender may reach. */
function withinGrant({ name, grants }: ModuleSpec, decision: Decision): Decision {
  if (!decision.allow) return decision;
  const { destination } = decision;
  if (new HostRules(grants.network ?? [], "web").match(destination.host, destination.port)) return decision;
  const why = `${destination.host}:${destination.port} is not in the network grant of module ${name}; add it there to let it pass`;
  return { allow: false, fault: denied("network grant", why), destination };
}
