import { stringifyJson } from "../../../proto/json.ts";
import { type Fault, invalid } from "../../http/fault.ts";
import { pairsOf, type RawHeaders } from "../../http/headers.ts";
import type { Downstream, ReplyHead } from "../../http/reply.ts";
import type { InboundRequest } from "../../http/request.ts";
import type { RequestContext } from "../../pipeline/context.ts";
import { inbound, type WholeRequest } from "../../pipeline/fetch.ts";
import type { Connection } from "../../policy/connection.ts";
import { type Decision, overrule } from "../../policy/decision.ts";
import type { ModelCall, TranslatedRequest } from "../provider-calls.ts";
import type { FallbackPosition, Meter } from "../spending/meter.ts";
import type { Fields } from "../wire/json.ts";
import type { ProviderProblem } from "../wire/problems.ts";
import { answerWith, providerRequest, type UnifiedDeps } from "./provider-request.ts";
import type { ModelTarget } from "./targets.ts";
import { type Operation, translate } from "./translate.ts";

/** Another model would find the same fault in the request. */
const REQUEST_AT_FAULT: ReadonlySet<unknown> = new Set([400, 413, 422]);
const PASSED_BACK = /^(retry-after(-ms)?|x-should-retry|(x-)?request-id|(x-|anthropic-)ratelimit-.*)$/i;

export interface AttemptPlan {
  readonly parent: RequestContext;
  readonly operation: Operation;
  readonly alias: string | undefined;
  readonly targets: readonly ModelTarget[];
}

/** Why one target gave no answer. */
interface Miss {
  readonly target: string;
  readonly fault: Fault | undefined;
  readonly problem: ProviderProblem | undefined;
  readonly head: ReplyHead | undefined;
  /** The request left the gateway. */
  readonly wasSent: boolean;
}

/** Asks one target, once, in a request of its own. If that fails before its first byte, it starts the next. */
export class Attempt implements Downstream, FallbackPosition {
  readonly #deps: UnifiedDeps;
  readonly #route: AttemptPlan;
  readonly #misses: readonly Miss[];
  readonly #target: ModelTarget;
  readonly #context: RequestContext;
  /** Let go once the reply has begun. */
  #request: Fields | undefined;
  #meter: Meter | undefined;
  #rejection: ReplyHead | undefined;

