import { once } from "node:events";
import type { IncomingMessage } from "node:http";
import { connect, type Socket } from "node:net";
import type { Certificate } from "./certificates.ts";
import { basic } from "./gateway.ts";
import { startUpstream, type Upstream } from "./upstream.ts";

export const PROXY_LOGIN = { user: "pcx", password: "proxy-password" };

/** A CONNECT proxy that reaches only 127.0.0.1. `tunnels` holds each target as it was named. */
export async function startParentProxy(tls?: Certificate): Promise<Upstream & { tunnels: string[] }> {
  const proxy = await startUpstream(undefined, { tls });
  const tunnels: string[] = [];
  proxy.server.on("connect", async ({ url = "", headers }: IncomingMessage, near: Socket) => {
    const [host, port] = url.split(":");
    if (headers["proxy-authorization"] !== basic(PROXY_LOGIN.user, PROXY_LOGIN.password))
      return near.end("HTTP/1.1 407 No\r\n\r\n");
    tunnels.push(url);
    if (host !== "127.0.0.1") return near.end("HTTP/1.1 502 No\r\n\r\n");
    const far = connect({ host, port: Number(port), allowHalfOpen: true }).on("error", () => near.destroy());
    await once(far, "connect");
    near.on("error", () => {}).on("close", () => far.destroy());
    near.write("HTTP/1.1 200 OK\r\n\r\n");
    return near.pipe(far).pipe(near);
  });
  return { ...proxy, tunnels };
}
