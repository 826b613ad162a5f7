import { once } from "node:events";
import net, { type AddressInfo, type Socket } from "node:net";
import tls from "node:tls";
import type { Logger } from "pino";
import { Roster } from "../../platform/roster.ts";
import type { TlsIdentity } from "../../proto/config/settings.ts";
import type { Endpoint } from "../../proto/http.ts";
import { KiB, SECOND } from "../../proto/units.ts";
import type { Fault } from "../http/fault.ts";
import type { Interception } from "../http/reply.ts";
import type { InterceptedTunnel } from "../http/request.ts";
import type { SocketBudget, SocketLease } from "../limits/socket-budget.ts";
import type { Pipeline } from "../pipeline/pipeline.ts";
import type { GatewayMetrics } from "../telemetry/metrics.ts";
import type { CallerStream, Connection, ConnectionOwner } from "./connection.ts";
import { Decrypter } from "./decrypter.ts";
import { HEAD_TIMEOUT_MS, Http1Connection } from "./http1-connection.ts";
import { Http2Connection } from "./http2-connection.ts";
import { RequestQueue } from "./queue.ts";
import { WriteBatch } from "./socket-writes.ts";

export const MAX_SOCKETS = 100_000;
/** What TLS offers, on the gateway's port and in intercepted tunnels. */
const ALPN_PROTOCOLS = ["h2", "http/1.1"];
/** The kernel may allow fewer. */
const ACCEPT_BACKLOG = 65_535;
const CHECK_TIMEOUTS_EVERY_MS = 5 * SECOND;
/** While draining, a kept-alive socket gets this long to bring a request that was already on its way. */
const IDLE_GRACE_MS = 250;
/** Long enough for the warning to reach `pcx status`. */
const WARN_OF_SHEDDING_MS = 2 * SECOND;
const HEALTHY = Buffer.from('{"status":"ok"}\n');

const SOCKET_OPTIONS = {
  allowHalfOpen: true,
  noDelay: true,
  keepAlive: true,
  keepAliveInitialDelay: 60 * SECOND,
  highWaterMark: 64 * KiB,
};
const TLS_OPTIONS = { ...SOCKET_OPTIONS, ALPNProtocols: ALPN_PROTOCOLS, handshakeTimeout: HEAD_TIMEOUT_MS };

export interface ListenerDeps {
  readonly pipeline: Pick<Pipeline, "serve" | "namesConnection">;
  readonly metrics: GatewayMetrics;
  readonly sockets: SocketBudget;
  readonly log: Logger;
  readonly tls: TlsIdentity | undefined;
  maxWaitMs(): number;
  /** Why a load balancer should send nothing here. */
  whyNotReady(): Fault | undefined;
}

/** The gateway's port: it accepts sockets, answers probes, and queues every other request for the pipeline. */
export class Listener implements ConnectionOwner {
  isDraining = false;
  readonly writes = new WriteBatch();
  readonly #deps: ListenerDeps;
  readonly #server: net.Server;
  readonly #decrypter = new Decrypter(TLS_OPTIONS);
  readonly #queue: RequestQueue<CallerStream>;
  readonly #connections = new Roster<Connection>();

