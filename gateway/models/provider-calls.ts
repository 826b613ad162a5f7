import type { Documents } from "../../proto/config/documents.ts";
import { PcxError } from "../../proto/failure.ts";
import { denied, type Fault } from "../http/fault.ts";
import { type RawHeaders, withoutHeaders } from "../http/headers.ts";
import { methodsOf } from "../http/methods.ts";
import type { InboundRequest } from "../http/request.ts";
import type { BodyBudget } from "../pipeline/body-buffer.ts";
import type { RequestContext } from "../pipeline/context.ts";
import type { Fetcher } from "../pipeline/fetch.ts";
import type { Outcome } from "../pipeline/stage.ts";
import type { Connection, ProviderTerms } from "../policy/connection.ts";
import { type Endpoint, endpointOf } from "../policy/provider-endpoints.ts";
import { askedIn } from "./asked.ts";
import { countInput } from "./input-count.ts";
import { judgeEndpoint, judgeRequest, type ModelConstraints } from "./judge.ts";
import { MeteredReply, type Rendering, type ReplyFormat } from "./metered-reply.ts";
import { outlineOf } from "./outline.ts";
import { type ModelRequestBody, withRequestBody } from "./request-body.ts";
import { type Account, accountsFor, whyOverBudget } from "./spending/budgets.ts";
import { type FallbackPosition, Meter, type MeteredCall } from "./spending/meter.ts";
import { unpricedIn } from "./spending/prices.ts";
import type { SpendCopy } from "./spending/spend-copy.ts";
import type { UsageRecorder } from "./spending/usage-recorder.ts";
import { type IdSealer, isSealed, STAMP } from "./state/stamps.ts";
import { judgeUnread, judgeUploads } from "./stored-objects.ts";
import { escaped, vertexLocationOf } from "./unified/providers.ts";
import { addsUsageOption, mayRefuseOption, withUsageOption } from "./usage-option.ts";
import { AwsEventSplitter, awsErrorEvent, loadAwsCodec } from "./wire/aws-events.ts";
import { COUNT, DIALECTS, type Dialect } from "./wire/dialects.ts";
import { EventSplitter } from "./wire/events.ts";
import { objectsIn } from "./wire/json.ts";

/** The bytes stay for as long as the request is open, and may be copied once. What is parsed from them soon goes. */
const BODY_WEIGHT = 2;
const SET_ANEW = new Set(["content-length", "accept-encoding"]);
const CODING = new Set(["content-encoding"]);
/** Upgrade Required. On any other status, Codex retries its WebSocket for seconds before it falls back. */
const USE_HTTP_INSTEAD = 426;
const UNREAD_SOCKET = "it is a WebSocket; use POST /responses, or allow the caller to GET /files/* on its connection";

export interface ProviderCallsDeps {
  readonly documents: Documents;
  readonly fetcher: Fetcher;
  readonly spend: SpendCopy;
  readonly recorder: UsageRecorder;
  readonly bodies: BodyBudget;
  readonly ids: IdSealer;
}

/** A request whose body has been read. */
export interface ModelCall {
  readonly endpoint: Endpoint;
  readonly body: ModelRequestBody;
  /** Default: the reply as it came. */
  readonly rendering?: Rendering;
  readonly turn?: FallbackPosition;
  readonly onMeter?: (meter: Meter) => void;
}

/** A request of the one API's making, whose body is written only once its provider has admitted it. */
export interface TranslatedRequest extends InboundRequest {
  translate(connection: Connection): ModelCall;
}

/** The pipeline's stage for every request to a provider, by whatever route it came: lists, budgets, and the meter. */
export class ProviderCalls {
  readonly #deps: ProviderCallsDeps;

  constructor(deps: ProviderCallsDeps) {
    this.#deps = deps;
  }

