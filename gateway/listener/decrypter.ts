import type { Socket } from "node:net";
import tls, { type TLSSocket } from "node:tls";
import type { TlsIdentity } from "../../proto/config/settings.ts";
import { withoutBrackets } from "../../proto/http.ts";
import { denied, FaultError, invalid } from "../http/fault.ts";
import type { Interception } from "../http/reply.ts";

interface Handshake {
  resolve(socket: TLSSocket): void;
  reject(error: Error): void;
}

/** Answers the TLS handshakes in intercepted tunnels. */
export class Decrypter {
  readonly #options: tls.TlsOptions;
  /** One for each certificate, with its own session tickets. None of them listens. */
  readonly #servers = new WeakMap<TlsIdentity, tls.Server>();
  readonly #handshakes = new WeakMap<Socket, Handshake>();

  constructor(options: tls.TlsOptions) {
    this.#options = options;
  }

  /** Gives `serve` the socket on which the tunnel's requests can be read. With no identity, they are plain already. */
  intercept(
    socket: Socket,
    origin: URL,
    identity: TlsIdentity | undefined,
    serve: (inner: Socket) => void,
  ): Interception {
    let inner = socket;
    const open = async (): Promise<void> => {
      if (identity) inner = await this.#handshake(socket, origin, identity);
      serve(inner);
      // The CONNECT paused it.
      if (!identity) socket.resume();
    };
    const closed = new Promise<void>((resolve) => socket.once("close", resolve));
    return { ready: open(), closed, destroy: () => inner.destroy() };
  }

  async #handshake(socket: Socket, origin: URL, identity: TlsIdentity): Promise<TLSSocket> {
    const secure = await new Promise<TLSSocket>((resolve, reject) => {
      this.#handshakes.set(socket, { resolve, reject });
      socket.once("close", () => reject(new Error("it hung up")));
      // Or one that rejects the certificate and hangs up would hold the socket until the handshake's timeout.
      socket.allowHalfOpen = false;
      if (socket.readableEnded) socket.destroy();
      else this.#serverFor(identity).emit("connection", socket);
    }).catch((error: Error) => {
      throw handshakeFailure(error, origin);
    });
    secure.allowHalfOpen = true;
    if (!secure.servername || bareName(secure.servername) === bareName(origin.hostname)) return secure;
    secure.destroy();
    const why = `the client's TLS handshake names another host than its CONNECT, ${origin.hostname}; open a tunnel for each`;
    throw new FaultError(denied("intercept", why));
  }

  #serverFor(identity: TlsIdentity): tls.Server {
    const known = this.#servers.get(identity);
    if (known) return known;
    // Node has no public way from a TLS socket to the one below it, and a closed one no longer has an address.
    const handshakeOf = (secure: TLSSocket): Handshake | undefined =>
      this.#handshakes.get((secure as TLSSocket & { _parent: Socket })._parent);
    const server = tls.createServer({ ...this.#options, ...identity }, (secure) =>
      handshakeOf(secure)?.resolve(secure),
    );
    server.on("tlsClientError", (error, secure) => {
      handshakeOf(secure)?.reject(error);
      secure.destroy();
    });
    this.#servers.set(identity, server);
    return server;
  }
}

function bareName(host: string): string {
  return withoutBrackets(host).toLowerCase().replace(/\.$/, "");
}

function handshakeFailure(error: Error & { reason?: string }, { host }: URL): FaultError {
  const cause = error.reason ?? error.message;
  const advice = /http request|wrong version|timeout/i.test(cause)
    ? "the connection's url is https, so the client must speak TLS in it"
    : "the client may not trust pcx's CA; give it the variables that `pcx env` prints";
  return new FaultError(invalid(`the TLS handshake in the tunnel to ${host} failed (${cause}); ${advice}`));
}
