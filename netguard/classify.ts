import { type Address, ipv4From, parseAddress } from "./address.ts";
import { contains, parseRange } from "./ranges.ts";
import { BLOCKS, type Kind } from "./table.ts";

const COMPATIBLE = parseRange("::/96");
const TRANSLATED = parseRange("::ffff:0:0:0/96");
const NAT64 = parseRange("64:ff9b::/96");
const LOCAL_NAT64 = parseRange("64:ff9b:1::/48");
const SIX_TO_FOUR = parseRange("2002::/16");
const TEREDO = parseRange("2001::/32");

/**
 * Says whether an IP address, in any spelling, is on the public internet, and if not, what it is.
 * Text that is no address, a host name included, is `{ public: false, kind: "invalid" }`.
 */
export function classify(address: string): { public: boolean; kind: string } {
  const parsed = parseAddress(address);
  const kind = parsed ? kindOf(parsed) : "invalid";
  return { public: kind === "public", kind };
}

export function kindOf(address: Address): Kind {
  const own = BLOCKS.find((block) => contains(block, address))?.kind ?? "reserved";
  // :: and ::1 lie in the IPv4-compatible block, and wrap nothing.
  if (own === "unspecified" || own === "loopback") return own;
  const wrapped = wrappedIn(address).map(kindOf);
  if (wrapped.includes("metadata")) return "metadata";
  // Of a local NAT64 address's readings all but one are noise, so they can only ever add the verdict above.
  if (contains(LOCAL_NAT64, address)) return own;
  return wrapped.find((kind) => kind !== "public") ?? own;
}

/** The IPv4 addresses to which a translator or a tunnel could deliver what is sent to this one. */
export function wrappedIn(address: Address): Address[] {
  const { value } = address;
  if ([NAT64, COMPATIBLE, TRANSLATED].some((range) => contains(range, address))) return [ipv4From(value)];
  if (contains(SIX_TO_FOUR, address)) return [ipv4From(value >> 80n)];
  if (contains(TEREDO, address)) return [ipv4From(value >> 64n), ipv4From(~value)];
  if (contains(LOCAL_NAT64, address)) {
    // RFC 6052: the address follows a prefix of 48, 56, 64 or 96 bits, and skips bits 64 to 71.
    const packed = ((value >> 64n) << 56n) | BigInt.asUintN(56, value);
    return [packed >> 40n, packed >> 32n, packed >> 24n, value].map(ipv4From);
  }
  return [];
}