  constructor(deps: ListenerDeps) {
    this.#deps = deps;
    this.#queue = new RequestQueue({
      begin: (stream) => deps.pipeline.serve(stream, stream),
      refuse: (stream, fault) => this.turnAway(stream, fault),
      maxWaitMs: deps.maxWaitMs,
    });
    this.#server = deps.tls ? this.#createTlsServer(deps.tls) : this.#createPlainServer();
    this.#server.maxConnections = MAX_SOCKETS;
    const sweeper = setInterval(() => {
      for (const connection of this.#connections) connection.checkTimeouts(CHECK_TIMEOUTS_EVERY_MS);
    }, CHECK_TIMEOUTS_EVERY_MS).unref();
    this.#server.once("close", () => clearInterval(sweeper));
  }

  get warnings(): string[] {
    if (!this.#queue.hasShedWithin(WARN_OF_SHEDDING_MS)) return [];
    return ["it is overloaded, and refusing some requests; add workers or gateways"];
  }

  async listen({ host, port }: Endpoint): Promise<Endpoint> {
    await once(this.#server.listen({ host, port, backlog: ACCEPT_BACKLOG }), "listening");
    this.#server.on("error", (error) => this.#deps.log.warn(`a caller's socket was not accepted: ${error.message}`));
    const bound = this.#server.address() as AddressInfo;
    return { host: bound.address, port: bound.port };
  }

  renewCertificate(identity: TlsIdentity): void {
    if (this.#server instanceof tls.Server) this.#server.setSecureContext(identity);
  }

  /** Takes no new sockets, and resolves when the last has closed. */
  async drain(): Promise<void> {
    this.isDraining = true;
    if (!this.#server.listening) return;
    const closer = setInterval(() => {
      for (const connection of this.#connections) connection.drain();
    }, IDLE_GRACE_MS);
    await new Promise((resolve) => this.#server.close(resolve));
    clearInterval(closer);
  }

  closeSockets(): void {
    for (const connection of this.#connections) connection.destroy();
  }

  /**
   * Reads requests from a socket that is ready for them: a plain one, or one whose TLS handshake is done. It is taken
   * for HTTP/1.1 unless its first bytes are HTTP/2's.
   */
  serveSocket(socket: Socket, lease: SocketLease, tunnel?: InterceptedTunnel): void {
    this.#connections.add(new Http1Connection(socket, lease, this, tunnel));
  }

  intercept(socket: Socket, lease: SocketLease, tunnel: InterceptedTunnel, identity?: TlsIdentity): Interception {
    lease.markIdle();
    return this.#decrypter.intercept(socket, tunnel.origin, identity, (inner) =>
      this.serveSocket(inner, lease, tunnel),
    );
  }

  serveHttp2(socket: Socket, lease: SocketLease, tunnel: InterceptedTunnel | undefined): void {
    this.#connections.add(new Http2Connection(socket, lease, this, tunnel));
  }

  /** Probes skip the queue, so that a load balancer does not move the load of a busy gateway to the others. */
  onRequest(stream: CallerStream): void {
    const { target } = stream;
    const isProbe = (target === "/healthz" || target === "/readyz") && !this.#deps.pipeline.namesConnection(stream);
    if (isProbe) answerProbe(stream, target === "/readyz" ? this.#deps.whyNotReady() : undefined);
    else this.#queue.add(stream);
  }

  turnAway(stream: CallerStream, fault: Fault): void {
    this.#deps.metrics.countUnidentified(fault.code);
    stream.refuse(fault);
  }

  forget(connection: Connection): void {
    this.#connections.delete(connection);
  }

  #createPlainServer(): net.Server {
    return net.createServer(SOCKET_OPTIONS, (socket) => {
      const lease = this.#accept(socket);
      if (lease) this.serveSocket(socket, lease);
    });
  }

  #createTlsServer(identity: TlsIdentity): tls.Server {
    const options = { ...TLS_OPTIONS, ...identity };
    // Only their addresses say which TLS socket was made from which accepted one.
    const handshaking = new Map<string, SocketLease>();
    const keyOf = (socket: Socket): string => `${socket.localAddress} ${socket.remoteAddress} ${socket.remotePort}`;
    const server = tls.createServer(options, (socket) => {
      const lease = handshaking.get(keyOf(socket));
      handshaking.delete(keyOf(socket));
      if (lease) this.serveSocket(socket, lease);
      else socket.destroy();
    });
    server.on("tlsClientError", (_, socket) => socket.destroy());
    return server.on("connection", (socket: Socket) => {
      const lease = this.#accept(socket);
      if (!lease) return;
      const key = keyOf(socket);
      handshaking.set(key, lease);
      lease.markIdle();
      socket.once("close", () => {
        if (handshaking.get(key) === lease) handshaking.delete(key);
        lease.release();
      });
    });
  }

  #accept(socket: Socket): SocketLease | undefined {
    this.#queue.noteAccepted();
    const lease = this.#deps.sockets.lease(socket);
    if (lease) return lease;
    this.#deps.metrics.countUnidentified("overloaded");
    socket.destroy();
    return undefined;
  }
}

function answerProbe(stream: CallerStream, fault: Fault | undefined): void {
  if (fault) {
    stream.refuse(fault);
    return;
  }
  const headers = ["Content-Type", "application/json"];
  stream.head({ status: 200, statusText: "OK", headers, length: String(HEALTHY.length), hasBody: true });
  stream.write(HEALTHY);
  stream.end([]);
}
