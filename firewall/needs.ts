import { z } from "zod";
import { parseRange } from "../netguard/ranges.ts";
import { FirewallRole } from "../proto/fleet/report.ts";
import { formatEndpoint } from "../proto/http.ts";
import { covers, merged } from "./intervals.ts";

/** One port that a user may reach, wherever it is. `host` is a name, an address or a range. */
const Opening = z.object({
  role: FirewallRole,
  purpose: z.enum(["resolver", "NATS server", "parent proxy", "gateway", "admin listener", "listed destination"]),
  host: z.string(),
  port: z.number(),
});
export type Opening = z.infer<typeof Opening>;

/** All that must be reachable besides public addresses. */
export const Needs = z.object({
  openings: z.array(Opening),
  /** The `private` ranges of connections, callers, modules, issuers and `oidc`. */
  usedRanges: z.array(z.string()),
  /** Open whether or not anything uses them yet. */
  standingRanges: z.array(z.string()),
  /** Closed to every user, apart from the openings. */
  deniedRanges: z.array(z.string()).optional(),
});
export type Needs = z.infer<typeof Needs>;

export function rangesOf({ usedRanges, standingRanges }: Needs): string[] {
  return [...usedRanges, ...standingRanges];
}

export function describeOpening(opening: Opening): string {
  return `${opening.purpose} at ${formatEndpoint(opening)}`;
}

/** How rules that were made for `served` fail the user in this role, which now has `needs`. */
export function shortfalls(role: FirewallRole, needs: Needs, served: Needs): string[] {
  const openingsOf = ({ openings }: Needs): string[] =>
    openings.filter((opening) => opening.role === role).map(describeOpening);
  const open = new Set(openingsOf(served));
  const closed = openingsOf(needs).filter((opening) => !open.has(opening));
  const [denied, deniedBefore] = [needs.deniedRanges ?? [], served.deniedRanges ?? []];
  const found = [
    ...closed.map((opening) => `they do not open the ${opening}`),
    ...outside(denied, deniedBefore).map((range) => `they do not refuse ${range} of denyRanges`),
    ...outside(deniedBefore, denied).map((range) => `they refuse ${range}, which is no longer in denyRanges`),
  ];
  if (role !== "gateway") return found;

  const needed = rangesOf(needs);
  return [
    ...found,
    ...outside(needed, rangesOf(served)).map(
      (range) => `they do not open ${range} (list it under firewall.private if only the API declares it)`,
    ),
    ...outside(served.usedRanges, [...needed, ...served.standingRanges]).map(
      (range) => `they open ${range}, which nothing uses`,
    ),
  ];
}

function outside(ranges: readonly string[], others: readonly string[]): string[] {
  const same = new Set(others);
  const spans = merged([...same].map(parseRange));
  return [...new Set(ranges)].filter((text) => {
    if (same.has(text)) return false;
    const range = parseRange(text);
    return !spans.some((span) => covers(span, range));
  });
}
