import type { IncomingMessage, ServerResponse } from "node:http";
import type { Server, Socket } from "node:net";
import { addressesOf } from "./sockets.ts";

/** The rest of the sockets stay free for newcomers, so that they can be told of the overload. */
export const BUSY_SHARE = 0.9;

interface Tracked {
  readonly socket: Socket;
  readonly requests: Set<IncomingMessage>;
}

/**
 * Bounds an HTTP server's sockets. To make room, it closes the one that has been idle longest. A socket counts as idle
 * until a request on it is admitted, so neither silence nor half a request holds a place.
 */
export class SocketLimit {
  readonly maxBusy: number;
  readonly #open = new Map<string, Tracked>();
  /** Oldest first. */
  readonly #idle = new Set<Tracked>();
  #busy = 0;

  constructor(server: Server, maxSockets: number) {
    this.maxBusy = Math.floor(maxSockets * BUSY_SHARE);
    server.on("connection", (socket) => {
      const [oldest] = this.#idle;
      if (oldest && this.#busy + this.#idle.size >= maxSockets) {
        this.#idle.delete(oldest);
        oldest.socket.destroy();
      }
      this.#track(socket);
    });
  }

  /** Keeps the request's socket open until its reply has ended. False if there is no room, and the socket then closes. */
  admit(request: IncomingMessage, response: ServerResponse): boolean {
    const tracked = this.#open.get(addressesOf(request.socket));
    if (!tracked || tracked.requests.has(request)) return true;
    const { requests } = tracked;
    if (requests.size === 0) {
      if (this.#busy >= this.maxBusy) {
        response.setHeader("connection", "close");
        return false;
      }
      this.#busy++;
      this.#idle.delete(tracked);
    }
    requests.add(request);
    response.once("close", () => {
      if (!requests.delete(request) || requests.size > 0) return;
      this.#busy--;
      this.#idle.add(tracked);
    });
    return true;
  }

  #track(socket: Socket): void {
    const key = addressesOf(socket);
    const tracked: Tracked = { socket, requests: new Set() };
    this.#open.set(key, tracked);
    this.#idle.add(tracked);
    socket.once("close", () => {
      if (tracked.requests.size > 0) this.#busy--;
      tracked.requests.clear();
      this.#idle.delete(tracked);
      if (this.#open.get(key) === tracked) this.#open.delete(key);
    });
  }
}
