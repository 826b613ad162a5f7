import type { ClientCertificate } from "../../access/workloads/certificate.ts";
import { withoutBrackets } from "../../proto/http.ts";
import { SECOND } from "../../proto/units.ts";
import type { HostCertificates } from "../credentials/host-certificates.ts";
import { type Fault, invalid, thrownFault } from "../http/fault.ts";
import { firstHeaderValue } from "../http/headers.ts";
import type { Interception } from "../http/reply.ts";
import type { InterceptedTunnel } from "../http/request.ts";
import type { InterceptedOrigin } from "../policy/intercepted-origin.ts";
import type { Policy } from "../policy/policy.ts";
import type { Principal } from "../policy/principal.ts";
import type { GatewayMetrics } from "../telemetry/metrics.ts";
import { keyForProxy, proxyUserOf } from "./authenticate.ts";
import type { RequestContext } from "./context.ts";
import { type Outcome, TAKEN } from "./stage.ts";

/** Several of the listener's sweeps, so that an idle tunnel has closed before a request in it would be refused. */
export const CLOSE_BEFORE_EXPIRY_MS = 15 * SECOND;

const NOT_HTTP1: Fault = {
  ...invalid("a tunnel to a connection's origin is intercepted, which needs a CONNECT in HTTP/1.1"),
  status: 505,
};

export interface InterceptorDeps {
  readonly policy: Policy;
  readonly certificates: HostCertificates;
  readonly metrics: GatewayMetrics;
}

/**
 * Opens intercepted tunnels, and ends those that are revoked. The CONNECT's own request ends with the handshake. From
 * then on a tunnel is like a kept-alive socket: it holds no place in a limit, and each request in it is judged anew.
 */
export class Interceptor {
  readonly #deps: InterceptorDeps;
  readonly #open = new Set<Tunnel>();

  constructor(deps: InterceptorDeps) {
    this.#deps = deps;
  }

  get size(): number {
    return this.#open.size;
  }

  async open(context: RequestContext, intercepted: InterceptedOrigin): Promise<Outcome> {
    const { certificates, metrics, policy } = this.#deps;
    const { secure, host } = context.permit.destination;
    // First, so that a missing or expired CA is a refusal that the client can read.
    const identity = await (secure ? certificates.for(withoutBrackets(host)) : undefined);
    if (context.finished) return TAKEN;

    const tunnel = new Tunnel(context, intercepted);
    const refusal = tunnel.review(policy);
    if (refusal) return refusal;
    const interception = context.intercept(tunnel, identity);
    if (!interception) return NOT_HTTP1;
    tunnel.interception = interception;
    this.#open.add(tunnel);
    void interception.closed.then(() => this.#open.delete(tunnel));

    let isReady = false;
    context.onFinish(() => isReady || interception.destroy());
    try {
      await interception.ready;
      isReady = true;
      context.end([]);
      return TAKEN;
    } catch (error) {
      return thrownFault(error);
    } finally {
      metrics.countInterception(isReady);
    }
  }

  /** Call when the configuration, or the deny file, has changed. */
  endRevoked(): void {
    for (const tunnel of this.#open) if (tunnel.review(this.#deps.policy)) tunnel.interception?.destroy();
  }
}

class Tunnel implements InterceptedTunnel {
  readonly id: string;
  readonly origin: URL;
  readonly client: string | undefined;
  readonly certificate: ClientCertificate | undefined;
  readonly proxyAuthorization: string | undefined;
  readonly proxyUser: string | undefined;
  interception: Interception | undefined;
  readonly #principal: Principal;
  #connections: readonly string[];
  #drainsAt = 0;

  constructor({ request, principal }: RequestContext, { origin, connections }: InterceptedOrigin) {
    this.id = request.id;
    this.origin = origin;
    this.client = request.client;
    this.certificate = request.certificate;
    this.proxyAuthorization = firstHeaderValue(request.headers, "proxy-authorization");
    this.proxyUser = proxyUserOf(request);
    this.#principal = principal;
    this.#connections = connections;
  }

  get isDraining(): boolean {
    return Date.now() >= this.#drainsAt;
  }

  /** Says why it must end now, if it must. One that would no longer be intercepted is left to drain. */
  review(policy: Policy): Fault | undefined {
    const { proxyAuthorization, certificate } = this;
    const found =
      keyForProxy(policy, proxyAuthorization)?.principal ?? (certificate && policy.identifyCertificate(certificate));
    const current = found && "rules" in found ? found : undefined;
    const intercepted = current?.rules.interceptedAt(this.origin);
    this.#connections = intercepted?.connections ?? this.#connections;
    this.#drainsAt = intercepted ? (current?.expiresAt ?? Infinity) - CLOSE_BEFORE_EXPIRY_MS : 0;
    let fault: Fault | undefined;
    for (const connection of this.#connections) {
      fault = policy.whyRevoked(this.#principal, connection);
      if (!fault) break;
    }
    return fault;
  }
}
