import { once } from "node:events";
import type { Socket } from "node:net";
import { connect, createSecureContext, type SecureContext, type TLSSocket } from "node:tls";
import { LRUCache } from "lru-cache";
import { parseAddress, parseName } from "./address.ts";
import { GuardError, systemCode } from "./error.ts";

export const MAX_SESSION_BYTES = 8 * 1024 * 1024;
const MAX_SESSION_AGE_MS = 60 * 60 * 1000;

export interface TlsOptions {
  /** Trusted authorities and any client certificate. Reuse one object: sessions resume only within it. */
  readonly secureContext?: SecureContext;
  readonly ALPNProtocols?: string[];
}

interface Peer {
  readonly host: string;
  readonly port: number;
  readonly addresses: readonly string[];
}

/** Takes over a connected socket, and closes it if the peer does not prove to be `peer.host`. */
export type Handshake = (socket: Socket, peer: Peer, options: TlsOptions, signal: AbortSignal) => Promise<TLSSocket>;

export function createHandshake(): Handshake {
  const sessions = new LRUCache<string, Buffer>({
    maxSize: MAX_SESSION_BYTES,
    sizeCalculation: (session) => session.length,
    ttl: MAX_SESSION_AGE_MS,
  });
  const contextIds = new WeakMap<SecureContext, number>();
  let contextCount = 0;
  let defaultContext: SecureContext | undefined;

  return async (socket, { host, port, addresses }, options, signal) => {
    defaultContext ??= createSecureContext();
    const { secureContext = defaultContext, ALPNProtocols } = options;
    if (!contextIds.has(secureContext)) contextIds.set(secureContext, contextCount++);
    const literal = parseAddress(host)?.text;
    const name = literal ?? parseName(host);
    // A resumed session shows no certificate, so it stands only for the name and the trust it was verified under.
    const key = `${contextIds.get(secureContext)} ${name} ${port}`;
    const address = socket.remoteAddress;

    let secured: TLSSocket | undefined;
    try {
      secured = connect({
        socket,
        host: name,
        servername: literal ? undefined : name,
        secureContext,
        ALPNProtocols,
        session: sessions.get(key),
        // Stated, because the default gives way to NODE_TLS_REJECT_UNAUTHORIZED.
        rejectUnauthorized: true,
      });
      // Node holds this event back until the peer is verified.
      secured.on("session", (session) => sessions.set(key, session));
      await once(secured, "secureConnect", { signal });
      return secured;
    } catch (cause) {
      secured?.destroy();
      socket.destroy();
      sessions.delete(key);
      signal.throwIfAborted();
      const reason = systemCode(cause);
      const message = `TLS with ${host} on port ${port} failed (${reason}); ${adviceOn(reason)}`;
      throw new GuardError("tls_failed", message, { host, addresses, address, reason, cause });
    }
  };
}

function adviceOn(code: string): string {
  if (code === "ERR_TLS_CERT_ALTNAME_INVALID")
    return "its certificate is for another name, so use a name that it lists";
  if (/EXPIRED|NOT_YET_VALID/.test(code)) return "its certificate is out of date, or this machine's clock is wrong";
  if (/SELF_SIGNED|UNABLE_TO/.test(code)) return "if a private authority signed its certificate, give that as tls.ca";
  return "check that the port speaks TLS, and whether it wants a client certificate";
}
