import { isIP, type Socket } from "node:net";
import type { Logger } from "pino";
import { type Address, parseAddress } from "../netguard/address.ts";
import { contains, parseRange, type Range } from "../netguard/ranges.ts";
import { type ProxyHeader, readProxyHeader } from "../platform/proxy-protocol.ts";
import type { Settings } from "../proto/config/settings.ts";
import { type Failure, messageOf } from "../proto/failure.ts";
import { MINUTE } from "../proto/units.ts";

export const MAX_HOPS = 16;

/** Where a request came from, and how. */
export interface Client {
  readonly address: string | undefined;
  readonly scheme: "http" | "https";
}

/** What is known of a socket before its first request. */
export interface Remote {
  /** The other end of the socket, or the client that its PROXY header names. */
  readonly client: Client;
  /** Its requests' `X-Forwarded-For` and `X-Forwarded-Proto` are believed. */
  readonly isProxy: boolean;
  /** Why it may send nothing but probes. */
  readonly refusal?: Failure | undefined;
}

/** Served without one, a balancer's clients could forge their addresses, and nobody would notice. */
const NO_HEADER: Failure = {
  code: "invalid",
  detail:
    "this socket comes from one of trustedProxies, and has no PROXY header; have the load balancer send one, or take this address out of trustedProxies",
};

export function schemeOn(socket: Socket): Client["scheme"] {
  return "encrypted" in socket ? "https" : "http";
}

/** The load balancers whose word is taken on who a client is. */
export class TrustedProxies {
  readonly #ranges: readonly Range[];
  readonly #proxyProtocol: Settings["proxyProtocol"];
  readonly #log: Logger;
  #warnedAt = -Infinity;

  constructor({ trustedProxies = [], proxyProtocol }: Pick<Settings, "trustedProxies" | "proxyProtocol">, log: Logger) {
    this.#ranges = trustedProxies.map(parseRange);
    this.#proxyProtocol = proxyProtocol;
    this.#log = log;
  }

  /** Whether a PROXY header is looked for on this socket. */
  mayAnnounce(socket: Socket): boolean {
    return Boolean(this.#proxyProtocol) && this.#includes(socket.remoteAddress);
  }

  /** `header` is what `readHeader` found, if it was called. */
  remoteOf(socket: Socket, header?: ProxyHeader): Remote {
    const address = header?.client ?? socket.remoteAddress;
    const client: Client = { address, scheme: header?.usedTls ? "https" : schemeOn(socket) };
    // A balancer that sends a PROXY header may pass its client's own HTTP headers on, also when it names no client.
    if (header?.length) return { client, isProxy: this.#includes(header.client) };
    if (header && this.#proxyProtocol === true) return { client, isProxy: false, refusal: NO_HEADER };
    return { client, isProxy: this.#includes(address) };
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

  #includes(address: string | undefined): boolean {
    return this.#ranges.length > 0 && this.#holds(addressIn(address ?? ""));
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
