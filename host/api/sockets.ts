import type { FastifyInstance, FastifyReply, FastifyRequest } from "fastify";
import { descriptorLimit } from "../../platform/descriptors.ts";
import { SocketLimit } from "../../platform/socket-limit.ts";
import { PcxError } from "../../proto/failure.ts";

const MAX_SOCKETS = 100_000;
/** The other half is for the store, the log, the mesh and the modules. */
const SHARE_OF_DESCRIPTORS = 0.5;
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
