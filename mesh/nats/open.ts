import { setTimeout as sleep } from "node:timers/promises";
import type { Logger } from "pino";
import { PcxError } from "../../proto/failure.ts";
import type { Mesh, Requests, Stop, StoreLabel } from "../mesh.ts";
import { describeAddress } from "../rules.ts";
import { createBlobs } from "./blobs.ts";
import { createBroadcast } from "./broadcast.ts";
import { createCalls, type NatsRpc } from "./calls.ts";
import { createConfigLog } from "./config-log.ts";
import { ClusterConnection } from "./connection.ts";
import { watchHealth } from "./health.ts";
import { JetStream } from "./jetstream.ts";
import { createLogs } from "./logs.ts";
import { serveNodes, throughHosts } from "./node-store.ts";
import { type NatsCredentials, type NatsTls, parseServer, type ServerAddress } from "./servers.ts";
import { createState } from "./state.ts";
import { identifyStore, raiseFormat } from "./streams.ts";
import { BLOBS, nameToken, type Role } from "./subjects.ts";

export type { NatsCredentials };

const MAX_NAME_BYTES = 200;

export interface NatsOptions {
  /** URLs, which may hold a user and password, or a token. */
  readonly servers: readonly string[];
  /** This process's name. A node's is the one that its NATS identity is for. */
  readonly name: string;
  readonly role: Role;
  /** In place of any in the URLs. */
  readonly credentials?: NatsCredentials;
  /** When given, a server that offers no TLS is refused. */
  readonly tls?: NatsTls;
  readonly log: Logger;
}

export interface NatsMesh extends Mesh {
  /**
   * Resolves once the store can be used. Fails at once with what needs a person (`unauthenticated`, `denied`,
   * `tls_failed`, `invalid`), and as `unavailable` when the time is up (15 s by default). Attempts go on either way.
   */
  reached(timeoutMs?: number): Promise<void>;
  /** The servers given, and those that the cluster has named since. */
  addresses(): ServerAddress[];
  /** Called when `addresses` has changed. */
  onAddresses(listener: () => void): Stop;
}

/** Returns without waiting for a server. Until one is reached, calls fail as `unavailable`. */
export async function openNatsMesh({ servers, name, role, credentials, tls, log }: NatsOptions): Promise<NatsMesh> {
  if (servers.length === 0) throw new PcxError("invalid", "no NATS server is named; give one, as nats://HOST:4222");
  if (!name || Buffer.byteLength(name) > MAX_NAME_BYTES) {
    throw new PcxError("invalid", `a process's name must be 1 to ${MAX_NAME_BYTES} bytes long`);
  }
  const parsed = servers.flatMap((list) => list.split(",")).map((url) => parseServer(url, { credentials, tls }));
  const self = { role, name: nameToken(name) };
  const connection = new ClusterConnection(parsed, self, log);
  const health = watchHealth(connection, role, log);
  const jetStream = new JetStream(connection, health.ready);
  // A replica identifies the store after each read, so this is never behind the configuration that is in force.
  let knownFormat = 1;
  async function identify(): Promise<StoreLabel> {
    const label = await identifyStore(jetStream);
    knownFormat = label.format;
    return label;
  }
  const calls = createCalls(connection, self, () => knownFormat);
  const store = {
    storeId: async () => (await identify()).id,
    blobs: createBlobs(jetStream, BLOBS),
    logs: createLogs(jetStream),
  };
  if (role === "host") serveNodes(calls, store);

  return {
    ...(role === "node" ? throughHosts(calls, store) : store),
    label: identify,
    raiseFormat: () => raiseFormat(jetStream),
    config: createConfigLog(jetStream, connection),
    state: createState(jetStream),
    requests: createRequests(calls, connection, role, name),
    broadcast: createBroadcast(connection, self),
    reached: health.reached,
    addresses: () => connection.addresses(),
    onAddresses: connection.discoveries.add,
    async close() {
      calls.close();
      await connection.close();
      health.stop();
    },
  };
}

/**
 * A cluster drops a request that one server routes to another just as its only taker unsubscribes. So a node or gateway
 * serves on for this long, in which hosts hear its goodbye and stop naming it.
 */
export const LINGER_MS = 500;

function createRequests(calls: NatsRpc, connection: ClusterConnection, role: Role, name: string): Requests {
  return {
    send: calls.ask,
    async serve(at, handler) {
      // The server would refuse it too, but only in its log.
      if (at.tier !== role || (role === "node" && at.name !== name)) {
        throw new PcxError("denied", `the ${role} ${name} cannot serve as ${describeAddress(at)}`);
      }
      const stop = calls.serve(at, handler);
      await connection.flush();
      return async () => {
        if (role !== "host" && connection.isClustered) await sleep(LINGER_MS);
        stop();
        await connection.flush();
      };
    },
  };
}
