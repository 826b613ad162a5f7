import { type Fault, invalid } from "../../http/fault.ts";
import type { Downstream, ReplyHead } from "../../http/reply.ts";
import type { InboundRequest } from "../../http/request.ts";
import type { RequestContext } from "../../pipeline/context.ts";
import { inbound, type WholeRequest } from "../../pipeline/fetch.ts";
import type { Connection } from "../../policy/connection.ts";
import { type Decision, overrule, type Permit } from "../../policy/decision.ts";
import type { ModelCall, TranslatedRequest } from "../provider-calls.ts";
import type { FallbackPosition, Meter } from "../spending/meter.ts";
import { AWS_STREAM_TYPE } from "../wire/aws-events.ts";
import type { Call } from "./call.ts";
import { giveUp, type Miss, passedBack, REQUEST_AT_FAULT } from "./give-up.ts";
import { OPERATIONS } from "./operations.ts";
import { Outgoing, type Routing } from "./outgoing.ts";
import { providerRequest, type UnifiedDeps } from "./provider-request.ts";
import type { ModelTarget } from "./targets.ts";

/** Asks one target, once, in a request of its own. If that fails before its first byte, it starts the next. */
export class Attempt implements Downstream, FallbackPosition {
  readonly #deps: UnifiedDeps;
  readonly #route: Routing;
  readonly #misses: readonly Miss[];
  readonly #target: ModelTarget;
  readonly #context: RequestContext;
  /** Let go once the reply has begun. */
  #call: Call | undefined;
  #meter: Meter | undefined;
  #rejection: ReplyHead | undefined;

  constructor(deps: UnifiedDeps, route: Routing, call: Call, misses: readonly Miss[]) {
    this.#deps = deps;
    this.#route = route;
    this.#call = call;
    this.#misses = misses;
    this.#target = route.targets[misses.length] as ModelTarget;
    const outgoing = new Outgoing(deps, route, this.#target, call);
    const { request, options } = providerRequest(route.parent, this.#target.connection, outgoing.envelope);
    this.#context = deps.pipeline.begin(this.#withBody(request, outgoing), this, {
      ...options,
      narrow: (permit, context) => this.#narrow(options.narrow?.(permit, context) ?? permit),
      readableBody: () => outgoing.written(this.#call as Call, this.#context.permit.connection as Connection).body.json,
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
    if (!this.#call || parent.finished || this.#misses.length + 1 === targets.length) return false;
    if (REQUEST_AT_FAULT.has(this.#meter?.status) && this.#meter?.reading.problem?.kind !== "no_credit") return false;
    return this.#deps.policy.whyRevoked(parent.principal) === undefined;
  }

  head(head: ReplyHead): void {
    if (head.status >= 300) {
      this.#rejection = head;
      return;
    }
    const stream = this.#route.entry.cloud === "bedrock" ? AWS_STREAM_TYPE : "text/event-stream";
    const type = head.length === undefined ? [stream, "Cache-Control", "no-cache"] : ["application/json"];
    const headers = [
      "Content-Type",
      ...type,
      "pcx-model",
      encodeURI(Buffer.from(this.#name).toString()),
      ...passedBack(head),
    ];
    this.#call = undefined;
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
    const lacksYes = this.#lacksYes(fault);
    const goesOn = !lacksYes && this.isPassedOn();
    const wasSent = this.#context.record.requestBytes > 0;
    const problem = this.#meter?.reading.problem;
    const miss = { target: this.#name, fault, problem, head: this.#rejection, wasSent, lacksYes };
    this.#noteMiss(miss, goesOn);
    const misses = [...this.#misses, miss];
    queueMicrotask(() => {
      if (this.#route.parent.finished) return;
      if (goesOn) new Attempt(this.#deps, this.#route, this.#call as Call, misses).start();
      else giveUp(this.#route.parent, misses);
    });
  }

  cut(fault: Fault): void {
    this.#route.parent.fail(fault);
  }

  get #name(): string {
    return `${this.#target.connection}/${this.#target.model}`;
  }

  /** Whatever kept a person from saying yes, such as a body too large to read, the next target would be a way round. */
  #lacksYes(fault: Fault | undefined): boolean {
    const { permit, yes, options } = this.#context;
    if (fault?.approval !== undefined || fault?.rule === "confirm") return true;
    return (permit as Permit | undefined)?.confirm !== undefined && !yes && !options.isDryRun;
  }

  #narrow(decision: Decision): Decision {
    if (!decision.allow) return decision;
    const { name, provider } = decision.connection as Connection;
    if (provider) return { ...decision, models: this.#target.models };
    return overrule(decision, invalid(`connection ${name} is no model provider; give it a provider`));
  }

  /** Counting tokens has a rate limit of its own. */
  #noteMiss({ problem, fault, head }: Miss, goesOn: boolean): void {
    const { parent, entry, alias } = this.#route;
    const { workspace } = parent.principal;
    const { fallbacks } = this.#deps;
    if (alias === undefined || parent.options.isDryRun) return;
    if (head && problem?.kind === "rate_limited" && OPERATIONS[entry.operation].endpoint.costs)
      fallbacks.noteRateLimit(workspace, this.#target, head.headers);
    if (goesOn) fallbacks.count(workspace, this.#target, `${problem?.kind ?? fault?.code}`);
  }

  #withBody(request: WholeRequest, outgoing: Outgoing): InboundRequest | TranslatedRequest {
    if (this.#route.parent.options.isDryRun) return inbound({ ...request, body: outgoing.bodyToJudge() });
    const onMeter = (meter: Meter): void => {
      this.#meter = meter;
    };
    const translate = (connection: Connection): ModelCall => ({
      ...outgoing.written(this.#call as Call, connection),
      turn: this,
      onMeter,
    });
    return { ...inbound(request), translate };
  }
}
