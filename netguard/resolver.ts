import { LRUCache } from "lru-cache";
import { type Address, parseAddress, parseAddresses, parseName } from "./address.ts";
import { descriptorShortage, outOfDescriptors } from "./descriptors.ts";
import { GuardError, systemCode } from "./error.ts";
import { dnsLookup, type Lookup, systemLookup } from "./lookup.ts";
import { followFile, parseHosts } from "./system-files.ts";

const MAX_NAME_LENGTH = 253;
export const MAX_CACHED_ADDRESSES = 50_000;
const MAX_TTL_MS = 300_000;
export const MAX_LOOKUPS_IN_FLIGHT = 4096;
const LOOPBACK = parseAddresses(["127.0.0.1", "::1"]);

export interface DnsOptions {
  /** Name servers, as `ADDRESS` or `ADDRESS:PORT`. Default: the machine's. */
  readonly servers?: readonly string[];
  /** `system` asks getaddrinfo, which knows a VPN's split DNS but runs on the thread pool. Default: `dns`. */
  readonly resolver?: "dns" | "system";
  /** Default: `/etc/hosts`. */
  readonly hostsFile?: string;
  /** Where `search` and `ndots` come from. Default: `/etc/resolv.conf`, or nowhere if `servers` is set. */
  readonly searchFile?: string;
}

export interface HostResolver {
  /** At least one address, in the order in which to try them; or a `dns_failed` or `overloaded` GuardError. */
  resolve(host: string): Promise<readonly Address[]>;
  close(): void;
}

export function createResolver(options: DnsOptions = {}): HostResolver {
  const lookup = chooseLookup(options);
  const hosts = followFile(options.hostsFile ?? "/etc/hosts", parseHosts);
  const inFlight = new Map<string, Promise<readonly Address[]>>();
  const cache = new LRUCache<string, readonly Address[]>({
    maxSize: MAX_CACHED_ADDRESSES,
    sizeCalculation: (addresses) => Math.max(1, addresses.length),
  });

  async function askAndRemember(query: string): Promise<readonly Address[]> {
    // Looked at before too, since some may be free again by the time that the failure is reported.
    const shortage = descriptorShortage();
    const answer = await lookup.ask(query).catch((error) => Promise.reject(shortage ?? descriptorShortage() ?? error));
    const addresses = alternateFamilies(answer.addresses);
    // To the cache, a TTL of zero would mean for ever.
    if (answer.ttlMs > 0) cache.set(query, addresses, { ttl: Math.min(answer.ttlMs, MAX_TTL_MS) });
    return addresses;
  }

  function askOnce(query: string): Promise<readonly Address[]> {
    const shared = inFlight.get(query);
    if (shared) return shared;
    if (inFlight.size >= MAX_LOOKUPS_IN_FLIGHT) throw new Error(`${MAX_LOOKUPS_IN_FLIGHT} other lookups are waiting`);
    const asking = askAndRemember(query).finally(() => inFlight.delete(query));
    inFlight.set(query, asking);
    return asking;
  }

  async function addressesOf(name: string, absolute: boolean): Promise<readonly Address[]> {
    if (name === "localhost" || name.endsWith(".localhost")) return LOOPBACK;
    const listed = hosts().get(name);
    if (listed) return alternateFamilies(listed);
    const query = absolute ? `${name}.` : name;
    return cache.get(query) ?? askOnce(query);
  }

  return {
    async resolve(host) {
      const literal = parseAddress(host);
      if (literal) return [literal];
      const name = parseName(host);
      if (name === undefined || name.length > MAX_NAME_LENGTH) {
        const message = `${JSON.stringify(host)} is neither a host name nor an IP address; check its spelling`;
        throw new GuardError("dns_failed", message, { host, reason: "EBADNAME" });
      }
      const addresses = await addressesOf(name, host.endsWith(".")).catch((cause) => {
        const reason = systemCode(cause);
        const message = `${host} could not be looked up (${reason}); check the DNS servers, or try again`;
        throw outOfDescriptors(cause, host) ?? new GuardError("dns_failed", message, { host, reason, cause });
      });
      if (addresses.length > 0) return addresses;
      const message = `${host} has no address in DNS or the hosts file; check its spelling`;
      throw new GuardError("dns_failed", message, { host, reason: "ENOTFOUND" });
    },
    close: () => lookup.cancel(),
  };
}

function chooseLookup({ servers = [], resolver, searchFile }: DnsOptions): Lookup {
  if (resolver !== "system") return dnsLookup(servers, searchFile ?? (servers.length ? undefined : "/etc/resolv.conf"));
  if (servers.length > 0) throw new Error('The "system" resolver chooses its own DNS servers; set only one of the two');
  return systemLookup();
}

/** IPv4 first, then turn about, so that a family with no route costs one attempt and not all. */
function alternateFamilies(addresses: readonly Address[]): Address[] {
  const distinct = [...new Map(addresses.map((address) => [address.text, address])).values()];
  const [v4 = [], v6 = []] = [4, 6].map((wanted) => distinct.filter(({ family }) => family === wanted));
  return distinct.flatMap((_, turn) => [v4[turn] ?? [], v6[turn] ?? []].flat());
}
