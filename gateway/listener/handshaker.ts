import { hash } from "node:crypto";
import type { Socket } from "node:net";
import tls, { type TLSSocket } from "node:tls";
import { addressesOf, holdNewSockets } from "../../platform/sockets.ts";

/** The most that OpenSSL takes. */
const SESSION_CONTEXT_LENGTH = 32;

interface Handshake {
  resolve(socket: TLSSocket): void;
  reject(error: Error): void;
}

/** Answers TLS handshakes with one certificate, on the gateway's port or in intercepted tunnels. */
export class Handshaker {
  /** It may listen, as the workers of a port share session tickets only then. Its sockets wait for `handshake`. */
  readonly server: tls.Server;
  readonly #begin: (socket: Socket) => void;
  /** Only their addresses say which TLS socket was made from which plain one. */
  readonly #underWay = new Map<string, Handshake>();

  constructor(options: tls.TlsOptions) {
    this.server = tls.createServer(boundToAuthorities(options));
    this.#begin = holdNewSockets(this.server);
    this.server.on("secureConnection", (secure) => {
      // HTTP/2 forbids it, and a client's certificate is read only once.
      secure.disableRenegotiation();
      const handshake = this.#underWay.get(addressesOf(secure));
      if (handshake) handshake.resolve(secure);
      else secure.destroy();
    });
    this.server.on("tlsClientError", (error, secure) => {
      // One that was reset has no address left. Its handshake fails as the plain socket closes.
      this.#underWay.get(addressesOf(secure))?.reject(error);
      secure.destroy();
    });
  }

  renew(options: tls.SecureContextOptions): void {
    this.server.setSecureContext(boundToAuthorities(options));
  }

  async handshake(socket: Socket): Promise<TLSSocket> {
    const key = addressesOf(socket);
    let handshake!: Handshake;
    const done = new Promise<TLSSocket>((resolve, reject) => {
      handshake = { resolve, reject };
    });
    const onClose = (): void => handshake.reject(new Error("it hung up"));
    socket.once("close", onClose);
    // Or one that rejects the certificate and hangs up would hold the socket until the handshake's timeout.
    socket.allowHalfOpen = false;
    if (socket.readableEnded || socket.remotePort === undefined) socket.destroy();
    else {
      this.#underWay.set(key, handshake);
      this.#begin(socket);
    }
    try {
      return Object.assign(await done, { allowHalfOpen: true });
    } finally {
      socket.off("close", onClose);
      if (this.#underWay.get(key) === handshake) this.#underWay.delete(key);
    }
  }
}

/**
 * A resumed session keeps the verdict on its client's certificate, and a new worker is given the port's first ticket keys.
 * So a session resumes only under the authorities that it began with.
 */
function boundToAuthorities(options: tls.TlsOptions): tls.TlsOptions {
  return { ...options, sessionIdContext: hash("sha256", String(options.ca)).slice(0, SESSION_CONTEXT_LENGTH) };
}
