import type { Documents } from "../../proto/documents.ts";
import { failureOf } from "../../proto/failure.ts";
import { parseObject } from "../../proto/module/json.ts";
import type { TrafficRecord } from "../../proto/traffic.ts";
import { denied, type Fault } from "../http/fault.ts";
import { headerValue, withoutHeaders } from "../http/headers.ts";
import { splitTarget } from "../http/query.ts";
import type { Exchange } from "../pipeline/context.ts";
import { methodsOf } from "../pipeline/headers.ts";
import type { Outbound } from "../pipeline/pipeline.ts";
import type { Connection, ProviderTerms } from "../policy/connection.ts";
import type { Permit } from "../policy/decision.ts";
import type { OutboundRequest } from "../upstream/transfer.ts";
import { type Asked, askedIn, doubtAbout, isListed, isOffered } from "./asked.ts";
import { MeteredReply, type Rendering } from "./metered-reply.ts";
import { type Account, accountsFor, objectionOfBudgets } from "./spending/budgets.ts";
import { Meter, type Turn } from "./spending/meter.ts";
import { priceOf } from "./spending/prices.ts";
import type { SpendCopy } from "./spending/spend-copy.ts";
import type { UsageBook } from "./spending/usage-book.ts";
import type { WholeBodies } from "./whole-bodies.ts";
import { CHAT, type Dialect, EMBEDDINGS } from "./wire/dialects.ts";
import { type Endpoint, endpointOf } from "./wire/endpoints.ts";
import { type Fields, fieldsOf, objectsIn, withMember } from "./wire/json.ts";

const SET_ANEW = new Set(["content-length", "accept-encoding"]);
const MAX_QUOTED_LENGTH = 200;

export interface ProviderCallsParts {
  readonly documents: Documents;
  readonly outbound: Outbound;
  readonly spend: SpendCopy;
  readonly book: UsageBook;
  readonly bodies: WholeBodies;
}

/** A request whose body has been read. */
export interface Call {
  readonly request: OutboundRequest;
  readonly endpoint: Endpoint;
  readonly body: Buffer;
  readonly fields: Fields | undefined;
  /** Default: the reply as it came. */
  readonly rendering?: Rendering;
  readonly turn?: Turn;
}

/** Every request to a provider passes here, by whatever route it came: allowed models, budgets, and then the meter. */
export class ProviderCalls {
  readonly #parts: ProviderCallsParts;

  constructor(parts: ProviderCallsParts) {
    this.#parts = parts;
  }

  /** A request in the provider's own API. */
  pass(exchange: Exchange, permit: Permit, request: OutboundRequest): void {
    const { documents, outbound, bodies } = this.#parts;
    const { method, headers, onWebSocket } = request;
    const [path, query] = splitTarget(request.path);
    const below = path.slice((permit.connection as Connection).basePath.length);
    const endpoint = endpointOf(methodsOf(method, headers, query), below, onWebSocket !== undefined);
    if (!endpoint.namesModel) {
      const rule = endpoint.costs && ruleOver(permit, accountsFor(documents, exchange.record));
      if (rule) exchange.fail(unreadable(exchange.record, rule, "pcx cannot read this endpoint"));
      else outbound.send(exchange, permit, { ...request, metered: true });
      return;
    }
    bodies.read(exchange, request.body, permit.timeouts.idleMs, (body) => {
      const fields = headerValue(headers, "content-encoding") ? undefined : parseObject(body.toString());
      try {
        this.send(exchange, permit, { request, endpoint, body, fields });
      } catch (error) {
        exchange.fail(failureOf(error));
      }
    });
  }

