import type { FastifyInstance, FastifyReply, FastifyRequest } from "fastify";
import { descriptorLimit } from "../../platform/descriptors.ts";
import { SocketLimit } from "../../platform/socket-limit.ts";
import { PcxError } from "../../proto/failure.ts";

export const MAX_SOCKETS = 100_000;
/** The other half is for the store, the log, the mesh and the modules. */
export const SHARE_OF_DESCRIPTORS = 0.5;
const ALWAYS_ANSWERED = ["/healthz", "/readyz"];

/**
 * Bounds the admin listener's sockets. A request holds its socket once it has arrived whole, or sooner by a call to
 * the function returned, which is for requests with a good token. Past the limit it is refused as `overloaded`.
 */
export function limitSockets(api: FastifyInstance): (request: FastifyRequest, reply: FastifyReply) => void {
  const descriptors = descriptorLimit();
  const sockets = new SocketLimit(api.server, Math.min(MAX_SOCKETS, Math.floor(descriptors * SHARE_OF_DESCRIPTORS)));
  function admit(request: FastifyRequest, reply: FastifyReply): void {
    if (sockets.admit(request.raw, reply.raw)) return;
    const cause = `this host has ${sockets.maxBusy} requests open, the most with ${descriptors} files and sockets allowed`;
    throw new PcxError("overloaded", `${cause}; try again, add hosts, or raise its ulimit -n`);
  }
  api.addHook("preHandler", (request, reply, done) => {
    if (!ALWAYS_ANSWERED.includes(request.routeOptions.url ?? "")) admit(request, reply);
    done();
  });
  return admit;
}

/** Calls back if the client leaves before its answer, or has left already. */
export function onLeave({ raw: response }: FastifyReply, listener: () => void): void {
  if (response.destroyed || response.req.socket.readableEnded) listener();
  else response.once("close", () => response.writableFinished || listener());
}

/** Time for a request that is on its way to arrive. */
const IDLE_GRACE_MS = 100;

/** A closing server would wait for sockets that were never used, and for those whose request has ended since. */
export function waitOnlyForRequests(api: FastifyInstance): void {
  const { server } = api;
  let open = 0;
  const onEnd = (): void => void open--;
  server.on("request", (_, response) => {
    open++;
    response.on("close", onEnd);
  });
  api.addHook("preClose", async () => {
    const closer = setInterval(() => open === 0 && server.closeAllConnections(), IDLE_GRACE_MS).unref();
    server.once("close", () => clearInterval(closer));
  });
}