  constructor(deps: UnifiedDeps, route: AttemptPlan, fields: Fields, misses: readonly Miss[]) {
    this.#deps = deps;
    this.#route = route;
    this.#request = fields;
    this.#misses = misses;
    this.#target = route.targets[misses.length] as ModelTarget;
    const { request, options } = providerRequest(route.parent, this.#target.connection, route.operation, deps);
    this.#context = deps.pipeline.begin(this.#withBody(request), this, {
      ...options,
      narrow: (permit, context) => this.#narrow(options.narrow?.(permit, context) ?? permit),
    });
  }

  get alias(): string | undefined {
    return this.#route.alias;
  }

  get tried(): string[] {
    return this.#misses.map(({ target, problem, fault }) => `${target}: ${problem?.kind ?? fault?.code}`);
  }

  start(): void {
    this.#route.parent.record.connection = this.#target.connection;
    this.#deps.pipeline.run(this.#context);
  }

  isPassedOn(): boolean {
    const { parent, targets } = this.#route;
    if (!this.#request || parent.finished || this.#misses.length + 1 === targets.length) return false;
    if (REQUEST_AT_FAULT.has(this.#meter?.status) && this.#meter?.reading.problem?.kind !== "no_credit") return false;
    return this.#deps.policy.whyRevoked(parent.principal) === undefined;
  }

  head(head: ReplyHead): void {
    if (head.status >= 300) {
      this.#rejection = head;
      return;
    }
    const type = head.length === undefined ? ["text/event-stream", "Cache-Control", "no-cache"] : ["application/json"];
    const headers = [
      "Content-Type",
      ...type,
      "pcx-model",
      encodeURI(Buffer.from(this.#name).toString()),
      ...passedBack(head),
    ];
    this.#request = undefined;
    this.#route.parent.head({ ...head, headers });
  }

  write(chunk: Buffer): boolean {
    return this.#rejection !== undefined || this.#route.parent.write(chunk);
  }

  onDrain(resume: () => void): void {
    this.#route.parent.onDrain(resume);
  }

  end(): void {
    if (this.#rejection) this.refuse(undefined);
    else this.#route.parent.end([]);
  }

  /** The next target waits until this request has ended, and has given back its places in the limits. */
  refuse(fault: Fault | undefined): void {
    const goesOn = this.isPassedOn();
    const wasSent = this.#context.record.requestBytes > 0;
    const miss = { target: this.#name, fault, problem: this.#meter?.reading.problem, head: this.#rejection, wasSent };
    const misses = [...this.#misses, miss];
    queueMicrotask(() => {
      if (this.#route.parent.finished) return;
      if (goesOn) new Attempt(this.#deps, this.#route, this.#request as Fields, misses).start();
      else giveUp(this.#route.parent, misses);
    });
  }

  cut(fault: Fault): void {
    this.#route.parent.fail(fault);
  }

  get #name(): string {
    return `${this.#target.connection}/${this.#target.model}`;
  }

  #narrow(decision: Decision): Decision {
    if (!decision.allow) return decision;
    const { name, provider } = decision.connection as Connection;
    if (provider) return { ...decision, models: this.#target.models };
    return overrule(decision, invalid(`connection ${name} is no model provider; give it a provider`));
  }

  /** A dry run has nothing to translate but its model. */
  #withBody(request: WholeRequest): InboundRequest | TranslatedRequest {
    const { model } = this.#target;
    if (this.#route.parent.options.isDryRun)
      return inbound({ ...request, body: model === "" ? undefined : JSON.stringify({ model }) });
    return { ...inbound(request), translate: (connection: Connection) => this.#translate(connection) };
  }

  #translate(connection: Connection): ModelCall {
    const asked = { ...this.#request, model: this.#target.model };
    const { fields, endpoint, rendering } = translate(connection, this.#route.operation, asked);
    const json = Buffer.from(stringifyJson(fields));
    const onMeter = (meter: Meter): void => {
      this.#meter = meter;
    };
    return { endpoint, body: { sent: json, json, fields }, rendering, turn: this, onMeter };
  }
}

function passedBack(head: ReplyHead | undefined): RawHeaders {
  return pairsOf(head?.headers ?? []).flatMap((pair) => (PASSED_BACK.test(pair[0]) ? pair : []));
}

function describe({ target, problem, fault }: Miss): string {
  if (!problem) return `${target}: ${fault?.detail}`;
  const what = { rate_limited: "is rate limited", no_credit: "has no credit left", provider_error: "gave an error" };
  return `${target} ${what[problem.kind]}: ${problem.message}`;
}

function statusFor({ problem, head }: Miss): number {
  if (problem?.kind !== "provider_error" && problem) return problem.kind === "no_credit" ? 402 : 429;
  // A 401 would tell the caller that its pcx token is bad, when it is the connection's key.
  return head && head.status >= 400 && head.status !== 401 ? head.status : 502;
}

/** Answers with the last failure at a provider, or else with the last of all. */
function giveUp(parent: RequestContext, misses: readonly Miss[]): void {
  const sent = misses.filter(({ wasSent }) => wasSent);
  const miss = (sent.at(-1) ?? misses.at(-1)) as Miss;
  const { problem, fault } = miss;
  const message = misses.map(describe).join("; ");
  // An SDK would go down the whole list twice more.
  const isFinal = sent.length > 1 || problem?.kind === "no_credit" || miss.head?.status === 401;
  if (!problem) {
    parent.fail({ ...(fault as Fault), ...(misses.length > 1 && { detail: message }), isFinal });
    return;
  }
  const { type = "api_error", code, param } = problem.error;
  const error = {
    message,
    type,
    code: problem.kind === "provider_error" ? (code ?? problem.kind) : problem.kind,
    param,
  };
  const headers = isFinal ? ["x-should-retry", "false"] : passedBack(miss.head);
  answerWith(parent, statusFor(miss), { error }, headers);
}
