import { isIPv4, isIPv6 } from "node:net";
import { domainToASCII } from "node:url";
import ipaddr from "ipaddr.js";

/** An IP address by value. An IPv4-mapped address is the IPv4 address it maps, as it is to the kernel. */
export interface Address {
  readonly family: 4 | 6;
  readonly value: bigint;
  readonly text: string;
}

// The URL parser would cut a host short at these, or drop them, where we must refuse it.
const NOT_IN_A_HOST = /[\s\p{Cc}/\\?#@%]/u;

export function parseAddress(text: string): Address | undefined {
  if (!text.includes(":")) {
    // The URL parser knows every legacy spelling: 127.1, 2130706433, 0x7f.0.0.1, 0177.0.0.1.
    const dotted = isIPv4(text) ? text : parseName(text);
    return dotted !== undefined && isIPv4(dotted) ? fromParsed(ipaddr.IPv4.parse(dotted)) : undefined;
  }
  const bare = text.replace(/^\[(.*)\]$/, "$1").replace(/%[^%]+$/, "");
  if (!isIPv6(bare)) return undefined;
  // ipaddr.js reads ::1.2.3.4 as ::ffff:1.2.3.4, so it is given hexadecimal groups only.
  return fromParsed(ipaddr.process(domainToASCII(`[${bare}]`).slice(1, -1)));
}

/** A host name as DNS and TLS want it: lower case, in Punycode, with no trailing dot. */
export function parseName(text: string): string | undefined {
  if (NOT_IN_A_HOST.test(text) || text.includes(":")) return undefined;
  return domainToASCII(text).replace(/\.$/, "") || undefined;
}

/** The IPv4 address in the low 32 bits. */
export function ipv4From(bits: bigint): Address {
  return fromParsed(new ipaddr.IPv4([24n, 16n, 8n, 0n].map((shift) => Number((bits >> shift) & 0xffn))));
}

export function parseAddresses(texts: readonly string[]): Address[] {
  return texts.flatMap((text) => parseAddress(text) ?? []);
}

function fromParsed(parsed: ipaddr.IPv4 | ipaddr.IPv6): Address {
  const value = parsed.toByteArray().reduce((bits, byte) => (bits << 8n) | BigInt(byte), 0n);
  return { family: parsed.kind() === "ipv4" ? 4 : 6, value, text: parsed.toString() };
}
