import { Node, Yallist } from "yallist";
import type { Fault } from "../http/fault.ts";

/** Descriptors that no socket here may take, for the store, the log, NATS, DNS and loading code. */
export const RESERVE_SHARE = 1 / 8;
export const MIN_RESERVE = 192;
export const MAX_RESERVE = 1024;
/** A request takes two sockets. The tenth that is left lets new callers be accepted, and told of the overload. */
export const REQUESTS_PER_SOCKET = 0.45;

/** One socket's place in the budget. */
export interface SocketLease {
  /** Nothing is lost by closing the socket now, so the budget may do that to make room. */
  markIdle(): void;
  markBusy(): void;
  /** The socket has closed. */
  release(): void;
}

interface Closable {
  destroy(): unknown;
}

/** Keeps callers' and upstreams' sockets together within the process's limit on descriptors. */
export class SocketBudget {
  readonly maxSockets: number;
  readonly maxRequests: number;
  /** For a request that the budget has no room for. */
  readonly exhausted: Fault;
  readonly #usage: Usage = { open: 0, idle: new Yallist() };

  constructor(descriptorLimit: number) {
    const reserve = Math.min(Math.max(MIN_RESERVE, descriptorLimit * RESERVE_SHARE), MAX_RESERVE, descriptorLimit / 2);
    this.maxSockets = Math.floor(descriptorLimit - reserve);
    this.maxRequests = Math.floor(this.maxSockets * REQUESTS_PER_SOCKET);
    const cause = `this gateway is at its limit of ${descriptorLimit} open files and sockets`;
    this.exhausted = { code: "overloaded", detail: `${cause}; try again, add gateways, or raise its ulimit -n` };
  }

  get open(): number {
    return this.#usage.open;
  }

  /** When all places are taken, it closes the socket that has been idle longest. Undefined if none is idle. */
  lease(socket: Closable): SocketLease | undefined {
    const usage = this.#usage;
    if (usage.open >= this.maxSockets) {
      if (!usage.idle.head) return undefined;
      usage.idle.head.value.evict();
    }
    return new Lease(usage, socket);
  }
}

interface Usage {
  open: number;
  /** Oldest first. */
  readonly idle: Yallist<Lease>;
}

class Lease implements SocketLease {
  readonly #usage: Usage;
  readonly #socket: Closable;
  readonly #node: Node<Lease> = new Node(this);
  #isReleased = false;

  constructor(usage: Usage, socket: Closable) {
    this.#usage = usage;
    this.#socket = socket;
    usage.open++;
  }

  markIdle(): void {
    if (!this.#isReleased) this.#usage.idle.pushNode(this.#node);
  }

  markBusy(): void {
    this.#node.list?.removeNode(this.#node);
  }

  release(): void {
    if (this.#isReleased) return;
    this.#isReleased = true;
    this.markBusy();
    this.#usage.open--;
  }

  evict(): void {
    this.release();
    this.#socket.destroy();
  }
}
