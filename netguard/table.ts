import { parseRange, type Range } from "./ranges.ts";

// IANA's IPv4 and IPv6 special-purpose address registries as of 2026-12-25, with multicast and the
// clouds' metadata services added. A reachable block is listed only where it lies inside one that is not.
const BLOCKS_BY_KIND = {
  public: [
    "0.0.0.0/0",
    "192.0.0.9", // PCP anycast
    "192.0.0.10", // TURN anycast
    "2000::/3", // global unicast
    "64:ff9b::/96", // NAT64, if the IPv4 address in it is public
    "2001:1::1", // PCP anycast
    "2001:1::2", // TURN anycast
    "2001:1::3", // DNS-SD anycast
    "2001:3::/32", // AMT
    "2001:4:112::/48", // AS112
    "2001:20::/28", // ORCHIDv2
    "2001:30::/28", // drone remote ID
  ],
  unspecified: ["0.0.0.0", "::"],
  loopback: ["127.0.0.0/8", "::1"],
  private: [
    "10.0.0.0/8",
    "172.16.0.0/12",
    "192.168.0.0/16",
    "fc00::/7",
    "fec0::/10", // site-local, deprecated
    "64:ff9b:1::/48", // local NAT64
  ],
  shared: ["100.64.0.0/10"],
  "link-local": ["169.254.0.0/16", "fe80::/10"],
  multicast: ["224.0.0.0/4", "ff00::/8"],
  broadcast: ["255.255.255.255"],
  documentation: ["192.0.2.0/24", "198.51.100.0/24", "203.0.113.0/24", "2001:db8::/32", "3fff::/20"],
  benchmarking: ["198.18.0.0/15", "2001:2::/48"],
  reserved: [
    "0.0.0.0/8", // "this network"
    "192.0.0.0/24", // IETF protocol assignments
    "192.88.99.0/24", // 6to4 relays, deprecated
    "240.0.0.0/4",
    "::/0", // whatever is outside global unicast, such as 100::/64 and 5f00::/16
    "2001::/23", // IETF protocol assignments, Teredo among them
  ],
  metadata: [
    "169.254.169.254", // AWS, Azure, Google, Oracle and most others
    "169.254.170.2", // AWS ECS
    "169.254.170.23", // AWS EKS pod identity
    "fd00:ec2::254", // AWS
    "fd00:ec2::23", // AWS EKS pod identity
    "fd20:ce::254", // Google
    "169.254.169.252", // Google's GKE workload identity
    "168.63.129.16", // Azure's host agent, in otherwise public space
    "100.100.100.200", // Alibaba
    "fd00:100::100:200", // Alibaba
    "192.0.0.192", // Oracle
    "fd00:c1::a9fe:a9fe", // Oracle
    "169.254.42.42", // Scaleway
    "fd00:42::42", // Scaleway
    "169.254.0.23", // Tencent
    "100.96.0.96", // Volcengine and BytePlus
    "100.80.80.80", // UCloud
    "fd00:a9fe:a9fe::1", // Akamai (Linode)
    "fe80::a9fe:a9fe", // OpenStack
  ],
} as const;

export type Kind = keyof typeof BLOCKS_BY_KIND;

export interface Block extends Range {
  readonly kind: Kind;
}

/** Covers every address. Smallest first, so the first block that holds an address decides. */
export const BLOCKS: readonly Block[] = Object.entries(BLOCKS_BY_KIND)
  .flatMap(([kind, ranges]) => ranges.map((range) => ({ ...parseRange(range), kind: kind as Kind })))
  .sort((a, b) => Number(a.last - a.first - (b.last - b.first)));
