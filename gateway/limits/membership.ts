import { decodeJson, encodeJson } from "../../mesh/format.ts";
import type { Broadcast, Stop } from "../../mesh/mesh.ts";

/** A gateway acts on what it knows only for this long after it sent a heartbeat that came back. */
const LEASE_MS = 500;
/** Longer than the lease, so a gateway has stopped acting before the others go on without it. */
const SILENT_MS = 600;
/** Counted in heartbeats and not in time, so that a gateway that was frozen does not take itself for cut off. */
const CUT_OFF_AFTER_HEARTBEATS = 5;

interface Heartbeat {
  /** When the sender joined, or last came back from a pause. */
  readonly since: number;
  readonly sequence: number;
  /** By the sender's monotonic clock. */
  readonly sentAt: number;
  readonly leaving?: boolean;
}

export interface MembershipListener {
  onHeartbeat(): void;
  /** This gateway's lease had run out, so the others may have gone on without it. */
  onLapse(): void;
  onLeft(name: string): void;
}

/** Which gateways are running, in an order that they all share. A gateway's own echo proves that it missed nothing. */
export class Membership {
  readonly #name: string;
  readonly #broadcast: Broadcast;
  readonly #listener: MembershipListener;
  readonly #peers = new Map<string, { readonly since: number; heardAt: number }>();
  readonly #stopListening: Stop;
  #members: readonly string[] | undefined;
  #since = Date.now();
  #sequence = 0;
  #unanswered = 0;
  #echo = { sequence: -1, sentAt: -Infinity };
  #listeningSince = Infinity;

  constructor(name: string, broadcast: Broadcast, listener: MembershipListener) {
    this.#name = name;
    this.#broadcast = broadcast;
    this.#listener = listener;
    this.#stopListening = broadcast.subscribe("limits", (body, sender) => this.#hear(decodeJson(body), sender));
    this.announce();
  }

  /** This gateway included, the longest-running first. */
  get members(): readonly string[] {
    this.#members ??= [...this.#peers, [this.#name, { since: this.#since }] as const]
      .sort(([a, one], [b, other]) => one.since - other.since || (a < b ? -1 : 1))
      .map(([name]) => name);
    return this.#members;
  }

  get hasLease(): boolean {
    return performance.now() - this.#echo.sentAt < LEASE_MS;
  }

  /** It has listened for long enough to have heard every gateway that is running. */
  get isComplete(): boolean {
    return this.#echo.sentAt - this.#listeningSince >= LEASE_MS;
  }

  get isCutOff(): boolean {
    return this.#unanswered > CUT_OFF_AFTER_HEARTBEATS;
  }

  /** Call several times in each lease. */
  tick(): void {
    this.#unanswered++;
    if (!this.hasLease) {
      // To the back, so that a coordinator that stalls does not take its role again.
      this.#since = Date.now();
      this.#members = undefined;
    }
    this.announce();
  }

  announce(leaving?: boolean): void {
    const heartbeat: Heartbeat = { since: this.#since, sequence: ++this.#sequence, sentAt: performance.now(), leaving };
    this.#broadcast.publish("limits", encodeJson(heartbeat));
  }

  close(): void {
    this.#stopListening();
    this.announce(true);
  }

  #hear(heartbeat: Heartbeat, sender: string): void {
    if (sender === this.#name) this.#hearEcho(heartbeat);
    else if (heartbeat.leaving) {
      this.#forget(sender);
      this.#listener.onLeft(sender);
    } else {
      if (this.#peers.get(sender)?.since !== heartbeat.since) this.#members = undefined;
      this.#peers.set(sender, { since: heartbeat.since, heardAt: performance.now() });
    }
    this.#listener.onHeartbeat();
  }

  #hearEcho(echo: Heartbeat): void {
    if (!this.hasLease) this.#listener.onLapse();
    if (echo.sequence !== this.#echo.sequence + 1) {
      // Some of its own were lost, and so the others' silence means nothing.
      this.#listeningSince = echo.sentAt;
      for (const peer of this.#peers.values()) peer.heardAt = performance.now();
    }
    this.#echo = echo;
    if (this.hasLease) this.#unanswered = 0;
    for (const [name, { heardAt }] of this.#peers) if (echo.sentAt - heardAt > SILENT_MS) this.#forget(name);
  }

  #forget(name: string): void {
    this.#peers.delete(name);
    this.#members = undefined;
  }
}
