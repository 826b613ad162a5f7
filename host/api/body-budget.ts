import type { FastifyReply, FastifyRequest } from "fastify";
import { Aborter } from "../../platform/signal.ts";
import { KiB, MiB, SECOND } from "../../proto/units.ts";
import { AdmissionQueue, type Ticket } from "../core/calls/admission-queue.ts";
import { onLeave } from "./sockets.ts";

export const MAX_BYTES_IN_FLIGHT = 64 * MiB;
export const MAX_WAITING = 2000;
export const MAX_WAIT_MS = 10 * SECOND;
/** So that a revocation never waits behind large calls. */
export const MAX_UNCOUNTED_BYTES = 16 * KiB;

/** Bounds the bodies of the requests that are open, each of which takes several times its size on its way to a tool. */
export class ApiBodyBudget {
  readonly #tickets = new WeakMap<FastifyRequest, Ticket>();
  readonly #queue = new AdmissionQueue({
    capacity: MAX_BYTES_IN_FLIGHT,
    maxWaiting: MAX_WAITING,
    maxWaitMs: MAX_WAIT_MS,
    refusal: `this host has ${MAX_BYTES_IN_FLIGHT / MiB} MB of requests open, and did not read this one; try again, or add hosts`,
  });

  /** Call before the body is read: it then waits with its sender. The room is held until the reply has ended. */
  async reserve(request: FastifyRequest, reply: FastifyReply): Promise<void> {
    const { headers, routeOptions } = request;
    const bytes = headers["transfer-encoding"] ? routeOptions.bodyLimit : Number(headers["content-length"] ?? 0);
    // One that is over its route's limit is refused unread.
    if (bytes <= MAX_UNCOUNTED_BYTES || bytes > routeOptions.bodyLimit) return;
    const left = new Aborter();
    onLeave(reply, () => left.abort());
    const ticket = await this.#queue.enter(bytes, left);
    this.#tickets.set(request, ticket);
    if (left.aborted) ticket.lowerTo(0);
    else reply.raw.once("close", () => ticket.lowerTo(0));
  }

  /** A body of unknown length has had room for the largest, until now. */
  settle(request: FastifyRequest, bytes: number): void {
    this.#tickets.get(request)?.lowerTo(bytes > MAX_UNCOUNTED_BYTES ? bytes : 0);
  }
}
