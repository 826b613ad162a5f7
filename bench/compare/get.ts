import { get, type RequestOptions } from "node:http";

/** The status of a whole reply to one GET, or 0 if there was none. */
export function statusOf(url: string, options: RequestOptions): Promise<number> {
  return new Promise((resolve) => {
    get(url, options, (reply) =>
      reply.resume().on("close", () => resolve((reply.complete && reply.statusCode) || 0)),
    ).on("error", () => resolve(0));
  });
}
