import type { Socket } from "node:net";
import { type Address, parseAddresses } from "./address.ts";
import { kindOf, wrappedIn } from "./classify.ts";
import { connectToFirst } from "./connect.ts";
import { descriptorShortage, outOfDescriptors } from "./descriptors.ts";
import { GuardError } from "./error.ts";
import { createOwnListeners, type Endpoint } from "./own-listeners.ts";
import { createParentProxy, endingAt, type ParentProxyOptions } from "./parent-proxy.ts";
import { contains, parseRange, type Range } from "./ranges.ts";
import { createResolver, type DnsOptions } from "./resolver.ts";
import { createHandshake, type TlsOptions } from "./tls.ts";

export type { DnsOptions };

export interface Target {
  /** A name, or an IP address in any spelling. */
  readonly host: string;
  readonly port: number;
  /** The inside ranges that this caller may reach. */
  readonly granted: readonly Range[];
  /** Refuses public addresses too, for traffic that must not leave the granted ranges. */
  readonly grantedOnly?: boolean;
}

type Verdict =
  | { allow: true; addresses: readonly string[]; reason: "public" | "granted" }
  | { allow: false; addresses: readonly string[]; address: string; reason: string; detail: string };

interface DialOptions {
  /** For the lookup, the connection and the handshake together. */
  readonly timeoutMs: number;
  readonly tls?: TlsOptions;
  readonly allowHalfOpen?: boolean;
  /** Ends the dial with the signal's reason. It has no hold on the socket afterwards. */
  readonly signal?: AbortSignal;
}

export interface Guard {
  /** Resolves and decides, with no connection made. Throws a `dns_failed` or `overloaded` GuardError. */
  check(target: Target): Promise<Verdict>;
  /** Connects to an address that passed the check. The caller owns the socket, and must listen for its errors. */
  dial(target: Target, options: DialOptions): Promise<Socket>;
  /** Replaces this owner's endpoints, which are refused whatever is granted. */
  forbid(owner: string, endpoints: readonly Endpoint[]): void;
  /** Ends the lookups and dials under way. Sockets already handed out stay open. */
  close(): void;
}

export interface GuardOptions {
  readonly dns?: DnsOptions | undefined;
  readonly parentProxy?: ParentProxyOptions | undefined;
  /** Refused whatever is granted, be they public or not. */
  readonly denyRanges?: readonly string[] | undefined;
}

const LOOPBACKS = parseAddresses(["127.0.0.1", "::1"]);

