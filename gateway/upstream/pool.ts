import { type Node, Yallist } from "yallist";
import { GuardError } from "../../netguard/error.ts";
import type { Destination } from "./destination.ts";
import type { Dialer } from "./dialer.ts";
import { PooledConnection } from "./pooled-connection.ts";
import { Turnover } from "./turnover.ts";

export const MAX_IDLE_PER_POOL = 1024;
export const MAX_IDLE = 10_000;
/** Dials in progress to one upstream. The limit starts at the first, and moves between the other two. */
export const FIRST_DIALS = 16;
export const MIN_DIALS = 4;
export const MAX_DIALS = 512;
/** A dial counts as slowed by the others if it takes twice as long as the quickest, and this much more. */
const DIAL_JITTER_MS = 20;
/** A lower turnover says too little about when the next connection will be free. */
const MIN_TURNOVER = 32;
/** There is CPU to spare if the event loop was idle for that long, of this much time. */
const [SPARE_MS, WATCH_MS] = [0.3, 2];

/** A request that needs a connection. */
export interface Waiter {
  /** By `performance.now()`. */
  readonly connectBy: number;
  onConnection(connection: PooledConnection): void;
  onDialFailed(error: unknown): void;
}

interface PoolOwner {
  readonly dialer: Dialer;
  readonly isOverloaded: () => boolean;
  idleCount: number;
  onEmpty(pool: Pool): void;
}

/**
 * The connections to one upstream. A dial belongs to the pool, and not to the request that prompted it: it finishes
 * even if that request leaves, and a waiting request takes whichever connection is free first.
 */
export class Pool {
  readonly destination: Destination;
  readonly #owner: PoolOwner;
  /** Oldest first. */
  readonly #idle = new Yallist<PooledConnection>();
  readonly #waiting = new Yallist<Waiter>();
  readonly #turnover = new Turnover();
  #isWatchingCpu = false;
  #open = 0;
  #dialling = 0;
  #dialLimit = FIRST_DIALS;
  #quickestDialMs = Infinity;

  constructor(destination: Destination, owner: PoolOwner) {
    this.destination = destination;
    this.#owner = owner;
  }

  /** More requests wait than can be dialled for. */
  get isBacklogged(): boolean {
    return this.#waiting.length > this.#dialLimit;
  }

