import type { Socket } from "node:net";
import { Client, type Dispatcher } from "undici";
import { GuardError } from "../../netguard/error.ts";
import type { Guard } from "../../netguard/guard.ts";
import { KiB, MINUTE, SECOND } from "../../proto/units.ts";
import type { Destination } from "./destination.ts";

const MAX_IDLE_PER_POOL = 1024;
const MAX_IDLE = 10_000;
const KEEP_ALIVE_MS = 15 * SECOND;
/** A busy socket would otherwise never follow a change in DNS. */
const MAX_SOCKET_AGE_MS = 5 * MINUTE;
const MAX_REPLY_HEADER_BYTES = 64 * KiB;

/** The one way to a socket. A failed dial has sent nothing, so it is safe to try once more. */
export async function dial(
  guard: Guard,
  destination: Destination,
  options: Parameters<Guard["dial"]>[1],
): Promise<Socket> {
  const deadline = Date.now() + options.timeoutMs;
  try {
    return await guard.dial(destination, options);
  } catch (error) {
    const timeoutMs = deadline - Date.now();
    const worthRetrying =
      error instanceof GuardError && error.code === "connect_failed" && timeoutMs > options.timeoutMs / 2;
    if (!worthRetrying) throw error;
    return guard.dial(destination, { ...options, timeoutMs });
  }
}

/** One upstream socket, carrying one request at a time. */
export class Lane {
  readonly poolKey: string;
  address: string | undefined;
  /** Requests written to the present socket. */
  requests = 0;
  #socket: Socket | undefined;
  #openedAt = 0;
  #connectMs = 0;
  #dialling: AbortController | undefined;
  readonly #client: Client;

  constructor(guard: Guard, destination: Destination, onClosed: (lane: Lane) => void) {
    this.poolKey = destination.poolKey;
    this.#client = new Client(destination.origin, {
      connect: (_, done) => {
        this.#open(guard, destination).then(
          (socket) => done(null, socket),
          (error: Error) => done(error, null),
        );
      },
      // The exchange keeps time: undici's own timers are only good to the second.
      headersTimeout: 0,
      bodyTimeout: 0,
      keepAliveTimeout: KEEP_ALIVE_MS,
      keepAliveMaxTimeout: MAX_SOCKET_AGE_MS,
      maxHeaderSize: MAX_REPLY_HEADER_BYTES,
    });
    this.#client.on("disconnect", () => onClosed(this));
  }

  get worthKeeping(): boolean {
    return performance.now() - this.#openedAt < MAX_SOCKET_AGE_MS;
  }

  get wasReset(): boolean {
    return Boolean(this.#socket?.errored);
  }

  dispatch(options: Dispatcher.DispatchOptions, handler: Dispatcher.DispatchHandler, connectMs: number): void {
    this.#connectMs = connectMs;
    this.#client.dispatch(options, handler);
  }

  destroy(): void {
    this.#dialling?.abort();
    this.#client.destroy(() => {});
  }

  async #open(guard: Guard, destination: Destination): Promise<Socket> {
    this.requests = 0;
    this.#dialling = new AbortController();
    const tls = destination.secure
      ? { secureContext: destination.secureContext, ALPNProtocols: ["http/1.1"] }
      : undefined;
    const socket = await dial(guard, destination, { timeoutMs: this.#connectMs, tls, signal: this.#dialling.signal });
    this.#dialling = undefined;
    this.#socket = socket;
    this.address = socket.remoteAddress;
    this.#openedAt = performance.now();
    return socket;
  }
}

/**
 * Idle lanes, newest first. undici's own Pool cannot say which socket carried a request, and the log needs its address
 * and a retry needs to know that it was reused.
 */
export class Pools {
  readonly #guard: Guard;
  readonly #idle = new Map<string, Lane[]>();
  #idleCount = 0;

  constructor(guard: Guard) {
    this.#guard = guard;
  }

  take(destination: Destination): Lane {
    // An emptied list stays until one of its lanes closes, since under load it is filled again at once.
    const lane = this.#idle.get(destination.poolKey)?.pop();
    if (lane) this.#idleCount--;
    if (lane?.worthKeeping) return lane;
    lane?.destroy();
    return this.fresh(destination);
  }

  fresh(destination: Destination): Lane {
    return new Lane(this.#guard, destination, this.#forget);
  }

  giveBack(lane: Lane): void {
    const idle = this.#idle.get(lane.poolKey);
    if (!lane.worthKeeping || idle?.length === MAX_IDLE_PER_POOL || this.#idleCount === MAX_IDLE) {
      queueMicrotask(() => lane.destroy());
      return;
    }
    this.#idleCount++;
    if (idle) idle.push(lane);
    else this.#idle.set(lane.poolKey, [lane]);
  }

  close(): void {
    for (const lane of [...this.#idle.values()].flat()) lane.destroy();
    this.#idle.clear();
  }

  readonly #forget = (lane: Lane): void => {
    const idle = this.#idle.get(lane.poolKey);
    const at = idle?.lastIndexOf(lane) ?? -1;
    if (at >= 0) {
      idle?.splice(at, 1);
      this.#idleCount--;
    }
    if (idle?.length === 0) this.#idle.delete(lane.poolKey);
  };
}
