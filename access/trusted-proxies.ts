import { isIP, type Socket } from "node:net";
import type { Logger } from "pino";
import { type Address, parseAddress } from "../netguard/address.ts";
import { contains, parseRange, type Range } from "../netguard/ranges.ts";
import { type ProxyHeader, readProxyHeader } from "../platform/proxy-protocol.ts";
import type { Settings } from "../proto/config/settings.ts";
import { messageOf } from "../proto/failure.ts";
import { MINUTE } from "../proto/units.ts";

export const MAX_HOPS = 16;

/** Where a request came from, and how. */
export interface Client {
  readonly address: string | undefined;
  readonly scheme: "http" | "https";
}

/** The other end of a socket, or the client that its PROXY header names. */
export function clientOn(socket: Socket, header?: ProxyHeader): Client {
  return {
    address: header?.client ?? socket.remoteAddress,
    scheme: "encrypted" in socket || header?.usedTls ? "https" : "http",
  };
}

/** The load balancers whose word is taken on who a client is. */
export class TrustedProxies {
  readonly #ranges: readonly Range[];
  readonly #takesHeaders: boolean;
  readonly #log: Logger;
  #warnedAt = -Infinity;

  constructor({ trustedProxies = [], proxyProtocol }: Pick<Settings, "trustedProxies" | "proxyProtocol">, log: Logger) {
    this.#ranges = trustedProxies.map(parseRange);
    this.#takesHeaders = proxyProtocol === true;
    this.#log = log;
  }

  includes(address: string | undefined): boolean {
    return this.#ranges.length > 0 && this.#holds(addressIn(address ?? ""));
  }

  /** Whether a PROXY header is looked for on this socket. */
  mayAnnounce(socket: Socket): boolean {
    return this.#takesHeaders && this.includes(socket.remoteAddress);
  }

  /** Leaves the socket paused. Undefined if it has closed, as it does after a malformed header. */
  readHeader(socket: Socket): Promise<ProxyHeader | undefined> {
    const { remoteAddress } = socket;
    return readProxyHeader(socket).catch((error: unknown) => {
      if (performance.now() - this.#warnedAt < MINUTE) return undefined;
      this.#warnedAt = performance.now();
      this.#log.warn(`a socket from ${remoteAddress} was closed for its PROXY header: ${messageOf(error)}`);
      return undefined;
    });
  }

  /**
   * Whom a trusted proxy speaks for. Each proxy appends its own peer, so the list is read from its end, as far as the
   * first address that is not a trusted proxy's. Whatever stands before that one may be the client's invention.
   */
  behind(proxy: Client, forwardedFor = "", forwardedProto = ""): Client {
    let { address } = proxy;
    let hops = 0;
    for (const entry of forwardedFor.split(",").slice(-MAX_HOPS).reverse()) {
      const hop = addressIn(entry.trim());
      if (!hop) break;
      address = hop.text;
      hops++;
      if (!this.#holds(hop)) break;
    }
    // Some proxies append to this header too, and others replace it.
    const schemes = forwardedProto.toLowerCase().split(",");
    const scheme = (schemes.at(-Math.max(hops, 1)) ?? schemes[0])?.trim();
    return { address, scheme: scheme === "http" || scheme === "https" ? scheme : proxy.scheme };
  }

  #holds(address: Address | undefined): boolean {
    return address !== undefined && this.#ranges.some((range) => contains(range, address));
  }
}

/** Some balancers add the client's port. */
function addressIn(text: string): Address | undefined {
  const host = /^(?:\[(.+)\]|([\d.]+))(?::\d+)?$/.exec(text)?.slice(1).join("") ?? text;
  return isIP(host) ? parseAddress(host) : undefined;
}
