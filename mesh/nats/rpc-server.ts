import { Aborter } from "../../platform/signal.ts";
import { failureOf, PcxError } from "../../proto/failure.ts";
import { MiB } from "../../proto/units.ts";
import { encodeFramed } from "../format.ts";
import { type Incoming, MAX_REQUEST_BYTES } from "../mesh.ts";
import { timedOut, tooLarge } from "../rules.ts";
import type { ClusterConnection } from "./connection.ts";
import { Exchange } from "./exchange.ts";
import type { RpcFrame } from "./frames.ts";
import type { RpcClient } from "./rpc-client.ts";
import { lineSubject, nameOf, type Peer } from "./subjects.ts";

/** For each sender, so that one node cannot use up a host. Past either, a request fails as `overloaded`. */
export const MAX_OPEN_REQUESTS = 10_000;
export const MAX_OPEN_BYTES = 512 * MiB;
const NO_BODY = Buffer.of();

export type RpcHandler = (request: Incoming, sender: Peer) => Promise<Uint8Array>;

interface Load {
  readonly exchanges: Map<string, Exchange>;
  bytes: number;
}

/** The server side of this process's requests and callbacks. */
export class RpcServer {
  /** By the sender's identity, so that none can reach another's by its id. */
  readonly #loads = new Map<string, Load>();
  readonly #connection: ClusterConnection;
  readonly #self: Peer;
  readonly #client: RpcClient;

  constructor(connection: ClusterConnection, self: Peer, client: RpcClient) {
    this.#connection = connection;
    this.#self = self;
    this.#client = client;
  }

  exchanges(): Exchange[] {
    return [...this.#loads.values()].flatMap(({ exchanges }) => [...exchanges.values()]);
  }

  hear(frame: RpcFrame, body: Uint8Array, from: Peer): void {
    this.#loads.get(`${from.role}.${from.name}`)?.exchanges.get(frame.id)?.hear(frame, body);
  }

  /** With a `parent`, this is a callback, and ends when that request does. */
  take(ask: RpcFrame & { kind: "ask" }, first: Uint8Array, from: Peer, handler: RpcHandler, parent?: Exchange): void {
    const { id, size, timeoutMs } = ask;
    const self = this.#self;
    const sender = `${from.role}.${from.name}`;
    const load = this.#loads.get(sender) ?? { exchanges: new Map(), bytes: 0 };
    if (load.exchanges.has(id)) return;
    const deadline = Date.now() + timeoutMs;
    const aborter = new Aborter();

    const callback: Incoming["callback"] = (body, signal) =>
      this.#client.ask({ tier: from.role, name: nameOf(from.name) }, body, {
        timeoutMs: deadline - Date.now(),
        signal,
        parent: { id, exchange },
      });

    const answer = async (body: Uint8Array): Promise<void> => {
      try {
        const reply = await handler({ body, deadline, signal: aborter, callback }, from);
        exchange.sendBody({ kind: "answer", size: reply.length }, reply);
      } catch (error) {
        const { code, detail } = failureOf(error);
        exchange.fail(new PcxError(code, detail));
      }
    };

    const late = (): PcxError => timedOut({ tier: self.role, name: nameOf(self.name) }, timeoutMs);
    const exchange: Exchange = new Exchange("answerer", timeoutMs, late, {
      send: (frame, piece = NO_BODY) =>
        this.#connection.publish(
          lineSubject(from, self),
          encodeFramed({ ...frame, id, instance: self.instance }, piece),
        ),
      received: (body) => void answer(body),
      ended: (failure) => {
        load.exchanges.delete(id);
        load.bytes -= Math.min(size, MAX_REQUEST_BYTES);
        if (load.exchanges.size === 0) this.#loads.delete(sender);
        parent?.children.delete(exchange);
        if (failure) aborter.abort(failure);
      },
      lost: () =>
        new PcxError("outcome_unknown", "contact with the sender was lost, so the request was stopped midway"),
    });

    exchange.peer = from;
    load.exchanges.set(id, exchange);
    load.bytes += Math.min(size, MAX_REQUEST_BYTES);
    this.#loads.set(sender, load);
    parent?.children.add(exchange);

    if (size > MAX_REQUEST_BYTES) exchange.fail(tooLarge("the request", size, MAX_REQUEST_BYTES));
    else if (load.exchanges.size > MAX_OPEN_REQUESTS || load.bytes > MAX_OPEN_BYTES) exchange.fail(overloaded(self));
    else exchange.receiveBody(size, first);
  }
}

function overloaded({ role, name }: Peer): PcxError {
  return new PcxError("overloaded", `the ${role} ${nameOf(name)} has too many open requests; try again shortly`);
}
