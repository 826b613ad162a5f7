import { once } from "node:events";
import type { Agent, IncomingHttpHeaders, IncomingMessage } from "node:http";
import type { RequestOptions } from "node:https";
import { Readable } from "node:stream";
import { text } from "node:stream/consumers";
import type { Fetch } from "../client/transport.ts";
import { SECOND } from "../proto/units.ts";

const CONNECT_TIMEOUT_MS = 10 * SECOND;
const IDLE_TIMEOUT_MS = 5 * SECOND;

/** As the client needs it, and with the reply's headers. */
export type NodeFetch = (
  ...request: Parameters<Fetch>
) => Promise<Awaited<ReturnType<Fetch>> & { readonly headers: IncomingHttpHeaders }>;

/**
 * On node:http, since the global `fetch` takes longer to load than a command takes to run, and gives up on a reply
 * after five minutes. A call ends by its own deadline, which may be far off.
 */
export function fetchWith(tls: RequestOptions = {}): NodeFetch {
  let agent: Agent | undefined;
  return async (url, { body, ...init }) => {
    const { request, Agent } = await (/^https:/i.test(url) ? import("node:https") : import("node:http"));
    // After `pcx env`, Node's global agent would ask the gateway, which never reaches a host's port.
    agent ??= new Agent({ keepAlive: true, timeout: IDLE_TIMEOUT_MS });
    const sent = request(url, { ...init, ...tls, agent, timeout: CONNECT_TIMEOUT_MS });
    sent.on("timeout", () => sent.socket?.connecting && sent.destroy(new Error("connecting timed out")));
    if (body instanceof Blob) {
      sent.setHeader("content-length", body.size);
      Readable.from(body.stream())
        .on("error", (error) => sent.destroy(error))
        .pipe(sent);
    } else sent.end(body);
    // An error after the reply has begun is told by its body.
    const [reply] = (await once(
      sent.on("error", () => {}),
      "response",
    )) as [IncomingMessage];
    const status = reply.statusCode as number;
    if (status === 204) reply.resume();
    return {
      status,
      headers: reply.headers,
      ok: status < 300,
      text: () => text(reply),
      get body() {
        return Readable.toWeb(reply);
      },
    };
  };
}
