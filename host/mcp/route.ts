import type { FastifyInstance, FastifyReply, FastifyRequest } from "fastify";
import type { Identity } from "../../access/directory.ts";
import type { Broadcast } from "../../mesh/mesh.ts";
import { lazy } from "../../platform/descriptors.ts";
import { MAX_MESSAGE_BYTES } from "../../proto/module/json.ts";
import type { Modules } from "../core/modules.ts";
import type { McpEndpoint } from "./endpoint.ts";

const loadEndpoint = lazy(() => import("./endpoint.ts"));

/** Waits until the host has room for a request's body. */
export type Reserve = (request: FastifyRequest, reply: FastifyReply) => Promise<void>;

/** What the admin listener does for each request, in this order. */
interface Admission {
  verify(request: FastifyRequest): Promise<void>;
  identify(request: FastifyRequest): Identity;
  readonly reserve: Reserve;
}
export type MountRoute = (server: FastifyInstance, admission: Admission) => void;

/** The SDK is loaded when a caller first comes. */
export function mcpRoute(modules: Modules, broadcast: Broadcast): MountRoute {
  return (server, { verify, identify, reserve }) => {
    let endpoint: Promise<McpEndpoint> | undefined;
    server.addHook("onClose", async () => (await endpoint)?.close());
    server.route({
      method: ["POST", "GET", "DELETE"],
      url: "/mcp",
      bodyLimit: MAX_MESSAGE_BYTES,
      onRequest: [verify, async (request) => void identify(request), reserve],
      async handler(request, reply) {
        endpoint ??= loadEndpoint().then(({ McpEndpoint }) => new McpEndpoint(modules, broadcast));
        return (await endpoint).answer(identify(request), request, reply);
      },
    });
  };
}
