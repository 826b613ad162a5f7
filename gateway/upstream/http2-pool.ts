import { type Node, Yallist } from "yallist";
import { GuardError } from "../../netguard/error.ts";
import type { Destination } from "./destination.ts";
import type { Dialer } from "./dialer.ts";
import { Http2Session, type SessionOwner } from "./http2-session.ts";

/** A timer may fire a little early. */
const TIMER_SLACK_MS = 20;

/** A request that needs a stream. */
export interface SessionWaiter {
  /** By `performance.now()`. */
  readonly connectBy: number;
  onSession(session: Http2Session): void;
  onDialFailed(error: unknown): void;
}

/** The HTTP/2 sessions to one upstream. It opens another when all are full, one at a time, since each serves many. */
class Http2Pool implements SessionOwner {
  readonly #dialer: Dialer;
  readonly #destination: Destination;
  readonly #onEmpty: () => void;
  /** Those that take new streams. The oldest is filled first, so that the others run out of time when the load falls. */
  readonly #sessions = new Set<Http2Session>();
  readonly #waiting = new Yallist<SessionWaiter>();
  #isDialling = false;

  constructor(dialer: Dialer, destination: Destination, onEmpty: () => void) {
    this.#dialer = dialer;
    this.#destination = destination;
    this.#onEmpty = onEmpty;
  }

  /** It may be served at once. Until then, the waiter leaves by removing the node from its list. */
  wait(waiter: SessionWaiter): Node<SessionWaiter> {
    this.#waiting.push(waiter);
    const node = this.#waiting.tail as Node<SessionWaiter>;
    this.onRoom();
    return node;
  }

  onRoom(): void {
    while (this.#waiting.length > 0) {
      const session = this.#sessionWithRoom();
      const oldest = this.#waiting.head;
      if (!session || !oldest) break;
      this.#waiting.removeNode(oldest);
      oldest.value.onSession(session);
    }
    if (this.#waiting.length > 0 && !this.#isDialling) void this.#dial();
  }

  onRetired(session: Http2Session): void {
    this.#sessions.delete(session);
    this.#forgetIfEmpty();
  }

  close(): void {
    for (const session of this.#sessions) session.retire();
  }

  #sessionWithRoom(): Http2Session | undefined {
    const now = performance.now();
    for (const session of this.#sessions) {
      session.checkFitness(now);
      if (session.hasRoom) return session;
    }
    return undefined;
  }

  async #dial(): Promise<void> {
    const { connectBy } = (this.#waiting.tail as Node<SessionWaiter>).value;
    const timeoutMs = Math.max(1, Math.ceil(connectBy - performance.now()));
    let opened: Http2Session | undefined;
    this.#isDialling = true;
    try {
      opened = await Http2Session.open(this.#dialer, this.#destination, timeoutMs, this);
      this.#sessions.add(opened);
    } catch (error) {
      this.#failWaiters(error);
    }
    this.#isDialling = false;
    this.onRoom();
    opened?.markIdle();
    this.#forgetIfEmpty();
  }

  /** They all waited for this dial. If it ran out of time, those that have more get another. */
  #failWaiters(error: unknown): void {
    const isTimeout = error instanceof GuardError && error.code === "timeout";
    const dueBy = isTimeout ? performance.now() + TIMER_SLACK_MS : Infinity;
    const failed: SessionWaiter[] = [];
    for (let node = this.#waiting.head; node; ) {
      const { next, value } = node;
      if (value.connectBy <= dueBy) {
        this.#waiting.removeNode(node);
        failed.push(value);
      }
      node = next;
    }
    for (const waiter of failed) waiter.onDialFailed(error);
  }

  #forgetIfEmpty(): void {
    if (this.#sessions.size === 0 && this.#waiting.length === 0 && !this.#isDialling) this.#onEmpty();
  }
}

/** The HTTP/2 pools in use, by their destinations' keys. */
export class Http2Pools {
  readonly #dialer: Dialer;
  readonly #byKey = new Map<string, Http2Pool>();

  constructor(dialer: Dialer) {
    this.#dialer = dialer;
  }

  wait(destination: Destination, waiter: SessionWaiter): Node<SessionWaiter> {
    const { poolKey } = destination;
    let pool = this.#byKey.get(poolKey);
    if (!pool) {
      pool = new Http2Pool(
        this.#dialer,
        destination,
        () => this.#byKey.get(poolKey) === pool && this.#byKey.delete(poolKey),
      );
      this.#byKey.set(poolKey, pool);
    }
    return pool.wait(waiter);
  }

  close(): void {
    for (const pool of this.#byKey.values()) pool.close();
  }
}
