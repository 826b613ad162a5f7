import { once } from "node:events";
import http, { type IncomingMessage, type ServerResponse } from "node:http";
import https from "node:https";
import net, { type AddressInfo, type Socket } from "node:net";
import { buffer } from "node:stream/consumers";
import type { Certificate } from "./certificates.ts";
import { atEnd } from "./lifetime.ts";

/** What a connection to a server on loopback needs. */
export const LOOPBACK = ["127.0.0.1/32"];

interface Seen {
  readonly method: string;
  readonly url: string;
  readonly headers: IncomingMessage["headers"];
  readonly rawHeaders: string[];
}

export interface Listening {
  readonly port: number;
  readonly url: string;
  /** Every socket that it has accepted. */
  readonly sockets: Socket[];
  /** The keys of a connection that may reach it. */
  readonly connection: { url: string; private: string[] };
}

export interface Upstream extends Listening {
  readonly server: http.Server;
  readonly seen: Seen[];
}

export type Handler = (request: IncomingMessage, response: ServerResponse) => unknown;

/** Answers with the request's body, or with `ok`. */
async function echo(request: IncomingMessage, response: ServerResponse): Promise<void> {
  const body = await buffer(request).catch(() => Buffer.alloc(0));
  response.end(body.length > 0 ? body : "ok");
}

export async function listenOnLoopback(
  server: net.Server,
  scheme: string,
  at: { host?: string; port?: number } = {},
): Promise<Listening> {
  const { host = "127.0.0.1", port: asked = 0 } = at;
  const sockets: Socket[] = [];
  server.on("connection", (socket) => sockets.push(socket.on("error", () => {})));
  await once(server.listen(asked, host), "listening");
  atEnd(() => {
    server.close();
    for (const socket of sockets) socket.destroy();
  });
  const { port } = server.address() as AddressInfo;
  const url = `${scheme}://${host}:${port}`;
  return { port, url, sockets, connection: { url, private: LOOPBACK } };
}

/** An HTTP server on loopback for the length of the current test. */
export async function startUpstream(
  handler: Handler = echo,
  options: { tls?: Certificate; host?: string; port?: number } = {},
): Promise<Upstream> {
  const { tls } = options;
  const seen: Seen[] = [];
  const server = tls ? https.createServer({ cert: tls.cert, key: tls.key }) : http.createServer();
  server.on("request", (request: IncomingMessage, response: ServerResponse) => {
    const { method = "", url = "", headers, rawHeaders } = request;
    seen.push({ method, url, headers, rawHeaders });
    handler(request, response);
  });
  return { ...(await listenOnLoopback(server, tls ? "https" : "http", options)), server, seen };
}

/** A server that speaks whatever bytes the test wants. */
export function startRawUpstream(onSocket: (socket: Socket) => unknown): Promise<Listening> {
  return listenOnLoopback(net.createServer({ allowHalfOpen: true }, onSocket), "http");
}
