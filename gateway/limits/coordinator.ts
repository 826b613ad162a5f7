import { SECOND } from "../../proto/units.ts";
import { Ledger } from "./ledger.ts";
import type { Membership } from "./membership.ts";
import {
  CoordinatorSession,
  type FromCoordinator,
  type PermitRequest,
  type SessionFrame,
  type ToCoordinator,
} from "./session.ts";

/** A silent gateway may be frozen with its requests still open, so their places are kept for this long. */
const RESERVE_MS = 30 * SECOND;
/**
 * A gateway that has no connection within this span of its silence is dead. Before it, the gateway may be moving to
 * another NATS server. After it, NATS hangs up on a frozen one too.
 */
const DEAD_IF_GONE = { fromMs: SECOND, toMs: 3 * SECOND };

export interface CoordinatorDeps {
  readonly name: string;
  readonly membership: Membership;
  transmit(gateway: string, frame: SessionFrame<FromCoordinator>): void;
  /** True only if the gateway is known to have no connection to the mesh. */
  isGone(gateway: string): Promise<boolean>;
}

interface Client {
  readonly session: CoordinatorSession<FromCoordinator, ToCoordinator>;
  /** It has sent its first batch, which lists all its requests. */
  reported: boolean;
  /** Asked before the takeover was complete. */
  readonly parked: Map<number, Extract<PermitRequest, { op: "ask" }>>;
}

/**
 * The longest-running gateway grants the fleet's permits. It starts to once every other gateway has reported its open
 * requests, which a gateway does only after it has stopped granting. The second-longest keeps a copy of the ledger, for
 * what a lost coordinator cannot report.
 */
export class Coordinator {
  readonly ledger = new Ledger((change) => this.#successor?.session.send(change));
  readonly #deps: CoordinatorDeps;
  readonly #clients = new Map<string, Client>();
  #silentSince = new Map<string, number>();
  #successor: Client | undefined;
  #granting = false;

  constructor(deps: CoordinatorDeps) {
    this.#deps = deps;
  }

  receive(gateway: string, frame: SessionFrame<ToCoordinator>): void {
    const { name, membership, transmit } = this.#deps;
    if (frame.sequence === 0 && membership.members[0] === name && membership.hasLease) {
      this.#disconnect(gateway);
      const session: Client["session"] = new CoordinatorSession(frame.session, gateway === name, (out) =>
        transmit(gateway, out),
      );
      this.#clients.set(gateway, { session, reported: false, parked: new Map() });
    }
    const client = this.#clients.get(gateway);
    const isKnown = client?.session.id === frame.session;
    if (isKnown && client.session.receive(frame, (batch) => this.#handle(gateway, client, batch))) return;
    if (isKnown) this.#disconnect(gateway);
    // Out of sequence, so the gateway starts a new session.
    transmit(gateway, { session: frame.session, sequence: -1, messages: [] });
  }

  /** Call when the members may have changed. */
  update(): void {
    const { name, membership } = this.#deps;
    const { members } = membership;
    if (members[0] !== name) {
      this.resign();
      return;
    }
    if (!this.#granting) {
      if (!membership.isComplete || !members.every((member) => this.#clients.get(member)?.reported)) return;
      this.#granting = true;
      for (const [gateway, client] of this.#clients) this.#askParked(gateway, client);
    }
    const successor = this.#clients.get(members[1] ?? "");
    if (successor === this.#successor) return;
    this.#successor = successor;
    if (successor) for (const change of this.ledger.snapshot()) successor.session.send(change);
  }

  resign(): void {
    this.#granting = false;
    for (const gateway of this.#clients.keys()) this.#disconnect(gateway);
  }

  /** Sends what the successor has not yet heard. */
  flushCopy(): void {
    this.#successor?.session.flush();
  }

  tick(): void {
    const members = new Set(this.#deps.membership.members);
    for (const [gateway, { session }] of this.#clients) {
      if (members.has(gateway)) session.send();
      else this.#disconnect(gateway);
    }
    const silent = this.#granting ? [...this.ledger.gateways].filter((gateway) => !this.#clients.has(gateway)) : [];
    const now = performance.now();
    this.#silentSince = new Map(silent.map((gateway) => [gateway, this.#silentSince.get(gateway) ?? now]));
    for (const [gateway, since] of this.#silentSince) {
      const silentMs = now - since;
      if (silentMs > RESERVE_MS) this.ledger.releaseAll(gateway);
      else if (silentMs > DEAD_IF_GONE.fromMs && silentMs < DEAD_IF_GONE.toMs) void this.#releaseIfGone(gateway);
    }
  }

  async #releaseIfGone(gateway: string): Promise<void> {
    if ((await this.#deps.isGone(gateway)) && !this.#clients.has(gateway)) this.ledger.releaseAll(gateway);
  }

  #handle(gateway: string, client: Client, batch: readonly ToCoordinator[]): void {
    if (!client.reported) this.ledger.releaseAll(gateway);
    client.reported = true;
    for (const message of batch) {
      if (message.op === "ask") client.parked.set(message.id, message);
      else if (message.op === "hold") this.ledger.hold(gateway, message.id, message.limits);
      else if (message.op === "tokens") this.ledger.apply(message);
      else if (!client.parked.delete(message.id)) this.ledger.release(gateway, message.id);
    }
    if (this.#granting) this.#askParked(gateway, client);
    this.update();
  }

  #askParked(gateway: string, { session, parked }: Client): void {
    for (const { id, limits, waitedMs } of parked.values()) {
      this.ledger.ask(gateway, id, limits, waitedMs, (answer) => {
        // With no lease this coordinator is about to resign, and the gateway will ask again.
        if (this.#deps.membership.hasLease) session.send(answer);
      });
    }
    parked.clear();
  }

  #disconnect(gateway: string): void {
    if (this.#successor === this.#clients.get(gateway)) this.#successor = undefined;
    this.#clients.delete(gateway);
    this.ledger.releaseWaiting(gateway);
  }
}
