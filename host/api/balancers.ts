import type { Socket } from "node:net";
import type { FastifyInstance } from "fastify";
import type { TrustedProxies } from "../../access/trusted-proxies.ts";
import type { ProxyHeader } from "../../platform/proxy-protocol.ts";
import { addressesOf, holdNewSockets } from "../../platform/sockets.ts";
import { PcxError } from "../../proto/failure.ts";

const PROBES = ["/healthz", "/readyz"];

/** Makes a request's `ip` and `protocol` those of the client behind a trusted proxy. Call it on a new server. */
export function seePastBalancers(api: FastifyInstance, proxies: TrustedProxies): void {
  const announced = new Map<string, ProxyHeader>();
  const serve = holdNewSockets(api.server);
  api.server.on("connection", async (socket: Socket) => {
    if (!proxies.mayAnnounce(socket)) return serve(socket);
    const key = addressesOf(socket);
    const header = await proxies.readHeader(socket);
    if (!header) return;
    announced.set(key, header);
    socket.once("close", () => announced.get(key) === header && announced.delete(key));
    serve(socket);
    // TLS reads the socket's handle itself.
    if (!("setSecureContext" in api.server)) socket.resume();
  });

  // fastify's own `trustProxy` knows nothing of the PROXY protocol, and would also believe X-Forwarded-Host.
  api.addHook("onRequest", (request, _, done) => {
    const { socket, headers, url } = request;
    const { client, isProxy, refusal } = proxies.remoteOf(socket, announced.get(addressesOf(socket)));
    const { address, scheme } = isProxy
      ? proxies.behind(client, headers["x-forwarded-for"]?.toString(), headers["x-forwarded-proto"]?.toString())
      : client;
    Object.defineProperties(request, { ip: { value: address }, protocol: { value: scheme } });
    done(refusal && !PROBES.includes(url) ? new PcxError(refusal.code, refusal.detail) : undefined);
  });
}
