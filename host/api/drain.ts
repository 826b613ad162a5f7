import type { FastifyInstance } from "fastify";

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
