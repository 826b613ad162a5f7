import { RELAY_URL } from "../../proto/module/relay.ts";
import type { CallerDownstream, Downstream } from "../http/reply.ts";
import type { CallerRequest, InboundRequest } from "../http/request.ts";
import { admit, checkBreaker } from "./admit.ts";
import { Authenticator, type AuthenticatorDeps, isForProxy, type PresentedKey, proxyUserOf } from "./authenticate.ts";
import { authorize } from "./authorize.ts";
import { holdForYes, spendYes } from "./confirm.ts";
import type { RequestContext, RequestOptions } from "./context.ts";
import { addCredential } from "./credential.ts";
import { keepDeadline } from "./deadline.ts";
import { refuseMethodInForm } from "./form-method.ts";
import { removeTokenFromForm } from "./form-token.ts";
import { filterHeaders } from "./headers.ts";
import { addIdempotencyKey } from "./idempotency.ts";
import { rewriteLinks } from "./links.ts";
import { mask } from "./mask.ts";
import type { OpenRequests } from "./open-requests.ts";
import { byOrigin } from "./proxy-route.ts";
import { byTarget, type Router, route } from "./route.ts";
import { addSecrets, keepSmallBody, resendWithNewerSecrets } from "./secrets.ts";
import { resend, sendUpstream } from "./send.ts";
import { type ReplyStage, runStages, type Stage, type StageDeps, TAKEN } from "./stage.ts";
import { openTunnel } from "./tunnel.ts";

/** The one API over all providers makes a request of its own to each that it tries, and those take every stage. */
const serveModelsApi: Stage = (context, { models }) =>
  context.route.kind === "models" ? models.serveApi(context) : undefined;

const takeBody: Stage = (context) => {
  if (!context.yes) context.body = context.request.takeBody();
  return undefined;
};

const meter: Stage = (context, { models }) => (context.permit.connection?.provider ? models.meter(context) : undefined);

const useOwnTransport: Stage = (context) => context.options.transport?.(context).then(() => TAKEN);

/** A reply that is passed on takes these. A metered one is then read for its usage, and goes to the downstream. */
const PASSING_STAGES: readonly ReplyStage[] = [
  rewriteLinks, // URLs below the connection's become the gateway's.
  mask, // No secret that the request carried comes back.
];

/** Every reply takes these on its way back. */
const REPLY_STAGES: readonly ReplyStage[] = [
  resend(() => [addCredential, send]), // Such as after a 401, with a new token.
  resendWithNewerSecrets(() => [addCredential, send], PASSING_STAGES),
  ...PASSING_STAGES,
];

const send = sendUpstream(REPLY_STAGES);

/**
 * Every request takes these, in this order, whether it came from a socket, a tool, `pcx explain` or pcx itself. One from
 * a socket is authenticated first, in `serve`.
 */
const REQUEST_STAGES: readonly Stage[] = [
  route, // To a connection, a host, a tunnel or the models API.
  authorize, // By the principal's rules and the connection's.
  keepDeadline, // A gRPC call's own.
  serveModelsApi,
  holdForYes, // If a `confirm` rule matches. It takes the body early, for a person to read.
  checkBreaker,
  admit, // It waits here for room in its rate and concurrency limits.
  openTunnel, // A CONNECT goes no further. If it is intercepted, each request in it starts from the top.
  addSecrets, // Those that the connection names in a secret manager, which are already at hand.
  filterHeaders,
  addIdempotencyKey,
  takeBody, // Only now is a caller that waits for 100 Continue asked for it.
  keepSmallBody, // Where a rotated secret may make it worth sending again.
  removeTokenFromForm,
  refuseMethodInForm,
  meter, // A provider's list of models, and budgets.
  spendYes,
  useOwnTransport, // Mail and dry runs go no further.
  addCredential,
  send, // On a pooled socket or HTTP/2 session, or one that the address guard has dialled.
];

function routerFor(request: InboundRequest, { principal, connection }: PresentedKey): Router | undefined {
  if (isForProxy(request)) return (asked) => byOrigin(asked, principal.rules, connection ?? proxyUserOf(asked));
  return connection === undefined ? undefined : (asked) => byTarget(asked, connection);
}

export interface PipelineDeps extends StageDeps, AuthenticatorDeps {
  readonly requests: OpenRequests;
  publicUrl(): string | undefined;
}

/** The one way out of pcx. */
export class Pipeline {
  readonly #deps: PipelineDeps;
  readonly #authenticator: Authenticator;

  constructor(deps: PipelineDeps) {
    this.#deps = deps;
    this.#authenticator = new Authenticator(deps);
  }

  /** A request to the gateway's port. */
  serve(request: CallerRequest, downstream: CallerDownstream): void {
    const key = this.#authenticator.authenticate(request, downstream);
    if (key instanceof Promise) void key.then((later) => later && this.#serveAs(later, request, downstream));
    else if (key) this.#serveAs(key, request, downstream);
  }

  #serveAs(key: PresentedKey, request: CallerRequest, downstream: CallerDownstream): void {
    const deps = this.#deps;
    const { principal, token } = key;
    const context = deps.requests.begin(request, downstream, {
      principal,
      token,
      router: routerFor(request, key),
      linkOrigin: () => (principal.module ? RELAY_URL : (deps.publicUrl() ?? request.origin())),
    });
    downstream.onLeave(context);
    // One whose caller has left already is routed only for its record.
    runStages(downstream.hasLeft ? [route] : REQUEST_STAGES, context, deps);
    if (downstream.hasLeft) context.abandon();
  }

  /** A request whose principal is known. Nothing happens to it until `run`, so its downstream can first learn of it. */
  begin(request: InboundRequest, downstream: Downstream, options: RequestOptions): RequestContext {
    return this.#deps.requests.begin(request, downstream, options);
  }

  run(context: RequestContext): void {
    runStages(REQUEST_STAGES, context, this.#deps);
  }

  /** Whether the request's key or tunnel names an upstream, which then has every path. */
  namesConnection(request: InboundRequest): boolean {
    return request.tunnel !== undefined || this.#authenticator.namesConnection(request);
  }
}