  meter(context: RequestContext): Outcome | Promise<Outcome> {
    const { request, route, permit, body, options } = context;
    const connection = permit.connection as Connection;
    const provider = connection.provider?.name;
    const loading = provider === "bedrock" && loadAwsCodec();
    if (loading) return loading.then(() => (context.finished ? undefined : this.meter(context)));
    if ("translate" in request) return this.#meterCall(context, (request as TranslatedRequest).translate(connection));

    const methods = methodsOf(request.method, request.headers, route.query);
    const endpoint = endpointOf(methods, route.path, request.wantsWebSocket, provider);
    const own = endpoint.location && vertexLocationOf(connection.document);
    if (endpoint.location !== own)
      return denied(
        "location",
        `connection ${connection.name} serves only ${own}; give the SDK that project and region`,
      );
    if (!endpoint.stateless && route.path.includes(STAMP)) this.#openIdsInPath(context, connection);
    // A dry run need not say which model it is for.
    if (!endpoint.namesModel || (options.isDryRun && body === null)) return this.#meterUnread(context, endpoint);
    return withRequestBody(context, this.#deps.bodies, BODY_WEIGHT, (read) => {
      const stray =
        endpoint.api || !endpoint.costs ? judgeUploads(context.principal.rules, connection.document, read) : undefined;
      if (stray) return stray;
      const isUnknown = endpoint.takesAnyBody && !read.fields?.anthropic_version;
      return this.#meterCall(context, { endpoint: isUnknown ? { ...endpoint, api: undefined } : endpoint, body: read });
    });
  }

  /** So that a caller can fetch, cancel or delete what the one API stored for it. */
  #openIdsInPath(context: RequestContext, { name }: Connection): void {
    const steps = context.route.path.split("/").map((step) => {
      const stored = isSealed(step) ? this.#deps.ids.open(context.principal, step) : undefined;
      if (!stored || stored.connection === name) return stored ? escaped(stored.id) : step;
      throw new PcxError("invalid", `the id in the path is one of connection ${stored.connection}; ask there`);
    });
    context.route = { ...context.route, path: steps.join("/") };
  }

  #meterUnread(context: RequestContext, endpoint: Endpoint): Fault | undefined {
    const accounts = this.#accountsFor(context, endpoint);
    const terms = termsOf(context, accounts);
    const unheld = judgeEndpoint(terms, endpoint);
    if (endpoint.isResponsesSocket) {
      const { document } = context.permit.connection as Connection;
      const refusal = unheld ?? judgeUnread(context.principal.rules, document, UNREAD_SOCKET);
      if (refusal) return { ...refusal, status: USE_HTTP_INSTEAD };
    }
    const fault = unheld ?? whyOverBudget(this.#deps.spend, accounts);
    if (fault || !endpoint.costs || context.options.isDryRun) return fault;
    const { record } = context;
    this.#startMeter(context, {
      record,
      provider: terms.provider,
      asked: askedIn({}, endpoint),
      body: undefined,
      accounts,
    });
    return undefined;
  }

  #meterCall(context: RequestContext, { endpoint, body, rendering, turn, onMeter }: ModelCall): Fault | undefined {
    const { spend, fetcher, bodies } = this.#deps;
    const fields = body.fields ?? {};
    const outline = outlineOf(fields);
    const asked = askedIn(fields, endpoint, outline);
    const accounts = this.#accountsFor(context, endpoint);
    const terms = termsOf(context, accounts);
    const { provider } = terms;
    const fault =
      judgeRequest(terms, endpoint, body, outline, asked) ??
      (terms.hasBudget ? whyOverBudget(spend, accounts, unpricedIn(provider.prices, asked)) : undefined);
    if (fault || context.options.isDryRun) return fault;

    context.headers = [...withoutHeaders(context.headers, SET_ANEW), "Accept-Encoding", "identity"];
    context.body = body.sent;
    const addsOption = addsUsageOption(provider, endpoint, asked);
    if (addsOption) sendFirst(context, withoutHeaders(context.headers, CODING), withUsageOption(body));
    if (!endpoint.costs && !rendering) return undefined;

    const hasUnseenInput = endpoint.api === "responses" && (asked.continues || asked.references > 0);
    const call = {
      ...{ record: context.record, provider, asked, accounts, turn },
      body: endpoint.api && body.json,
      countInput: hasUnseenInput ? countInput.bind(undefined, fetcher, context, body.json) : undefined,
    };
    // A count of tokens is free and leaves no record, but the one API reads its reply to know whether to fall back.
    const meter = endpoint.costs ? this.#startMeter(context, call) : new Meter(this.#deps.recorder, call);
    onMeter?.(meter);
    const dialect = endpoint.costs ? endpoint.api && DIALECTS[endpoint.api] : COUNT;
    if (!dialect) return undefined;
    const { isAwsStream } = endpoint;
    const errorEvent = isAwsStream ? awsErrorEvent : dialect.errorEvent;
    const shown = rendering ?? verbatim(errorEvent, asked.streamed, addsOption);
    const Splitter = isAwsStream ? AwsEventSplitter : EventSplitter;
    readReply(context, meter, { dialect, Splitter, rendering: shown }, bodies);
    return undefined;
  }

  #accountsFor({ principal, permit }: RequestContext, { costs }: Endpoint): Account[] {
    return costs ? accountsFor(this.#deps.documents, principal, (permit.connection as Connection).name) : [];
  }

  #startMeter(context: RequestContext, call: MeteredCall): Meter {
    const meter = new Meter(this.#deps.recorder, call);
    context.onFinish(() => meter.close());
    return meter;
  }
}

function termsOf(
  { request, route, principal, permit }: RequestContext,
  accounts: readonly Account[],
): ModelConstraints {
  const { name, provider } = permit.connection as Connection;
  return {
    request: `${request.method} ${route.path || "/"}`,
    sender: principal.sender ?? `caller ${principal.caller}`,
    sendersModels: permit.models,
    connection: name,
    provider: provider as ProviderTerms,
    hasBudget: accounts.length > 0,
  };
}

// These stand apart, so that their closures do not keep the parsed request alive for as long as its reply streams.

/** Tries an amended request, and falls back on the caller's own. */
function sendFirst(context: RequestContext, headers: RawHeaders, body: Buffer): void {
  const asWritten = { headers: context.headers, body: context.body };
  Object.assign(context, { headers, body });
  context.resendIf((status) => {
    if (!mayRefuseOption(status) || context.body !== body) return false;
    Object.assign(context, asWritten);
    return true;
  });
}

function readReply(context: RequestContext, meter: Meter, format: ReplyFormat, bodies: BodyBudget): void {
  context.readsEvents = true;
  context.interpose((next) => new MeteredReply(context, next, meter, format, bodies));
}

function verbatim(errorEvent: Dialect["errorEvent"], streamed: boolean, hidesUsage: boolean): Rendering {
  return {
    verbatim: true,
    streamed,
    event: ({ raw }, data) => (hidesUsage && data?.usage && objectsIn(data.choices).length === 0 ? "" : raw),
    ending: () => "",
    whole: (bytes) => bytes,
    errorEvent,
  };
}
