import type { FastifyInstance, FastifyRequest } from "fastify";
import type { Broadcast } from "../../mesh/mesh.ts";
import { MAX_MESSAGE_BYTES } from "../../proto/module/json.ts";
import type { Modules } from "../modules/modules.ts";
import type { Principal } from "../principal.ts";
import type { McpEndpoint } from "./endpoint.ts";

export type Mount = (server: FastifyInstance, identify: (request: FastifyRequest) => Principal) => void;

/** The SDK is loaded when a caller first comes. */
export function mcpRoute(modules: Modules, broadcast: Broadcast): Mount {
  return (server, identify) => {
    let endpoint: Promise<McpEndpoint> | undefined;
    server.addHook("onClose", async () => (await endpoint)?.close());
    server.route({
      method: ["POST", "GET", "DELETE"],
      url: "/mcp",
      bodyLimit: MAX_MESSAGE_BYTES,
      onRequest: async (request) => void identify(request),
      async handler(request, reply) {
        endpoint ??= import("./endpoint.ts").then(({ McpEndpoint }) => new McpEndpoint(modules, broadcast));
        return (await endpoint).answer(identify(request), request, reply);
      },
    });
  };
}
