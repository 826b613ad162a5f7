import { HostRules } from "../../access/host-rules.ts";
import { failureOf, PcxError } from "../../proto/failure.ts";
import type { CallContext } from "../../proto/module/call.ts";
import type { HttpAsk, HttpOutcome, HttpPort } from "../../proto/module/http-port.ts";
import type { ModuleSpec } from "../../proto/module/spec.ts";
import type { Exchange } from "../exchange.ts";
import type { Exchanges } from "../exchanges.ts";
import { denied, type Fault } from "../fault.ts";
import type { Outbound } from "../outbound/outbound.ts";
import { loggedPath, methodsOf, upstreamHeaders, upstreamTarget } from "../outbound/request-head.ts";
import type { Decision } from "../policy/decision.ts";
import type { Policy } from "../policy/policy.ts";
import { rewriteLinks } from "../proxy/links.ts";
import { parseAbsoluteTarget } from "../proxy/request-target.ts";
import { joinTarget, splitTarget } from "../query.ts";
import type { RawHeaders } from "../raw-headers.ts";
import { CollectedReply } from "./collected-reply.ts";

export interface ToolTrafficParts {
  readonly policy: Policy;
  readonly outbound: Outbound;
  readonly exchanges: Exchanges;
  /** Why no new request can be taken now. */
  hindrance(): Fault | undefined;
}

export interface OpenCall {
  readonly spec: ModuleSpec;
  readonly context: CallContext;
}

/** Sends a tool's requests down the same path as the proxy's: rules, limits, guard, masking and log. */
export class ToolTraffic implements HttpPort {
  readonly #parts: ToolTrafficParts;
  readonly #open = new Map<string, OpenCall & { exchanges: Exchange[] }>();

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
    const call = this.#open.get(id);
    if (!call?.context.origin) throw new PcxError("cancelled", "the call has ended");
    const { policy, exchanges, hindrance } = this.#parts;
    const { workspace, caller, sender, run, step, origin } = call.context;
    const { requestId, tokenId, client } = origin;

    const reply = new CollectedReply(ask.maxReplyBytes);
    const exchange = exchanges.begin({ requestId, workspace, caller, tokenId, client, method: ask.method }, reply);
    reply.exchange = exchange;
    const sentBy = sender.kind === "caller" ? undefined : `${sender.kind} ${sender.name}`;
    Object.assign(exchange.record, { module: call.spec.name, sender: sentBy, run, step });
    call.exchanges.push(exchange);
    try {
      const objection = hindrance() ?? policy.barToCaller({ workspace, name: caller }, tokenId);
      if (objection) exchange.fail(objection);
      else this.#route(call, exchange, ask);
    } catch (error) {
      exchange.fail(failureOf(error));
    }
    return reply.outcome;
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

    const decision = url
      ? sender.toHost(url.origin)
      : sender.toConnection(name as string, methodsOf(method, headers, query), path);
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

/** The module's own network grant narrows whatever its sender may reach. */
function withinGrant({ name, grants }: ModuleSpec, decision: Decision): Decision {
  if (!decision.allow) return decision;
  const { destination } = decision;
  if (new HostRules(grants.network ?? [], "web").match(destination.host, destination.port)) return decision;
  const why = `${destination.host}:${destination.port} is not in the network grant of module ${name}; add it there to let it pass`;
  return { allow: false, fault: denied("network grant", why), destination };
}
