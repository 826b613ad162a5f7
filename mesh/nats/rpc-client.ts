import { PcxError } from "../../proto/failure.ts";
import { MAX_TIMER_MS } from "../../proto/units.ts";
import { encodeFramed } from "../format.ts";
import { MAX_REQUEST_BYTES, type SendOptions } from "../mesh.ts";
import {
  cancelled,
  checkSize,
  describeAddress,
  nobodyServes,
  type ServiceAddress,
  timedOut,
  tooLarge,
} from "../rules.ts";
import { type ClusterConnection, notPermitted } from "./connection.ts";
import { Exchange } from "./exchange.ts";
import type { RpcFrame } from "./frames.ts";
import { callSubject, inboxPrefix, lineSubject, openStep, type Peer, servedAs } from "./subjects.ts";

const NO_RESPONDERS = 503;
const NO_BODY = Buffer.of();

export interface RpcOptions extends SendOptions {
  readonly maxReplyBytes?: number;
  /** For a callback: the request being answered, whose sender is the one asked. */
  readonly parent?: { readonly id: string; readonly exchange: Exchange };
}

interface PendingRequest {
  readonly exchange: Exchange;
  readonly to: ServiceAddress;
  readonly subject: string;
  readonly options: RpcOptions;
}

/** The client side of this process's requests and callbacks. */
export class RpcClient {
  readonly #pending = new Map<string, PendingRequest>();
  readonly #connection: ClusterConnection;
  readonly #self: Peer;
  readonly #storeFormat: () => number;
  readonly #inbox: string;
  #count = 0;

  constructor(connection: ClusterConnection, self: Peer, storeFormat: () => number) {
    this.#connection = connection;
    this.#self = self;
    this.#storeFormat = storeFormat;
    this.#inbox = `${inboxPrefix(self)}.${self.instance}`;
    // Only the NATS server writes here, to say that nobody is subscribed.
    connection.subscribe(`${this.#inbox}.*`, ({ subject, headers }) => {
      const request = this.#pending.get(subject.slice(this.#inbox.length + 1));
      if (headers?.code === NO_RESPONDERS) request?.exchange.end(nobodyServes(request.to));
    });
    connection.refusals.add((subject) => {
      for (const request of this.#pending.values()) {
        if (request.subject === subject) request.exchange.end(notPermitted(subject));
      }
    });
  }

  exchanges(): Exchange[] {
    return Array.from(this.#pending.values(), ({ exchange }) => exchange);
  }

  ask(to: ServiceAddress, body: Uint8Array, options: RpcOptions): Promise<Uint8Array> {
    return new Promise((resolve, reject) => {
      const { signal, parent } = options;
      checkSize("the request", body, MAX_REQUEST_BYTES);
      if (signal?.aborted || parent?.exchange.isOpen === false) throw cancelled();
      const client = this.#connection.client();
      const self = this.#self;
      const id = `${self.instance}-${(this.#count++).toString(36)}`;
      const timeoutMs = Math.min(options.timeoutMs, MAX_TIMER_MS);
      const known = parent?.exchange.peer;
      const subject = known ? lineSubject(known, self) : callSubject(servedAs(to), openStep(this.#storeFormat()), self);
      const cancel = (): void => exchange.fail(cancelled());

      const exchange: Exchange = new Exchange("asker", timeoutMs, () => timedOut(to, timeoutMs), {
        send: (frame, piece = NO_BODY) => {
          const data = encodeFramed({ ...frame, id, instance: self.instance }, piece);
          if (frame.kind === "ask") client.publish(subject, data, { reply: `${this.#inbox}.${id}` });
          else if (exchange.peer) this.#connection.publish(lineSubject(exchange.peer, self), data);
          // Until a server has acknowledged the request, the cancellation goes to all that might have taken it.
          else this.#connection.publish(callSubject(servedAs(to), "cancel", self), data);
        },
        received(reply) {
          exchange.end();
          resolve(reply);
        },
        ended: (failure) => {
          this.#pending.delete(id);
          parent?.exchange.children.delete(exchange);
          signal?.removeEventListener("abort", cancel);
          if (failure) reject(failure);
        },
        lost: () =>
          new PcxError(
            "outcome_unknown",
            `${describeAddress(to)} was lost during a request that may have taken effect`,
          ),
      });

      exchange.peer = known;
      this.#pending.set(id, { exchange, to, subject, options });
      parent?.exchange.children.add(exchange);
      signal?.addEventListener("abort", cancel);
      exchange.sendBody({ kind: "ask", size: body.length, timeoutMs, parent: parent?.id }, body);
    });
  }

  /** The open request with this id, if `from` is the process that took it. */
  find(id: string, from: Peer): PendingRequest | undefined {
    const request = this.#pending.get(id);
    if (!request) return undefined;
    if (!request.exchange.peer && mayServe(from, request.to)) request.exchange.peer = from;
    const { peer } = request.exchange;
    return peer?.instance === from.instance && peer.role === from.role && peer.name === from.name ? request : undefined;
  }

  hear(frame: RpcFrame, body: Uint8Array, from: Peer): void {
    const request = this.find(frame.id, from);
    if (!request) return;
    const { exchange, options } = request;
    exchange.hear(frame, body);
    if (frame.kind !== "answer") return;
    const limit = options.maxReplyBytes ?? MAX_REQUEST_BYTES;
    if (frame.size > limit) exchange.fail(tooLarge("the reply", frame.size, limit));
    else exchange.receiveBody(frame.size, body);
  }
}

/** Hosts share one identity, as do gateways, so only a node's name proves anything. */
function mayServe(peer: Peer, to: ServiceAddress): boolean {
  if (to.tier === "node") return peer.role === "node" && peer.name === servedAs(to).name;
  return peer.role === (to.tier === "gateway" ? "gateway" : "host");
}