export function createGuard(options: GuardOptions = {}): Guard {
  const denyRanges = (options.denyRanges ?? []).map(parseRange);
  const resolver = createResolver(options.dns);
  const ownListeners = createOwnListeners(resolver);
  const handshake = createHandshake();
  const parent = options.parentProxy && createParentProxy(options.parentProxy, resolver, handshake);
  // Whoever could talk to it could have it reach what the guard would not.
  if (parent) ownListeners.replace("parent-proxy", [parent]);
  const dialsUnderWay = new Set<() => void>();
  let closed = false;

  function findOwnListener(target: Target, found: readonly Address[]): Promise<Address | undefined> {
    // Listing this machine's addresses takes a descriptor, and its error does not name the lack of one.
    return ownListeners
      .find(target, found)
      .catch((error) => Promise.reject(outOfDescriptors(descriptorShortage() ?? error, target.host) ?? error));
  }

  async function check(target: Target): Promise<Verdict> {
    const found = await resolver.resolve(target.host);
    const addresses = found.map(({ text }) => text);
    for (const address of denyRanges.length > 0 ? found : []) {
      const range = rangeReachedBy(address, denyRanges);
      if (!range) continue;
      const detail = `denied: url ${target.host} resolves to ${address.text}, which is within ${range.text} of denyRanges`;
      return { allow: false, addresses, address: address.text, reason: "deny-range", detail };
    }
    // One inside answer refuses the name whole, so the order of the answers cannot change the verdict.
    const inside = found.find((address) => !isAllowed(address, target.granted));
    const outside = target.grantedOnly && !inside && found.find((address) => kindOf(address) === "public");
    if (outside) {
      const detail = `denied: ${target.host} resolves to ${outside.text}, which is public, and this may go only to its private ranges`;
      return { allow: false, addresses, address: outside.text, reason: "public", detail };
    }
    const refused = inside ?? (await findOwnListener(target, found));
    if (!refused) {
      const allPublic = found.every((address) => kindOf(address) === "public");
      return { allow: true, addresses, reason: allPublic ? "public" : "granted" };
    }
    return {
      allow: false,
      addresses,
      address: refused.text,
      reason: inside ? kindOf(inside) : "own-listener",
      detail: `denied: url ${target.host} resolves to ${refused.text}, which is not reached from here (private, loopback, link-local or reserved)`,
    };
  }

  async function dial(target: Target, { timeoutMs, tls, allowHalfOpen = false, signal }: DialOptions): Promise<Socket> {
    const { host, port } = target;
    signal?.throwIfAborted();
    if (closed) throw shuttingDown(host);
    if (!Number.isInteger(port) || port < 1 || port > 65_535) {
      throw new GuardError("connect_failed", `${host} has no port ${port}; give one from 1 to 65535`, { host });
    }

    let addresses: readonly string[] = [];
    let address: string | undefined;
    let step = `looking up ${host}`;
    const stop = new AbortController();
    const onAbort = (): void => stop.abort(signal?.reason);
    const onClose = (): void => stop.abort(shuttingDown(host));
    const timer = setTimeout(() => {
      const limit = timeoutMs % 1000 === 0 ? `${timeoutMs / 1000} s` : `${timeoutMs} ms`;
      const message = `${step} took more than ${limit}; check that it can be reached, or allow more time to connect`;
      stop.abort(new GuardError("timeout", message, { host, addresses, address }));
    }, timeoutMs);
    signal?.addEventListener("abort", onAbort);
    dialsUnderWay.add(onClose);

    try {
      // The lookup may be shared with other dials, so it is left to finish.
      const verdict = await unlessAborted(check(target), stop.signal);
      if (!verdict.allow) throw new GuardError("denied", verdict.detail, { host, ...verdict });
      addresses = verdict.addresses;
      const proxy = parent?.carries(addresses) ? parent : undefined;
      step = `connecting to ${host} on port ${port}${proxy ? " through the parent proxy" : ""}`;
      const route = { host, port, addresses, allowHalfOpen };
      const socket = await (proxy
        ? unlessAborted(proxy.tunnel(route, stop.signal), stop.signal)
        : connectToFirst(route, stop.signal));
      if (!tls) return socket;
      address = socket.remoteAddress;
      step = `the TLS handshake with ${host} on port ${port}`;
      const secured = await handshake(socket, route, tls, stop.signal);
      return proxy ? endingAt(secured, address) : secured;
    } catch (error) {
      throw outOfDescriptors(error, host) ?? error;
    } finally {
      clearTimeout(timer);
      signal?.removeEventListener("abort", onAbort);
      dialsUnderWay.delete(onClose);
    }
  }

  function close(): void {
    closed = true;
    for (const end of dialsUnderWay) end();
    resolver.close();
  }

  return { check, dial, forbid: ownListeners.replace, close };
}

function isAllowed(address: Address, granted: readonly Range[]): boolean {
  const kind = kindOf(address);
  // No grant opens a metadata service, which hands out the machine's own keys.
  return kind === "public" || (kind !== "metadata" && granted.some((range) => contains(range, address)));
}

/** By whatever way: a translator delivers to the IPv4 address inside an IPv6 one, and 0.0.0.0 leads to loopback. */
function rangeReachedBy(address: Address, ranges: readonly Range[]): Range | undefined {
  const reached = [address, ...(kindOf(address) === "unspecified" ? LOOPBACKS : wrappedIn(address))];
  return ranges.find((range) => reached.some((each) => contains(range, each)));
}

function unlessAborted<T>(work: Promise<T>, signal: AbortSignal): Promise<T> {
  return new Promise((resolve, reject) => {
    signal.addEventListener("abort", () => reject(signal.reason));
    work.then(resolve, reject);
  });
}

function shuttingDown(host: string): GuardError {
  return new GuardError("connect_failed", `did not connect to ${host} because of a shutdown; try again`, { host });
}