  /** Undefined if nothing is metered, or the call was refused. */
  send(exchange: Exchange, permit: Permit, call: Call): Meter | undefined {
    const { documents, outbound, book } = this.#parts;
    const { record } = exchange;
    const { request, endpoint, fields, turn } = call;
    const { dialect } = endpoint;
    const provider = permit.connection?.provider as ProviderTerms;
    const asked = { ...askedIn(fields ?? {}), ...(dialect === EMBEDDINGS && { maxOutput: 0 }) };
    const accounts = endpoint.costs ? accountsFor(documents, record) : [];
    const objection = this.#objectionTo(record, permit, call, asked, accounts);
    if (objection) {
      exchange.fail(objection);
      return undefined;
    }

    // OpenAI counts a stream only if asked to. The others always do.
    const asksForUsage = dialect === CHAT && provider.name === "openai" && asked.streamed && !asked.wantsUsage;
    const options = asksForUsage && { ...fieldsOf(fields?.stream_options), include_usage: true };
    const body = options ? withMember(call.body, "stream_options", options) : call.body;
    const headers = [...withoutHeaders(request.headers, SET_ANEW), "Accept-Encoding", "identity"];
    const meter = dialect && new Meter(book, { record, provider, asked, body, accounts, turn });
    if (meter) watch(exchange, meter, dialect, call.rendering ?? verbatim(dialect, asked.streamed, asksForUsage));
    outbound.send(exchange, permit, { ...request, headers, body, metered: true });
    return meter;
  }

  #objectionTo(
    record: TrafficRecord,
    permit: Permit,
    call: Call,
    asked: Asked,
    accounts: Account[],
  ): Fault | undefined {
    const rule = ruleOver(permit, accounts);
    if (!rule) return undefined;
    const { name, provider } = permit.connection as Connection;
    const doubt = doubtAbout(call.fields, call.body);
    if (doubt) return unreadable(record, rule, doubt);
    for (const model of asked.models) {
      const shown = `${name}/${model.slice(0, MAX_QUOTED_LENGTH)}`;
      const holder = !isOffered(provider?.models, model)
        ? `connection ${name}`
        : !isListed(permit.models, name, model) && (record.sender ?? `caller ${record.caller}`);
      if (holder) return denied("models", `${shown} is not among the models of ${holder}; add it there to let it pass`);
    }
    if (accounts.length === 0) return undefined;
    if (!call.endpoint.dialect || call.fields?.background)
      return unreadable(record, "budget", "its reply will not say how many tokens it used");
    const unpriced = asked.models.find((model) => !priceOf(provider?.prices, model));
    return objectionOfBudgets(this.#parts.spend, accounts, unpriced?.slice(0, MAX_QUOTED_LENGTH));
  }
}

/** Apart, so that these closures do not keep the parsed request alive for as long as its reply streams. */
function watch(exchange: Exchange, meter: Meter, dialect: Dialect, rendering: Rendering): void {
  exchange.onFinish(() => meter.close());
  exchange.interpose((next) => new MeteredReply(exchange, next, meter, dialect, rendering));
}

function verbatim({ errorEvent }: Dialect, streamed: boolean, hidesUsage: boolean): Rendering {
  return {
    verbatim: true,
    streamed,
    event: ({ raw }, data) => (hidesUsage && data?.usage && objectsIn(data.choices).length === 0 ? "" : raw),
    ending: () => "",
    whole: (bytes) => bytes,
    errorEvent,
  };
}

/** The kind of rule, if any, that makes pcx need to understand a request. */
function ruleOver({ models, connection }: Permit, accounts: readonly Account[]): "models" | "budget" | undefined {
  if (models || connection?.provider?.models) return "models";
  return accounts.length > 0 ? "budget" : undefined;
}

function unreadable({ method, path = "" }: TrafficRecord, rule: "models" | "budget", why: string): Fault {
  const what = rule === "models" ? "a list of models" : "a budget";
  const asked = `${method} ${path.slice(0, MAX_QUOTED_LENGTH)}`;
  return denied(
    rule,
    `${what} applies, and ${asked} cannot be held to it: ${why}; mend it, or use a caller and connection with none`,
  );
}
