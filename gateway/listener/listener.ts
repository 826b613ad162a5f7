import { once } from "node:events";
import http, { IncomingMessage, type ServerOptions, type ServerResponse } from "node:http";
import https from "node:https";
import { type AddressInfo, Server as NetServer, type Socket } from "node:net";
import type { Endpoint } from "../../proto/http.ts";
import type { TlsIdentity } from "../../proto/settings.ts";
import { KiB, SECOND } from "../../proto/units.ts";
import { type Fault, invalid } from "../http/fault.ts";
import { HttpRecipient } from "../proxy/http-recipient.ts";
import type { ProxyHandler, Visit } from "../proxy/proxy.ts";
import { SocketRecipient } from "../proxy/socket-recipient.ts";
import type { GatewayMetrics } from "../telemetry/metrics.ts";
import { Backlog } from "./queue.ts";

const MAX_HEADER_BYTES = 32 * KiB;
const MAX_SOCKETS = 100_000;
const BACKLOG = 4096;
/** Above the usual load balancers' idle times, so that they close first. */
const SWEEP_IDLE_EVERY_MS = 620 * SECOND;
/** While draining, a kept-alive socket gets this long to bring a request that was already on its way. */
const IDLE_GRACE_MS = 250;

/** Node hands over the socket for any `Upgrade`, but Java's client offers h2c on every request, body and all. */
class GatewayRequest extends IncomingMessage {
  declare asksToUpgrade: boolean;

  set upgrade(asked: boolean) {
    this.asksToUpgrade = asked;
  }

  get upgrade(): boolean {
    if (!this.asksToUpgrade) return false;
    if (this.method === "CONNECT") return true;
    const { upgrade, "content-length": length = "0", "transfer-encoding": coding } = this.headers;
    return this.method === "GET" && upgrade?.toLowerCase() === "websocket" && length === "0" && !coding;
  }
}

const SERVER_OPTIONS: ServerOptions = {
  IncomingMessage: GatewayRequest,
  maxHeaderSize: MAX_HEADER_BYTES,
  // Checked here instead, where the refusal can say why.
  requireHostHeader: false,
  // An upload may take as long as it keeps moving; `limits.idle` ends one that does not.
  requestTimeout: 0,
  headersTimeout: 30 * SECOND,
  connectionsCheckingInterval: 5 * SECOND,
  // Node would set and clear a timer for every request. One sweep closes idle sockets instead.
  keepAliveTimeout: 0,
  keepAlive: true,
  keepAliveInitialDelay: 60 * SECOND,
  highWaterMark: 64 * KiB,
};

/** The reply whose turn it is, until its last byte has been handed to the kernel. */
function replyOn(socket: Socket): ServerResponse | null | undefined {
  return (socket as Socket & { _httpMessage?: ServerResponse | null })._httpMessage;
}

export interface ListenerParts {
  readonly proxy: ProxyHandler;
  readonly metrics: GatewayMetrics;
  readonly tls: TlsIdentity | undefined;
  maxWaitMs(): number;
  /** Why a load balancer should send nothing here. */
  unreadiness(): Fault | undefined;
}

/** The gateway's port. */
export class Listener {
  draining = false;
  readonly #parts: ListenerParts;
  readonly #server: http.Server | https.Server;
  readonly #backlog: Backlog<Visit>;
  /** Those that carry HTTP: a tunnel's or a WebSocket's belongs to its exchange. */
  readonly #sockets = new Set<Socket>();
  readonly #bytesAtLastSweep = new WeakMap<Socket, number>();

