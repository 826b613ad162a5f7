/** A client of intercepted tunnels that sends exactly what a test asks for. */
import { once } from "node:events";
import http from "node:http";
import { isIP, type Socket } from "node:net";
import tls, { type ConnectionOptions } from "node:tls";
import { onTestFinished } from "vitest";
import { withoutBrackets } from "../proto/http.ts";
import { basic } from "./gateway.ts";
import { type Answer, type Asking, ask, open } from "./http.ts";

export interface TunnelOptions {
  readonly token: string;
  readonly user?: string;
  /** For the handshake in the tunnel. With none, the tunnel stays plain. */
  readonly tls?: ConnectionOptions;
  /** The socket to the gateway, if it is not a plain one. */
  readonly over?: Socket;
}

export interface Tunnel {
  /** The CONNECT's reply. */
  readonly reply: http.IncomingMessage;
  readonly socket: Socket;
  readonly closed: Promise<unknown>;
  /** All go over the one socket. */
  ask(path: string, asking?: Asking): Promise<Answer>;
  open(path: string, asking?: Asking): Promise<http.IncomingMessage>;
}

/** Rejects with the gateway's status if the CONNECT is refused, and with the client's error if the handshake fails. */
export async function tunnelTo(gateway: string, authority: string, options: TunnelOptions): Promise<Tunnel> {
  const { token, user = "pcx", over } = options;
  const headers = { "proxy-authorization": basic(user, token) };
  const way = over ? { createConnection: () => over } : { agent: false };
  const request = http.request(gateway.replace("https", "http"), {
    method: "CONNECT",
    path: authority,
    headers,
    ...way,
  });
  const [reply, raw] = (await once(request.end(), "connect")) as [http.IncomingMessage, Socket];
  onTestFinished(() => void raw.destroy());
  raw.on("error", () => {});
  if (reply.statusCode !== 200) throw Object.assign(new Error(`the CONNECT got ${reply.statusCode}`), { reply });

  const host = withoutBrackets(authority.replace(/:\d+$/, ""));
  const named = { host, servername: isIP(host) ? undefined : host };
  const socket = options.tls ? tls.connect({ socket: raw, ...named, ...options.tls }).on("error", () => {}) : raw;
  const closed = new Promise((resolve) => socket.once("close", resolve));
  if (options.tls)
    await once(socket, "secureConnect").catch((error) => Promise.reject(Object.assign(error, { reply })));

  const agent = Object.assign(new http.Agent({ keepAlive: true, maxSockets: 1 }), { createConnection: () => socket });
  return {
    reply,
    socket,
    closed,
    ask: (path, asking) => ask(`http://${authority}`, path, { ...asking, agent }),
    open: (path, asking) => open(`http://${authority}`, path, { ...asking, agent }),
  };
}
