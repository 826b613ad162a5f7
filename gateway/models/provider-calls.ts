import type { Documents } from "../../proto/documents.ts";
import { failureOf } from "../../proto/failure.ts";
import { headerValue, withoutHeaders } from "../http/headers.ts";
import { splitTarget } from "../http/query.ts";
import type { Exchange } from "../pipeline/context.ts";
import { methodsOf } from "../pipeline/headers.ts";
import type { Exchanges } from "../pipeline/open-requests.ts";
import type { Outbound } from "../pipeline/pipeline.ts";
import type { Connection, ProviderTerms } from "../policy/connection.ts";
import type { Permit } from "../policy/decision.ts";
import type { OutboundRequest } from "../upstream/transfer.ts";
import { askedIn } from "./asked.ts";
import { countInput } from "./input-count.ts";
import { judgeEndpoint, judgeRequest, type Terms } from "./judge.ts";
import { MeteredReply, type Rendering } from "./metered-reply.ts";
import { type RequestBody, readRequestBody } from "./request-body.ts";
import { type Account, accountsFor, objectionOfBudgets } from "./spending/budgets.ts";
import { Meter, type Turn } from "./spending/meter.ts";
import { unpricedIn } from "./spending/prices.ts";
import type { SpendCopy } from "./spending/spend-copy.ts";
import type { UsageBook } from "./spending/usage-book.ts";
import { addsUsageOption, onOptionRefused, withUsageOption } from "./usage-option.ts";
import type { WholeBodies } from "./whole-bodies.ts";
import { DIALECTS, type Dialect } from "./wire/dialects.ts";
import { type Endpoint, endpointOf } from "./wire/endpoints.ts";
import { objectsIn } from "./wire/json.ts";

const SET_ANEW = new Set(["content-length", "accept-encoding"]);
const CODING = new Set(["content-encoding"]);

export interface ProviderCallsParts {
  readonly documents: Documents;
  readonly outbound: Outbound;
  readonly exchanges: Exchanges;
  readonly spend: SpendCopy;
  readonly book: UsageBook;
  readonly bodies: WholeBodies;
}

/** A request whose body has been read. */
export interface Call {
  readonly request: OutboundRequest;
  readonly endpoint: Endpoint;
  readonly body: RequestBody;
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
    const { documents, outbound, bodies, book } = this.#parts;
    const { record } = exchange;
    const { method, headers, onWebSocket } = request;
    const [path, query] = splitTarget(request.path);
    const below = path.slice((permit.connection as Connection).basePath.length);
    const endpoint = endpointOf(methodsOf(method, headers, query), below, onWebSocket !== undefined);
    if (!endpoint.namesModel) {
      const accounts = accountsFor(documents, record);
      const terms = termsOf(exchange, permit, accounts);
      const fault = judgeEndpoint(terms, endpoint);
      if (fault) exchange.fail(fault);
      else {
        const call = { record, provider: terms.provider, asked: askedIn({}, endpoint), body: undefined, accounts };
        if (endpoint.costs) closeWith(exchange, new Meter(book, call));
        outbound.send(exchange, permit, { ...request, metered: true });
      }
      return;
    }
    bodies.read(exchange, request.body, permit.timeouts.idleMs, (sent) => {
      try {
        const body = readRequestBody(sent, headerValue(headers, "content-encoding"));
        if (body.json.length <= sent.length || bodies.hold(exchange, body.json.length))
          this.send(exchange, permit, { request, endpoint, body });
      } catch (error) {
        exchange.fail(failureOf(error));
      }
    });
  }

  /** Undefined if nothing is metered, or the call was refused. */
  send(exchange: Exchange, permit: Permit, { request, endpoint, body, rendering, turn }: Call): Meter | undefined {
    const { documents, outbound, spend, book } = this.#parts;
    const { record } = exchange;
    const asked = askedIn(body.fields ?? {}, endpoint);
    const accounts = endpoint.costs ? accountsFor(documents, record) : [];
    const terms = termsOf(exchange, permit, accounts);
    const { provider } = terms;
    const fault =
      judgeRequest(terms, endpoint, body, asked) ??
      (terms.hasBudget ? objectionOfBudgets(spend, accounts, unpricedIn(provider.prices, asked)) : undefined);
    if (fault) {
      exchange.fail(fault);
      return undefined;
    }

    const headers = [...withoutHeaders(request.headers, SET_ANEW), "Accept-Encoding", "identity"];
    const readsEvents = Boolean(endpoint.costs && endpoint.api);
    const asSent: OutboundRequest = { ...request, headers, body: body.sent, metered: true, readsEvents };
    const decoded = { ...asSent, headers: withoutHeaders(headers, CODING), body: body.json };
    const hasUnseenInput = endpoint.api === "responses" && (asked.continues || asked.references > 0);
    const call = {
      ...{ record, provider, asked, accounts, turn },
      body: endpoint.api && body.json,
      countInput: hasUnseenInput ? countInput.bind(undefined, this.#parts, record, permit, decoded) : undefined,
    };
    const meter = endpoint.costs ? closeWith(exchange, new Meter(book, call)) : undefined;
    const addsOption = addsUsageOption(provider, endpoint, asked);
    const dialect = endpoint.api && DIALECTS[endpoint.api];
    if (meter && dialect) watch(exchange, meter, dialect, rendering ?? verbatim(dialect, asked.streamed, addsOption));
    if (addsOption) {
      const divert = onOptionRefused(outbound.send.bind(outbound, exchange, permit, asSent));
      outbound.send(exchange, permit, { ...decoded, body: withUsageOption(body), divert });
    } else outbound.send(exchange, permit, asSent);
    return meter;
  }
}

function termsOf({ record }: Exchange, permit: Permit, accounts: readonly Account[]): Terms {
  const { name, provider } = permit.connection as Connection;
  return {
    request: `${record.method} ${record.path ?? ""}`,
    sender: record.sender ?? `caller ${record.caller}`,
    sendersModels: permit.models,
    connection: name,
    provider: provider as ProviderTerms,
    hasBudget: accounts.length > 0,
  };
}

function closeWith(exchange: Exchange, meter: Meter): Meter {
  exchange.onFinish(() => meter.close());
  return meter;
}

/** Apart, so that these closures do not keep the parsed request alive for as long as its reply streams. */
function watch(exchange: Exchange, meter: Meter, dialect: Dialect, rendering: Rendering): void {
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
