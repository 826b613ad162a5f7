import type { Logger } from "pino";
import type { Confirmer } from "../../confirm/confirmer.ts";
import { PcxError } from "../../proto/failure.ts";
import type { TokenSources } from "../credentials/token-sources.ts";
import { type Fault, thrownFault } from "../http/fault.ts";
import type { ReplyHead, ReplySink } from "../http/reply.ts";
import type { Breakers } from "../limits/breakers.ts";
import type { LimiterRegistry } from "../limits/registry.ts";
import type { Policy } from "../policy/policy.ts";
import type { FetchedSecrets } from "../secret-managers/fetched-secrets.ts";
import type { GatewayMetrics } from "../telemetry/metrics.ts";
import type { Dialer } from "../upstream/dialer.ts";
import type { Http2Pools } from "../upstream/http2-pool.ts";
import type { Pools } from "../upstream/pool.ts";
import type { BodyBudget } from "./body-buffer.ts";
import type { RequestContext } from "./context.ts";
import type { Interceptor } from "./intercept.ts";

/** The stage now has the request, and will end it. No later stage runs. */
export const TAKEN = Symbol("taken");

/** A fault refuses the request, and undefined lets it go on. */
export type Outcome = Fault | typeof TAKEN | undefined;

/** A stage returns a promise only when it has to wait, so most requests pass them all in one go. */
export type Stage = (context: RequestContext, deps: StageDeps) => Outcome | Promise<Outcome>;

/** It may change a reply's head. If it gives a sink, the reply goes there, and no later stage sees it. */
export type ReplyStage = (context: RequestContext, head: ReplyHead, deps: StageDeps) => ReplySink | undefined;

/** What the models' code does for the pipeline. It is loaded only by a gateway that has a provider. */
export interface ModelStages {
  serveApi(context: RequestContext): Outcome | Promise<Outcome>;
  meter(context: RequestContext): Outcome | Promise<Outcome>;
}

export interface StageDeps {
  readonly policy: Policy;
  readonly confirmer: Confirmer;
  readonly metrics: GatewayMetrics;
  readonly breakers: Breakers;
  readonly limiters: LimiterRegistry;
  readonly bodies: BodyBudget;
  readonly models: ModelStages;
  readonly tokens: TokenSources;
  readonly secrets: FetchedSecrets;
  readonly dialer: Dialer;
  readonly interceptor: Interceptor;
  readonly pools: Pools;
  readonly http2Pools: Http2Pools;
  readonly log: Logger;
  /** Why the gateway can take no request now, though it may be allowed. */
  whyUnavailable(): Fault | undefined;
}

export function runStages(stages: readonly Stage[], context: RequestContext, deps: StageDeps, from = 0): void {
  try {
    for (let at = from; at < stages.length && !context.finished; at++) {
      const outcome = (stages[at] as Stage)(context, deps);
      if (outcome === undefined) continue;
      if (outcome instanceof Promise) {
        outcome.then(
          (later) => (later === undefined ? runStages(stages, context, deps, at + 1) : stop(context, later)),
          (error: unknown) => failWith(error, context, deps),
        );
      } else stop(context, outcome);
      return;
    }
  } catch (error) {
    failWith(error, context, deps);
  }
}

function stop(context: RequestContext, outcome: Fault | typeof TAKEN): void {
  if (outcome !== TAKEN) context.fail(outcome);
}

function failWith(error: unknown, context: RequestContext, { log }: StageDeps): void {
  if (!(error instanceof PcxError) && !context.finished)
    log.error({ err: error, requestId: context.request.id }, "a request failed inside the gateway");
  context.fail(thrownFault(error));
}
