/** Sets of addresses, as the kernel wants them: sorted spans that do not touch. */
import ipaddr from "ipaddr.js";
import { kindOf } from "../netguard/classify.ts";
import { parseRange, type Range } from "../netguard/ranges.ts";
import { BLOCKS, type Kind } from "../netguard/table.ts";

export type Interval = Omit<Range, "text">;

/** Where an IPv4 address can lie in an IPv6 one, and how many bits follow it. */
const WRAPPERS = [
  { prefix: "64:ff9b::", bitsAfter: 0n },
  { prefix: "64:ff9b:1::", bitsAfter: 0n },
  { prefix: "2002::", bitsAfter: 80n },
];

export function merged(spans: readonly Interval[]): Interval[] {
  const result: Interval[] = [];
  for (const { family, first, last } of spans.toSorted((a, b) => a.family - b.family || Number(a.first - b.first))) {
    const previous = result.at(-1);
    if (previous?.family !== family || previous.last + 1n < first) result.push({ family, first, last });
    else if (previous.last < last) result[result.length - 1] = { ...previous, last };
  }
  return result;
}

export function covers(outer: Interval, inner: Interval): boolean {
  return outer.family === inner.family && outer.first <= inner.first && inner.last <= outer.last;
}

/** Asks the guard's own classifier about each stretch between two edges of its table, so the two walls agree. */
export function intervalsWhere(isWanted: (kind: Kind) => boolean): Interval[] {
  const blocks = BLOCKS.flatMap(withWrappings);
  const stretches = ([4, 6] as const).flatMap((family) => {
    const edges = new Set(blocks.flatMap((block) => (block.family === family ? [block.first, block.last + 1n] : [])));
    const sorted = [...edges].sort((a, b) => Number(a - b));
    return sorted.slice(1).map((next, index) => ({ family, first: sorted[index] as bigint, last: next - 1n }));
  });
  return merged(
    stretches.filter(({ family, first }) => isWanted(kindOf({ family, value: first, text: spell(family, first) }))),
  );
}

/** The span, and for one of IPv4 the IPv6 addresses that lead into it. */
export function withWrappings(span: Interval): Interval[] {
  return span.family === 4 ? [span, ...wrappings(span)] : [span];
}

function wrappings({ first, last }: Interval): Interval[] {
  return WRAPPERS.map(({ prefix, bitsAfter }) => {
    const base = parseRange(prefix).first;
    return { family: 6, first: base + (first << bitsAfter), last: base + ((last + 1n) << bitsAfter) - 1n };
  });
}

/** One address, a CIDR range, or else `FIRST-LAST`. */
export function formatInterval({ family, first, last }: Interval): string {
  const hostMask = last - first;
  if (hostMask === 0n) return spell(family, first);
  const isAligned = (hostMask & (hostMask + 1n)) === 0n && (first & hostMask) === 0n;
  const prefixLength = (family === 4 ? 32 : 128) - hostMask.toString(2).length;
  return `${spell(family, first)}${isAligned ? `/${prefixLength}` : `-${spell(family, last)}`}`;
}

function spell(family: 4 | 6, value: bigint): string {
  const bytes = Buffer.from(value.toString(16).padStart(family === 4 ? 8 : 32, "0"), "hex");
  return ipaddr.fromByteArray([...bytes]).toString();
}
