import type { FastifyInstance } from "fastify";
import type { EndedTokens } from "../../access/ended-tokens.ts";
import { tokenIn } from "../core/auth/identity.ts";

/** Leaves a record of a request that was refused for a revoked or expired token. */
export function recordEndedTokens(server: FastifyInstance, endedTokens: EndedTokens): void {
  server.addHook("onError", (request, _, error, done) => {
    if (error.code === "unauthenticated") {
      const { id: requestId, ip: client, method, routeOptions } = request;
      // The route's pattern, since the path itself may hold a token.
      endedTokens.note(tokenIn(request.headers.authorization), () => ({
        requestId,
        client,
        method,
        path: routeOptions.url,
        status: 401,
      }));
    }
    done();
  });
}
