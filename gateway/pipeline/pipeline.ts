import type { Socket } from "node:net";
import type { Guard } from "../../netguard/guard.ts";
import type { Credentials } from "../credentials/token-sources.ts";
import { faultOf } from "../http/fault.ts";
import type { Breakers } from "../limits/breakers.ts";
import type { LimiterRegistry } from "../limits/registry.ts";
import { Ticket } from "../limits/ticket.ts";
import type { ModelsDoor } from "../models/door.ts";
import type { Decision, Permit } from "../policy/decision.ts";
import { withTrace } from "../telemetry/spans.ts";
import { dial, Pools } from "../upstream/pool.ts";
import { type OutboundRequest, type Send, Sending } from "../upstream/transfer.ts";
import type { Exchange } from "./context.ts";

/** The one way out: a decision, then limits, then a socket that the guard has dialled. */
export class Outbound {
  readonly #guard: Guard;
  readonly #pools: Pools;
  readonly #limiters: LimiterRegistry;
  readonly #breakers: Breakers;
  readonly #credentials: Credentials;
  readonly #models: ModelsDoor;

  constructor(
    guard: Guard,
    limiters: LimiterRegistry,
    breakers: Breakers,
    credentials: Credentials,
    models: ModelsDoor,
  ) {
    this.#breakers = breakers;
    this.#credentials = credentials;
    this.#models = models;
    this.#limiters = limiters;
    this.#guard = guard;
    this.#pools = new Pools(guard);
  }

  /** Calls `proceed` once the request may leave. Otherwise fails the exchange. */
  admit(exchange: Exchange, decision: Decision, proceed: (permit: Permit) => void): void {
    const { record } = exchange;
    record.host = decision.destination?.host;
    record.port = decision.destination?.port;
    if (!decision.allow) {
      exchange.fail(decision.fault);
      return;
    }
    record.rule = decision.rule;
    if (decision.wouldRefuse) {
      record.verdict = "reported";
      record.detail = decision.wouldRefuse;
    }
    const openCircuit = decision.connection?.document.breaker && this.#breakers.watch(decision.connection, exchange);
    if (openCircuit) {
      exchange.fail(openCircuit);
      return;
    }
    if (decision.limits.length === 0) {
      proceed(decision);
      return;
    }
    const ticket = new Ticket(this.#limiters.for(decision.limits), {
      onAdmitted: (waitedMs) => {
        if (waitedMs > 0) record.queuedMs = Math.round(waitedMs);
        proceed(decision);
      },
      fail: (fault) => exchange.fail(fault),
    });
    exchange.onFinish(() => ticket.release());
    ticket.acquire();
  }

  send(exchange: Exchange, permit: Permit, request: OutboundRequest): void {
    const { connection } = permit;
    if (connection?.provider && !request.metered)
      this.#models.enter(exchange, ({ calls }) => calls.pass(exchange, permit, request));
    else if (connection?.credential.varies) this.#credentials.authorize(exchange, permit, request, this.#sendAsItIs);
    else this.#sendAsItIs(exchange, permit, request);
  }

  readonly #sendAsItIs: Send = (exchange, permit, request) => {
    const leaving = exchange.trace ? withTrace(request, exchange.trace) : request;
    if (!exchange.finished) new Sending(this.#pools, exchange, permit, leaving).start();
  };

  /** A bare socket for a tunnel. Undefined if the exchange has ended instead. */
  async open(exchange: Exchange, { destination, timeouts }: Permit): Promise<Socket | undefined> {
    const dialling = new AbortController();
    let connected = false;
    exchange.onFinish(() => connected || dialling.abort());
    try {
      const options = { timeoutMs: timeouts.connectMs, allowHalfOpen: true, signal: dialling.signal };
      const socket = await dial(this.#guard, destination, options);
      connected = true;
      if (!exchange.finished) {
        exchange.record.address = socket.remoteAddress;
        return socket;
      }
      socket.destroy();
    } catch (error) {
      exchange.fail(faultOf(error, destination.host));
    }
    return undefined;
  }

  close(): void {
    this.#limiters.close();
    this.#pools.close();
  }
}
