import { isIP } from "node:net";
import { type Address, parseAddress } from "./address.ts";

export interface Range {
  readonly family: 4 | 6;
  readonly first: bigint;
  readonly last: bigint;
  readonly text: string;
}

/** Reads a CIDR range or one address. Legacy spellings are refused: `010.0.0.0/8` is not what it looks like. */
export function parseRange(text: string): Range {
  const [, host = "", prefix] = /^([^/%]+)(?:\/(\d{1,3}))?$/.exec(text.trim()) ?? [];
  const address = isIP(host) ? parseAddress(host) : undefined;
  if (!address) throw notARange(text, "write one like 10.20.0.0/16, fd00::/8 or 10.20.3.4");

  const width = isIP(host) === 4 ? 32 : 128;
  const hostBits = width - Number(prefix ?? width);
  if (hostBits < 0) throw notARange(text, `the prefix length must be from 0 to ${width}`);
  if (address.family === 4 && hostBits > 32) throw notARange(text, "write an IPv4-mapped range as IPv4");

  const hostMask = (1n << BigInt(hostBits)) - 1n;
  // 10.20.3.4/16 may mean the host or its network, and guessing could open more than was meant.
  if (address.value & hostMask) {
    throw notARange(text, `it has bits set past /${prefix}; give the network's first address, or ${host} alone`);
  }
  return { family: address.family, first: address.value, last: address.value | hostMask, text: text.trim() };
}

export function contains(range: Range, address: Address): boolean {
  return range.family === address.family && range.first <= address.value && address.value <= range.last;
}

function notARange(text: string, advice: string): Error {
  return new Error(`"${text}" is not an address range: ${advice}`);
}