  /** The open connections come back quickly enough for all who wait. An overload is never caught up with, and needs more. */
  get #isCatchingUp(): boolean {
    return this.#turnover.count >= Math.max(this.#waiting.length, MIN_TURNOVER) && !this.#owner.isOverloaded();
  }

  /** The newest, so that the others can run out of time when the load falls. */
  takeIdle(): PooledConnection | undefined {
    for (let node = this.#idle.tail; node; node = this.#idle.tail) {
      const connection = node.value;
      this.#removeIdle(connection);
      if (connection.isReusable) return connection;
      connection.destroy();
    }
    return undefined;
  }

  /** The waiter leaves by removing the node from its list. */
  wait(waiter: Waiter): Node<Waiter> {
    this.#waiting.push(waiter);
    const node = this.#waiting.tail as Node<Waiter>;
    this.#dialForWaiters();
    return node;
  }

  giveBack(connection: PooledConnection): void {
    if (this.#offer(connection)) this.#turnover.add();
  }

  close(): void {
    for (const connection of this.#idle.toArray()) connection.destroy();
  }

  /** Returns whether it was fit for a request. */
  #offer(connection: PooledConnection): boolean {
    if (!connection.isReusable) {
      connection.destroy();
      return false;
    }
    // In a backlog the oldest are about to give up, and each that gives up in the middle of a request may cost its
    // socket. Serving the newest first keeps that from feeding itself.
    const next = this.isBacklogged && !this.#isCatchingUp ? this.#waiting.tail : this.#waiting.head;
    if (next) {
      this.#waiting.removeNode(next);
      next.value.onConnection(connection);
    } else if (this.#idle.length >= MAX_IDLE_PER_POOL || this.#owner.idleCount >= MAX_IDLE) connection.destroy();
    else {
      connection.mayBeStale = true;
      connection.lease.markIdle();
      this.#idle.pushNode(connection.node);
      this.#owner.idleCount++;
    }
    return true;
  }

  /**
   * A handshake takes the CPU of dozens of requests. After a brief stall, dialling for each that waits would make the
   * stall last, when the open connections could have served them all.
   */
  #dialForWaiters(): void {
    if (this.#waiting.length <= this.#dialling) return;
    if (this.#isCatchingUp) this.#dialIfCpuIsSpare();
    else this.#dialNow();
  }

  #dialIfCpuIsSpare(): void {
    if (this.#isWatchingCpu) return;
    this.#isWatchingCpu = true;
    const before = performance.eventLoopUtilization();
    setTimeout(() => {
      this.#isWatchingCpu = false;
      if (performance.eventLoopUtilization(before).idle >= SPARE_MS) this.#dialNow();
      else this.#dialForWaiters();
      this.#forgetIfEmpty();
    }, WATCH_MS);
  }

  #dialNow(): void {
    while (this.#dialling < Math.min(this.#waiting.length, this.#dialLimit)) void this.#dial();
  }

  async #dial(): Promise<void> {
    const { destination } = this;
    const startedAt = performance.now();
    const timeoutMs = Math.max(1, Math.ceil((this.#waiting.tail as Node<Waiter>).value.connectBy - startedAt));
    const { secure, secureContext, origin } = destination;
    const tls = secure ? { secureContext, ALPNProtocols: ["http/1.1"] } : undefined;
    this.#dialling++;
    try {
      const dialled = await this.#owner.dialer.dialTwice(destination, { timeoutMs, tls });
      this.#open++;
      this.#adjustDialLimit(performance.now() - startedAt);
      this.#offer(new PooledConnection(origin, dialled, this.#onClose));
    } catch (error) {
      this.#failOldest(error);
    }
    this.#dialling--;
    this.#dialForWaiters();
    this.#forgetIfEmpty();
  }

  /** Handshakes that compete for a CPU, here or at the upstream, all finish late. Those that only wait for a far one do not. */
  #adjustDialLimit(tookMs: number): void {
    this.#quickestDialMs = Math.min(this.#quickestDialMs, tookMs);
    const wasSlowed = tookMs > 2 * this.#quickestDialMs + DIAL_JITTER_MS;
    if (wasSlowed) this.#dialLimit = Math.max(MIN_DIALS, this.#dialLimit - 1);
    else if (this.isBacklogged) this.#dialLimit = Math.min(MAX_DIALS, this.#dialLimit + 1);
  }

  #failOldest(error: unknown): void {
    const oldest = this.#waiting.head;
    if (!oldest) return;
    // The dial may have had an earlier request's deadline.
    const isTimeout = error instanceof GuardError && error.code === "timeout";
    if (isTimeout && oldest.value.connectBy > performance.now() + DIAL_JITTER_MS) return;
    this.#waiting.removeNode(oldest);
    oldest.value.onDialFailed(error);
  }

  #removeIdle({ node, lease }: PooledConnection): void {
    if (!node.list) return;
    this.#idle.removeNode(node);
    this.#owner.idleCount--;
    lease.markBusy();
  }

  readonly #onClose = (connection: PooledConnection): void => {
    this.#removeIdle(connection);
    this.#open--;
    this.#forgetIfEmpty();
  };

  #forgetIfEmpty(): void {
    if (this.#open === 0 && this.#dialling === 0 && !this.#isWatchingCpu) this.#owner.onEmpty(this);
  }
}

/** The pools in use, by their destinations' keys. */
export class Pools implements PoolOwner {
  readonly dialer: Dialer;
  readonly isOverloaded: () => boolean;
  idleCount = 0;
  readonly #byKey = new Map<string, Pool>();

  constructor(dialer: Dialer, isOverloaded: () => boolean) {
    this.dialer = dialer;
    this.isOverloaded = isOverloaded;
  }

  for(destination: Destination): Pool {
    let pool = this.#byKey.get(destination.poolKey);
    if (!pool) {
      pool = new Pool(destination, this);
      this.#byKey.set(destination.poolKey, pool);
    }
    return pool;
  }

  onEmpty(pool: Pool): void {
    const { poolKey } = pool.destination;
    if (this.#byKey.get(poolKey) === pool) this.#byKey.delete(poolKey);
  }

  close(): void {
    for (const pool of this.#byKey.values()) pool.close();
  }
}
