import type { Socket } from "node:net";
import type { TLSSocket, TlsOptions } from "node:tls";
import type { TlsIdentity } from "../../proto/config/settings.ts";
import { withoutBrackets } from "../../proto/http.ts";
import { denied, FaultError, invalid } from "../http/fault.ts";
import type { Interception } from "../http/reply.ts";
import { Handshaker } from "./handshaker.ts";

/** Answers the TLS handshakes in intercepted tunnels. */
export class Decrypter {
  readonly #options: TlsOptions;
  /** One for each certificate, with its own session tickets. */
  readonly #handshakers = new WeakMap<TlsIdentity, Handshaker>();

  constructor(options: TlsOptions) {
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
    const handshaker = this.#handshakers.get(identity) ?? new Handshaker({ ...this.#options, ...identity });
    this.#handshakers.set(identity, handshaker);
    const secure = await handshaker.handshake(socket).catch((error: Error) => {
      throw handshakeFailure(error, origin);
    });
    if (!secure.servername || bareName(secure.servername) === bareName(origin.hostname)) return secure;
    secure.destroy();
    const why = `the client's TLS handshake names another host than its CONNECT, ${origin.hostname}; open a tunnel for each`;
    throw new FaultError(denied("intercept", why));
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
