import { once } from "node:events";
import net, { type AddressInfo, type Socket } from "node:net";
import type { Logger } from "pino";
import { schemeOn, type TrustedProxies } from "../../access/trusted-proxies.ts";
import { type ClientCertificate, certificateOn } from "../../access/workloads/certificate.ts";
import type { ProxyHeader } from "../../platform/proxy-protocol.ts";
import { Roster } from "../../platform/roster.ts";
import type { ListenerTls, TlsIdentity } from "../../proto/config/settings.ts";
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
import { Handshaker } from "./handshaker.ts";
import { HEAD_TIMEOUT_MS, Http1Connection } from "./http1-connection.ts";
import { Http2Connection } from "./http2-connection.ts";
import { Peer } from "./peer.ts";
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
  readonly tls: ListenerTls | undefined;
  readonly proxies: TrustedProxies;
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
  readonly #handshaker: Handshaker | undefined;
  readonly #decrypter = new Decrypter(TLS_OPTIONS);
  readonly #queue: RequestQueue<CallerStream>;
  readonly #connections = new Roster<Connection>();
  /** The sockets whose callers have shown a trusted certificate, or may be about to. */
  readonly #certified = new Set<Socket>();
  #clientCas: readonly string[];

  constructor(deps: ListenerDeps) {
    this.#deps = deps;
    this.#queue = new RequestQueue({
      begin: (stream) => deps.pipeline.serve(stream, stream),
      refuse: (stream, fault) => this.turnAway(stream, fault),
      maxWaitMs: deps.maxWaitMs,
    });
    this.#clientCas = deps.tls?.ca ?? [];
    // A caller with no certificate, or a bad one, may still have a token, and otherwise gets a refusal that it can read.
    const asking = { requestCert: this.#clientCas.length > 0, rejectUnauthorized: false };
    this.#handshaker = deps.tls && new Handshaker({ ...TLS_OPTIONS, ...deps.tls, ...asking });
    this.#server = this.#handshaker?.server ?? net.createServer(SOCKET_OPTIONS);
    this.#server.on("connection", (socket) => this.#accept(socket));
    this.#server.maxConnections = MAX_SOCKETS;
    const sweeper = setInterval(() => {
      for (const connection of this.#connections) connection.checkTimeouts(CHECK_TIMEOUTS_EVERY_MS);
    }, CHECK_TIMEOUTS_EVERY_MS).unref();
    this.#server.once("close", () => clearInterval(sweeper));
  }

  get isOverloaded(): boolean {
    return this.#queue.isOverloaded;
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

  renewCertificate(tls: ListenerTls): void {
    this.#handshaker?.renew(tls);
    // A certificate is checked only in its handshake, so those who showed one must shake hands again.
    if (this.#clientCas.some((ca) => !tls.ca?.includes(ca))) for (const socket of this.#certified) socket.destroy();
    this.#clientCas = tls.ca ?? [];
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

  intercept(socket: Socket, lease: SocketLease, tunnel: InterceptedTunnel, identity?: TlsIdentity): Interception {
    lease.markIdle();
    const { client: address, certificate } = tunnel;
    return this.#decrypter.intercept(socket, tunnel.origin, identity, (inner) =>
      this.#serve(inner, lease, new Peer({ address, scheme: schemeOn(inner) }, { certificate, tunnel })),
    );
  }

  serveHttp2(socket: Socket, lease: SocketLease, peer: Peer): void {
    this.#connections.add(new Http2Connection(socket, lease, this, peer));
  }

  /** Probes skip the queue, so that a load balancer does not move the load of a busy gateway to the others. */
  onRequest(stream: CallerStream, { refusal }: Peer): void {
    const { target } = stream;
    const isProbe = (target === "/healthz" || target === "/readyz") && !this.#deps.pipeline.namesConnection(stream);
    if (isProbe) answerProbe(stream, target === "/readyz" ? this.#deps.whyNotReady() : undefined);
    else if (refusal) this.turnAway(stream, refusal);
    else this.#queue.add(stream);
  }

  turnAway(stream: CallerStream, fault: Fault): void {
    this.#deps.metrics.countUnidentified(fault.code);
    stream.refuse(fault);
  }

  forget(connection: Connection): void {
    this.#connections.delete(connection);
  }

  #accept(socket: Socket): void {
    const { sockets, metrics, proxies } = this.#deps;
    this.#queue.noteAccepted();
    const lease = sockets.lease(socket);
    if (!lease) {
      metrics.countUnidentified("overloaded");
      socket.destroy();
    } else if (this.#handshaker || proxies.mayAnnounce(socket)) this.#open(socket, lease).catch(() => socket.destroy());
    else this.#serve(socket, lease, this.#peerOn(socket));
  }

  /** What may come before HTTP: a load balancer's PROXY header, and then the TLS handshake. */
  async #open(socket: Socket, lease: SocketLease): Promise<void> {
    const { proxies } = this.#deps;
    lease.markIdle();
    socket.once("close", () => lease.release());
    const header = proxies.mayAnnounce(socket) ? await proxies.readHeader(socket) : undefined;
    if (socket.destroyed) return;
    if (!this.#handshaker) return this.#serve(socket.resume(), lease, this.#peerOn(socket, header));

    const asksForCertificate = this.#clientCas.length > 0;
    if (asksForCertificate) this.#certified.add(socket.once("close", () => this.#certified.delete(socket)));
    const secure = await this.#handshaker.handshake(socket);
    const certificate = asksForCertificate ? certificateOn(secure) : undefined;
    if (!certificate || certificate.problem) this.#certified.delete(socket);
    this.#serve(secure, lease, this.#peerOn(secure, header, certificate));
  }

  #peerOn(socket: Socket, header?: ProxyHeader, certificate?: ClientCertificate): Peer {
    const { proxies } = this.#deps;
    const { client, isProxy, refusal } = proxies.remoteOf(socket, header);
    return new Peer(client, { proxies: isProxy ? proxies : undefined, certificate, refusal });
  }

  /** Reads requests from a socket that is ready for them. It is taken for HTTP/1.1 unless its first bytes are HTTP/2's. */
  #serve(socket: Socket, lease: SocketLease, peer: Peer): void {
    this.#connections.add(new Http1Connection(socket, lease, this, peer));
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