  constructor(parts: ListenerParts) {
    this.#parts = parts;
    this.#backlog = new Backlog((visit) => parts.proxy.handle(visit), parts.maxWaitMs);
    const server = parts.tls
      ? https.createServer({ ...SERVER_OPTIONS, ...parts.tls, allowHalfOpen: true, handshakeTimeout: 30 * SECOND })
      : http.createServer(SERVER_OPTIONS);
    server.maxConnections = MAX_SOCKETS;
    // Past its default count, Node drops headers silently. The size limit bounds them.
    server.maxHeadersCount = 0;
    server.on("request", (request: IncomingMessage, response: ServerResponse) => this.#onRequest(request, response));
    server.on("checkContinue", (request: IncomingMessage, response: ServerResponse) =>
      this.#onRequest(request, response, () => response.writeContinue()),
    );
    server.on("checkExpectation", (_: IncomingMessage, response: ServerResponse) =>
      this.#turnAway(new HttpRecipient(response, this), invalid("Expect may only be 100-continue; remove it"), 417),
    );
    server.on("connection", () => this.#backlog.noteAccepted());
    server.on(parts.tls ? "secureConnection" : "connection", (socket: Socket) =>
      this.#sockets.add(socket.once("close", () => this.#sockets.delete(socket))),
    );
    server.on("connect", this.#onSocket).on("upgrade", this.#onSocket).on("clientError", this.#onMalformed);
    const sweeper = setInterval(() => this.#closeIdle(), SWEEP_IDLE_EVERY_MS).unref();
    this.#server = server.once("close", () => clearInterval(sweeper));
  }

  get warnings(): string[] {
    return this.#backlog.isShedding ? ["it is overloaded, and refusing some requests; add workers or gateways"] : [];
  }

  async listen({ host, port }: Endpoint): Promise<Endpoint> {
    await once(this.#server.listen({ host, port, backlog: BACKLOG }), "listening");
    const bound = this.#server.address() as AddressInfo;
    return { host: bound.address, port: bound.port };
  }

  renewCertificate(identity: TlsIdentity): void {
    if (this.#server instanceof https.Server) this.#server.setSecureContext(identity);
  }

  /** Takes no new sockets, and resolves when the last has closed. */
  async drain(): Promise<void> {
    this.draining = true;
    if (!this.#server.listening) return;
    // `closeIdleConnections` would cut a reply that is still being flushed, and keep a socket that was never used.
    const closer = setInterval(() => {
      for (const socket of this.#sockets) if (!replyOn(socket)) socket.destroy();
    }, IDLE_GRACE_MS);
    // The HTTP server's own `close` would cut idle sockets at once.
    await new Promise((resolve) => NetServer.prototype.close.call(this.#server, resolve));
    clearInterval(closer);
    this.#server.close();
  }

  closeSockets(): void {
    this.#server.closeAllConnections();
  }

  #closeIdle(): void {
    for (const socket of this.#sockets) {
      const bytes = socket.bytesRead + socket.bytesWritten;
      if (this.#bytesAtLastSweep.get(socket) === bytes && !replyOn(socket)) socket.destroy();
      this.#bytesAtLastSweep.set(socket, bytes);
    }
  }

  #onRequest(request: IncomingMessage, response: ServerResponse, invite?: () => void): void {
    const { proxy } = this.#parts;
    const recipient = new HttpRecipient(response, this);
    if (request.headers.host === undefined && request.httpVersion === "1.1") {
      this.#turnAway(recipient, invalid("an HTTP/1.1 request needs a Host header; add one"), 400);
      return;
    }
    const isProbe = request.url === "/healthz" || request.url === "/readyz";
    if (!isProbe || proxy.namesConnection(request)) {
      this.#enqueue(request, recipient, invite);
      return;
    }
    const unreadiness = request.url === "/readyz" ? this.#parts.unreadiness() : undefined;
    if (unreadiness) recipient.refuse(unreadiness);
    else
      response
        .writeHead(200, { "Content-Type": "application/json", "pcx-request-id": recipient.requestId })
        .end('{"status":"ok"}\n');
  }

  readonly #onSocket = (request: IncomingMessage, socket: Socket, head: Buffer): void => {
    if (head.length > 0) socket.unshift(head);
    this.#sockets.delete(socket);
    const recipient = new SocketRecipient(socket);
    if (request.method !== "CONNECT") recipient.closeOnEarlyEnd();
    this.#enqueue(request, recipient);
  };

  #enqueue(request: IncomingMessage, recipient: Visit["recipient"], invite?: () => void): void {
    const overload = this.#backlog.join({ request, recipient, invite, arrivedAt: performance.now() });
    if (overload) this.#turnAway(recipient, overload, 503);
  }

  readonly #onMalformed = (error: NodeJS.ErrnoException, socket: Socket): void => {
    const isOurs = error.code?.startsWith("HPE_") || error.code === "ERR_HTTP_REQUEST_TIMEOUT";
    // Node reports each further chunk of a broken request too.
    if (isOurs && socket.writableEnded) return;
    // Node's own handler asks the same: an error written into the middle of a reply would corrupt it.
    if (!isOurs || replyOn(socket)?.headersSent) {
      socket.destroy();
      return;
    }
    const tooLarge = error.code === "HPE_HEADER_OVERFLOW";
    const fault: Fault = tooLarge
      ? {
          code: "too_large",
          detail: `the request's URL and headers are over ${MAX_HEADER_BYTES} bytes; send less in them`,
        }
      : invalid(`the request is not whole, valid HTTP/1.1 (${error.message})`);
    this.#turnAway(new SocketRecipient(socket), fault, tooLarge ? 431 : 400);
  };

  #turnAway(recipient: Visit["recipient"], fault: Fault, status: number): void {
    this.#parts.metrics.countUnidentified(fault.code);
    recipient.refuse(fault, status);
  }
}
