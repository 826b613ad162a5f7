import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { register } from "prom-client";
import { SocketLimit } from "../platform/socket-limit.ts";
import type { Endpoint } from "../proto/http.ts";
import type { Lifecycle } from "./lifecycle.ts";
import { explainListenError, urlOf } from "./listening.ts";

export const MAX_SOCKETS = 64;
const OVERLOADED = "overloaded: too many scrapes are open; try again\n";

/** Serves `/metrics` alone, with no token. Resolves with its URL. */
export async function serveMetrics(
  lifecycle: Lifecycle,
  endpoint: Endpoint,
  read: () => Promise<string>,
): Promise<string> {
  const server = createServer((request, response) => {
    if (request.url !== "/metrics") response.writeHead(404).end();
    else if (!sockets.admit(request, response)) response.writeHead(503, { "Retry-After": "1" }).end(OVERLOADED);
    else {
      read().then(
        (text) => response.writeHead(200, { "Content-Type": register.contentType }).end(text),
        () => response.writeHead(503).end(),
      );
    }
  });
  const sockets: SocketLimit = new SocketLimit(server, MAX_SOCKETS);
  await once(server.listen(endpoint), "listening").catch(explainListenError("metrics", endpoint));
  lifecycle.onStop(() => server.close().closeAllConnections());
  const { address: host, port } = server.address() as AddressInfo;
  return urlOf({ host, port }, undefined);
}
