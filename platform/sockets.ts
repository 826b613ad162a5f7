import type { Server, Socket } from "node:net";
import { TLSSocket } from "node:tls";

/** Names one of a server's sockets while it is open. It is the same for a TLS socket as for the plain one below it. */
export function addressesOf({ remoteAddress, remotePort, localAddress }: Socket): string {
  return `${remoteAddress} ${remotePort} ${localAddress}`;
}

/**
 * Stops a new HTTP or TLS server from reading the sockets that it accepts. It still emits `connection`, and serves a
 * socket once that is given to the function returned.
 */
export function holdNewSockets(server: Server): (socket: Socket) => void {
  const listeners = server.listeners("connection");
  server.removeAllListeners("connection");
  return (socket) => {
    for (const listener of listeners) listener.call(server, socket);
  };
}

/** Ends a socket so that its peer sees an error, where an orderly close would pass for the end of the data. */
export function reset(socket: Socket): void {
  // A socket that is being shut down cannot be reset, and would stay open.
  if (socket instanceof TLSSocket || !socket.writable) socket.destroy();
  else socket.resetAndDestroy();
}
