/** Where a machine finds a gateway: a node for its modules' relays, `pcx exec` for its own, and `pcx env`. */
import { networkInterfaces } from "node:os";
import { isDeepStrictEqual } from "node:util";
import { classify } from "../netguard/classify.ts";
import type { ProcessReport } from "../proto/fleet/report.ts";
import { formatEndpoint, portOf, withoutBrackets } from "../proto/http.ts";
import type { GatewayAddress } from "../proto/module/relay.ts";

export const MAX_OFFERED_ADDRESSES = 16;
/** As many as a report may hold. */
const MAX_OWN_ADDRESSES = 100;
const LOOPBACK_BY_WILDCARD: Readonly<Record<string, string>> = { "0.0.0.0": "127.0.0.1", "::": "::1" };

interface Vantage {
  /** Of the machine that asks. */
  readonly addresses: readonly string[];
  /**
   * For a machine that may be on another network, where one of the fleet's inside addresses may be a stranger's. Those
   * are then offered only with a certificate to expect. `hostname` is the name by which it reached a host.
   */
  readonly outside?: { readonly hostname: string; readonly publicUrl: string | undefined };
}

/** Two processes that give the same list are on one machine. */
export function machineAddresses(): string[] {
  const assigned = Object.values(networkInterfaces()).flatMap((entries = []) => entries);
  return assigned.flatMap(({ address, internal }) => (internal ? [] : address)).slice(0, MAX_OWN_ADDRESSES);
}

/** In the order to try them: those on the machine itself come first. Equals come in any order, to spread the load. */
export function gatewaysFor(
  fleet: readonly Pick<ProcessReport, "proxy" | "ready" | "addresses">[],
  { addresses: own, outside }: Vantage,
): GatewayAddress[] {
  // Any other would lead to another program on the machine that asks.
  const isElsewhere = (address: string): boolean =>
    !own.includes(address) && !["loopback", "link-local"].includes(classify(address).kind);
  const [local, remote]: [GatewayAddress[], GatewayAddress[]] = [[], []];
  for (const { proxy, ready, addresses } of shuffled(fleet)) {
    if (!proxy || !ready) continue;
    const bound = withoutBrackets(new URL(proxy.url).hostname);
    const loopback = LOOPBACK_BY_WILDCARD[bound];
    if (isDeepStrictEqual(addresses, own)) local.push(at(proxy, loopback ?? bound));
    else {
      const direct = outside && !proxy.fingerprint ? [] : (loopback ? addresses : [bound]).filter(isElsewhere);
      const hosts = outside ? [withoutBrackets(outside.hostname), ...direct] : direct;
      remote.push(...hosts.map((host) => at(proxy, host)));
    }
  }
  // A proxy is named by its origin alone.
  const balancer = URL.parse(outside?.publicUrl ?? "");
  const offered = [...local, ...(balancer?.pathname === "/" ? [{ url: balancer.origin }] : []), ...remote];
  return [...new Map(offered.map((each) => [JSON.stringify(each), each])).values()].slice(0, MAX_OFFERED_ADDRESSES);
}

function at(proxy: GatewayAddress, host: string): GatewayAddress {
  const url = new URL(proxy.url);
  return { ...proxy, url: `${url.protocol}//${formatEndpoint({ host, port: portOf(url) })}` };
}

function shuffled<T>(items: readonly T[]): T[] {
  const ranked = items.map((item) => ({ item, rank: Math.random() }));
  return ranked.sort((one, other) => one.rank - other.rank).map(({ item }) => item);
}
