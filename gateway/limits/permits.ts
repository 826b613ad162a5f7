import { randomInt } from "node:crypto";
import { decodeJson, encodeJson } from "../../mesh/format.ts";
import type { Broadcast, Stop, Topic } from "../../mesh/mesh.ts";
import { MAX_TIMER_MS, SECOND } from "../../proto/units.ts";
import type { Fault } from "../http/fault.ts";
import { Coordinator } from "./coordinator.ts";
import type { Limiter, PermitListener, Permits } from "./limiter.ts";
import { Membership } from "./membership.ts";
import {
  CoordinatorSession,
  type FromCoordinator,
  type PermitRequest,
  type SessionFrame,
  type ToCoordinator,
} from "./session.ts";

/** The coordinator times a request's wait. This much more is allowed for a change of coordinator. */
const TAKEOVER_MS = 3 * SECOND;

const NO_ANSWER: Fault = {
  code: "overloaded",
  detail: "the gateway that coordinates the fleet's small limits did not answer in time; try again",
  retryAfterSeconds: 1,
};

type Envelope = { readonly request: SessionFrame<ToCoordinator> } | { readonly reply: SessionFrame<FromCoordinator> };

interface Waiting {
  readonly limiters: readonly Limiter[];
  readonly listener: PermitListener;
  readonly timer: NodeJS.Timeout;
}

export interface PermitsDeps {
  readonly name: string;
  readonly broadcast: Broadcast;
  /** Some gateway knows only shares, and would not ask for permits. */
  hasOlderPeer(): boolean;
}

/**
 * Keeps small limits exact: this gateway asks the fleet's coordinator, which may be itself, before it admits a request.
 * After any loss it starts a new session, in which it lists all its requests again.
 */
export class FleetPermits implements Permits {
  readonly #deps: PermitsDeps;
  readonly #membership: Membership;
  readonly #coordinator: Coordinator;
  readonly #requests = new Map<number, PermitRequest>();
  readonly #waiting = new Map<number, Waiting>();
  readonly #stopListening: Stop;
  #session: CoordinatorSession<ToCoordinator, FromCoordinator> | undefined;
  #following: string | undefined;
  #nextId = 0;

  constructor(deps: PermitsDeps) {
    const { name, broadcast } = deps;
    this.#deps = deps;
    this.#stopListening = broadcast.subscribe(inboxOf(name), (body, sender) => this.#receive(sender, decodeJson(body)));
    this.#membership = new Membership(name, broadcast, {
      onHeartbeat: () => this.#follow(),
      onLapse: () => {
        this.#coordinator.resign();
        this.#session = undefined;
      },
      onLeft: (gateway) => this.#coordinator.ledger.releaseAll(gateway),
    });
    this.#coordinator = new Coordinator({
      name,
      membership: this.#membership,
      transmit: (gateway, reply) => this.#transmit(gateway, { reply }),
      isGone: async (gateway) => (await broadcast.isUnheard?.(inboxOf(gateway))) ?? false,
    });
  }

  get isCutOff(): boolean {
    return this.#membership.isCutOff;
  }

  get available(): boolean {
    return !this.isCutOff && !this.#deps.hasOlderPeer();
  }

  ask(limiters: readonly Limiter[], waitedMs: number, listener: PermitListener): Stop {
    const id = this.#nextId++;
    const limits = limiters.map(({ limit }) => limit);
    const timeoutMs = Math.min(Math.max(...limits.map(({ queueMs }) => queueMs)) + TAKEOVER_MS, MAX_TIMER_MS);
    this.#waiting.set(id, { limiters, listener, timer: setTimeout(() => listener.onRefused(NO_ANSWER), timeoutMs) });
    for (const limiter of limiters) limiter.awaitingPermit++;
    return this.#add({ op: "ask", id, limits, waitedMs });
  }

  report(limiters: readonly Limiter[]): Stop {
    return this.#add({ op: "hold", id: this.#nextId++, limits: limiters.map(({ limit }) => limit) });
  }

  /** Call five times a second. */
  tick(): void {
    this.#membership.tick();
    this.#coordinator.tick();
    this.#session?.send();
  }

  /** Sends the requests that wait for a permit back to this gateway's own shares. */
  fallBack(): void {
    for (const [id, { listener }] of this.#waiting) {
      this.#release(id);
      listener.onCutOff();
    }
  }

  close(): void {
    this.#stopListening();
    this.#session = undefined;
    this.#coordinator.flushCopy();
    this.#coordinator.resign();
    this.#coordinator.ledger.close();
    this.#membership.close();
  }

  #add(request: PermitRequest): Stop {
    this.#requests.set(request.id, request);
    this.#session?.send(request);
    return () => this.#release(request.id);
  }

  #release(id: number): void {
    this.#stopWaiting(id);
    if (this.#requests.delete(id)) this.#session?.send({ op: "release", id });
  }

  #stopWaiting(id: number): PermitListener | undefined {
    const waiting = this.#waiting.get(id);
    this.#waiting.delete(id);
    clearTimeout(waiting?.timer);
    for (const limiter of waiting?.limiters ?? []) limiter.awaitingPermit--;
    return waiting?.listener;
  }

  #follow(): void {
    if (!this.#membership.hasLease) return;
    this.#coordinator.update();
    const leader = this.#membership.members[0] as string;
    if (this.#session && leader === this.#following) return;
    const local = leader === this.#deps.name;
    // Those that came too early try again as soon as they hear this.
    if (local && leader !== this.#following) this.#membership.announce();
    this.#following = leader;
    const session = new CoordinatorSession<ToCoordinator, FromCoordinator>(randomInt(2 ** 47), local, (request) => {
      if (this.#session === session) this.#transmit(leader, { request });
    });
    this.#session = session;
    session.send();
    for (const message of [...this.#coordinator.ledger.spentTokens(), ...this.#requests.values()])
      session.send(message);
  }

  #transmit(gateway: string, envelope: Envelope): void {
    if (gateway !== this.#deps.name) {
      this.#deps.broadcast.publish(inboxOf(gateway), encodeJson(envelope));
      return;
    }
    // The successor must hear of a permit before it is used, in case this gateway then freezes.
    if ("reply" in envelope) this.#coordinator.flushCopy();
    queueMicrotask(() => this.#receive(gateway, envelope));
  }

  #receive(sender: string, envelope: Envelope): void {
    if ("request" in envelope) this.#coordinator.receive(sender, envelope.request);
    if (!("reply" in envelope) || this.#session?.id !== envelope.reply.session) return;
    // With no lease, a grant may be so old that the coordinator has taken it back.
    if (!this.#membership.hasLease || !this.#session.receive(envelope.reply, this.#handle)) this.#session = undefined;
  }

  readonly #handle = (batch: readonly FromCoordinator[]): void => {
    for (const message of batch) {
      if (message.op === "refuse") this.#stopWaiting(message.id)?.onRefused(message.fault);
      else if (message.op !== "grant") this.#coordinator.ledger.apply(message);
      else {
        const request = this.#requests.get(message.id);
        if (request) this.#requests.set(request.id, { op: "hold", id: request.id, limits: request.limits });
        this.#stopWaiting(message.id)?.onGranted(message.waitedMs);
      }
    }
  };
}

function inboxOf(gateway: string): Topic {
  return `limits-${Buffer.from(gateway).toString("base64url")}`;
}
