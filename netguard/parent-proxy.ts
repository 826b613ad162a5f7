import { once } from "node:events";
import { type IncomingMessage, request } from "node:http";
import { isIPv6, type Socket } from "node:net";
import { createSecureContext } from "node:tls";
import { parseAddresses } from "./address.ts";
import { kindOf } from "./classify.ts";
import { connectToFirst, type Route } from "./connect.ts";
import { GuardError, systemCode } from "./error.ts";
import type { Endpoint } from "./own-listeners.ts";
import { contains, parseRange } from "./ranges.ts";
import type { HostResolver } from "./resolver.ts";
import type { Handshake } from "./tls.ts";

const MAX_ADDRESSES_TRIED = 4;

export interface ParentProxyOptions {
  /** http or https. */
  readonly url: string;
  readonly user?: string | undefined;
  readonly password?: string | undefined;
  /** PEM, for an https proxy. */
  readonly ca?: string | undefined;
  /** Ranges that are dialled without it. */
  readonly direct?: readonly string[] | undefined;
}

export interface ParentProxy extends Endpoint {
  carries(addresses: readonly string[]): boolean;
  /** It is told an address and never the name, which it would look up again, unchecked. */
  tunnel(route: Route, signal: AbortSignal): Promise<Socket>;
}

/** Makes a tunnel's socket name its far end, and not the proxy. */
export function endingAt<S extends Socket>(socket: S, address: string | undefined): S {
  return Object.defineProperty(socket, "remoteAddress", { value: address });
}

export function createParentProxy(
  options: ParentProxyOptions,
  resolver: HostResolver,
  handshake: Handshake,
): ParentProxy {
  const { user, password = "", ca } = options;
  const url = new URL(options.url);
  const tls = url.protocol === "https:" && { secureContext: createSecureContext({ ca }) };
  const proxy = { host: url.hostname, port: Number(url.port || (tls ? 443 : 80)) };
  const direct = (options.direct ?? []).map(parseRange);
  const credential = user && {
    "proxy-authorization": `Basic ${Buffer.from(`${user}:${password}`).toString("base64")}`,
  };

  async function dialProxy(allowHalfOpen: boolean, signal: AbortSignal): Promise<Socket> {
    const found = await resolver.resolve(proxy.host);
    // The operator named it, so it may be inside. A metadata service is still never dialled.
    if (found.some((address) => kindOf(address) === "metadata"))
      throw new Error(`${proxy.host} resolves to a metadata address; correct parentProxy.url`);
    const route = { ...proxy, addresses: found.map(({ text }) => text), allowHalfOpen };
    const socket = await connectToFirst(route, signal);
    return tls ? handshake(socket, route, tls, signal) : socket;
  }

  /** The tunnel, or the status that it was refused with. */
  async function askFor(address: string, route: Route, signal: AbortSignal): Promise<Socket | number> {
    const socket = await dialProxy(route.allowHalfOpen, signal);
    const path = `${isIPv6(address) ? `[${address}]` : address}:${route.port}`;
    const headers = { host: path, connection: "keep-alive", ...credential };
    const asking = request({ method: "CONNECT", path, headers, createConnection: () => socket });
    try {
      const answer = await once(asking.on("error", () => {}).end(), "connect", { signal });
      const [{ statusCode = 0 }, , early] = answer as [IncomingMessage, Socket, Buffer];
      if (statusCode >= 300) {
        socket.destroy();
        return statusCode;
      }
      // A mail server speaks first.
      if (early.length > 0) socket.unshift(early);
      return endingAt(socket, address);
    } catch (error) {
      socket.destroy();
      throw error;
    }
  }

  return {
    ...proxy,
    carries: (addresses) =>
      !parseAddresses(addresses).every((address) => direct.some((range) => contains(range, address))),
    async tunnel(route, signal) {
      const { host, port, addresses } = route;
      const failure = (why: string, cause?: unknown): GuardError => {
        const message = `the parent proxy gave no tunnel to ${host} on port ${port}: ${why}`;
        return new GuardError("connect_failed", message, { host, addresses, reason: "parent-proxy", cause });
      };
      let status = 0;
      for (const address of addresses.slice(0, MAX_ADDRESSES_TRIED)) {
        const answer = await askFor(address, route, signal).catch((cause: unknown) => {
          signal.throwIfAborted();
          throw failure(cause instanceof GuardError ? cause.message : systemCode(cause), cause);
        });
        if (typeof answer !== "number") return answer;
        status = answer;
        if (status < 500) break;
      }
      const advice =
        status === 407 ? "parentProxy's user and password" : "that it allows CONNECT to that address and port";
      throw failure(`it answered ${status}; check ${advice}`);
    },
  };
}
