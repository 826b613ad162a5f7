import { failureOf } from "../../../proto/failure.ts";
import { stringifyJson } from "../../../proto/json.ts";
import { type Fault, invalid } from "../../http/fault.ts";
import { pairsOf, type RawHeaders } from "../../http/headers.ts";
import type { Recipient, ReplyHead } from "../../http/reply.ts";
import type { Exchange } from "../../pipeline/context.ts";
import type { Connection } from "../../policy/connection.ts";
import type { Permit } from "../../policy/decision.ts";
import type { ModelsVisit } from "../door.ts";
import type { Meter, Turn } from "../spending/meter.ts";
import type { Fields } from "../wire/json.ts";
import type { Problem } from "../wire/problems.ts";
import type { UnifiedParts } from "./api.ts";
import { admitToProvider, answerWith, requestTo } from "./provider-request.ts";
import type { Target } from "./targets.ts";
import { type Operation, translate } from "./translate.ts";

/** Another model would find the same fault in the request. */
const REQUEST_AT_FAULT: ReadonlySet<unknown> = new Set([400, 413, 422]);
const PASSED_BACK = /^(retry-after(-ms)?|x-should-retry|(x-)?request-id|(x-|anthropic-)ratelimit-.*)$/i;

export interface Route {
  readonly visit: ModelsVisit;
  readonly operation: Operation;
  readonly alias: string | undefined;
  readonly targets: readonly Target[];
}

/** Why one target gave no answer. */
interface Miss {
  readonly target: string;
  readonly fault: Fault | undefined;
  readonly problem: Problem | undefined;
  readonly head: ReplyHead | undefined;
  /** The request left the gateway. */
  readonly wasSent: boolean;
}

/** Asks one target, once, in an exchange of its own. If that fails before its first byte, it starts the next. */
export class Attempt implements Recipient, Turn {
  readonly #parts: UnifiedParts;
  readonly #route: Route;
  readonly #misses: readonly Miss[];
  readonly #target: Target;
  readonly #exchange: Exchange;
  /** Let go once the reply has begun. */
  #request: Fields | undefined;
  #meter: Meter | undefined;
  #rejection: ReplyHead | undefined;

  constructor(parts: UnifiedParts, route: Route, request: Fields, misses: readonly Miss[]) {
    this.#parts = parts;
    this.#route = route;
    this.#request = request;
    this.#misses = misses;
    this.#target = route.targets[misses.length] as Target;
    this.#exchange = parts.exchanges.beginFor(route.visit.exchange, this);
  }

  get alias(): string | undefined {
    return this.#route.alias;
  }

  get tried(): string[] {
    return this.#misses.map(({ target, problem, fault }) => `${target}: ${problem?.kind ?? fault?.code}`);
  }

  start(): void {
    const { visit, operation } = this.#route;
    const { connection } = this.#target;
    visit.exchange.record.connection = connection;
    admitToProvider(this.#parts, visit, this.#exchange, connection, operation, (permit, path) => {
      try {
        this.#send(permit, path);
      } catch (error) {
        this.#exchange.fail(failureOf(error));
      }
    });
  }

  isPassedOn(): boolean {
    const { visit, targets } = this.#route;
    if (!this.#request || visit.exchange.finished || this.#misses.length + 1 === targets.length) return false;
    if (REQUEST_AT_FAULT.has(this.#meter?.status) && this.#meter?.reading.problem?.kind !== "no_credit") return false;
    return this.#parts.policy.withdrawalOf({ ...visit.exchange.record, connection: undefined }) === undefined;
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
    this.#route.visit.exchange.head({ ...head, headers });
  }

  write(chunk: Buffer): boolean {
    return this.#rejection !== undefined || this.#route.visit.exchange.write(chunk);
  }

  onDrain(resume: () => void): void {
    this.#route.visit.exchange.onDrain(resume);
  }

  end(): void {
    if (this.#rejection) this.refuse(undefined);
    else this.#route.visit.exchange.end([]);
  }

  /** The next target waits until this exchange has ended, and has given back its places in the limits. */
  refuse(fault: Fault | undefined): void {
    const goesOn = this.isPassedOn();
    const wasSent = this.#exchange.record.requestBytes > 0;
    const miss = { target: this.#name, fault, problem: this.#meter?.reading.problem, head: this.#rejection, wasSent };
    const misses = [...this.#misses, miss];
    queueMicrotask(() => {
      if (this.#route.visit.exchange.finished) return;
      if (goesOn) new Attempt(this.#parts, this.#route, this.#request as Fields, misses).start();
      else giveUp(this.#route.visit.exchange, misses);
    });
  }

  cut(fault: Fault): void {
    this.#route.visit.exchange.fail(fault);
  }

  get #name(): string {
    return `${this.#target.connection}/${this.#target.model}`;
  }

  #send(permit: Permit, path: string): void {
    const connection = permit.connection as Connection;
    const { visit, operation } = this.#route;
    const { model, models } = this.#target;
    if (!connection.provider) {
      this.#exchange.fail(invalid(`connection ${connection.name} is no model provider; give it a provider`));
      return;
    }
    const { fields, endpoint, rendering } = translate(connection, operation, { ...this.#request, model });
    const request = requestTo(connection, "POST", path, visit.headers);
    const json = Buffer.from(stringifyJson(fields));
    const call = { request, endpoint, body: { sent: json, json, fields }, rendering, turn: this };
    this.#meter = this.#parts.calls.send(this.#exchange, { ...permit, models }, call);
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
function giveUp(exchange: Exchange, misses: readonly Miss[]): void {
  const sent = misses.filter(({ wasSent }) => wasSent);
  const miss = (sent.at(-1) ?? misses.at(-1)) as Miss;
  const { problem, fault } = miss;
  const message = misses.map(describe).join("; ");
  // An SDK would go down the whole list twice more.
  const isFinal = sent.length > 1 || problem?.kind === "no_credit" || miss.head?.status === 401;
  if (!problem) {
    exchange.fail({ ...(fault as Fault), ...(misses.length > 1 && { detail: message }), isFinal });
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
  answerWith(exchange, statusFor(miss), { error }, headers);
}
