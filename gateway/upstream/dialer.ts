import type { Socket } from "node:net";
import { GuardError } from "../../netguard/error.ts";
import type { Guard, Target } from "../../netguard/guard.ts";
import { FaultError } from "../http/fault.ts";
import type { SocketBudget, SocketLease } from "../limits/socket-budget.ts";

export type DialOptions = Parameters<Guard["dial"]>[1];

export interface Dialled {
  readonly socket: Socket;
  readonly lease: SocketLease;
}

/** The one way to an upstream socket: within the budget of descriptors, and to an address that the guard has checked. */
export class Dialer {
  readonly #guard: Guard;
  readonly #budget: SocketBudget;

  constructor(guard: Guard, budget: SocketBudget) {
    this.#guard = guard;
    this.#budget = budget;
  }

  /** The caller owns the socket, and must listen for its errors. */
  async dial(target: Target, options: DialOptions): Promise<Dialled> {
    let socket: Socket | undefined;
    const lease = this.#budget.lease({ destroy: () => socket?.destroy() });
    if (!lease) throw new FaultError(this.#budget.exhausted);
    try {
      socket = await this.#guard.dial(target, options);
    } catch (error) {
      lease.release();
      throw error;
    }
    return { socket: socket.once("close", () => lease.release()), lease };
  }

  /** A failed dial has sent nothing, so it is safe to try once more. */
  async dialTwice(target: Target, options: DialOptions): Promise<Dialled> {
    const deadline = Date.now() + options.timeoutMs;
    try {
      return await this.dial(target, options);
    } catch (error) {
      const timeoutMs = deadline - Date.now();
      const isWorthRetrying =
        error instanceof GuardError && error.code === "connect_failed" && timeoutMs > options.timeoutMs / 2;
      if (!isWorthRetrying) throw error;
      return this.dial(target, { ...options, timeoutMs });
    }
  }
}
