/** From what the file names to the numbers that the kernel wants. */
import { spawnSync } from "node:child_process";
import { kindOf } from "../netguard/classify.ts";
import { parseRange } from "../netguard/ranges.ts";
import { createResolver, type DnsOptions, type HostResolver } from "../netguard/resolver.ts";
import { messageOf, PcxError } from "../proto/failure.ts";
import { FirewallRole } from "../proto/fleet/report.ts";
import type { Interval } from "./intervals.ts";
import { describeOpening, type Needs, type Opening, rangesOf } from "./needs.ts";
import type { ByRole } from "./record.ts";
import type { Located, Policy } from "./rules.ts";

export interface Resolved extends Policy {
  /** Why an opening is left closed. Its name failing to resolve must not leave the machine with no rules at all. */
  readonly unresolved: readonly string[];
}

export async function resolvePolicy(users: Policy["users"], needs: Needs, dns?: DnsOptions): Promise<Resolved> {
  const ranges = rangesOf(needs).map(spanOf);
  const resolver = createResolver(dns);
  const unresolved = new Set<string>();
  const openings = await Promise.all(
    needs.openings
      .filter(({ role }) => users[role] !== undefined)
      .map(async (opening): Promise<Located> => {
        if (opening.host.includes("/")) return { ...opening, at: [spanOf(opening.host)] };
        const at = await locate(opening, resolver).catch((error) => {
          unresolved.add(`the ${describeOpening(opening)} stays closed: ${messageOf(error)}`);
          return [];
        });
        return { ...opening, at };
      }),
  );
  resolver.close();
  return { users, openings, ranges, denied: needs.deniedRanges?.map(spanOf), unresolved: [...unresolved] };
}

async function locate({ host }: Opening, resolver: HostResolver): Promise<Located["at"]> {
  const addresses = await resolver.resolve(host);
  if (addresses.some((address) => kindOf(address) === "unspecified")) return "this machine";
  return addresses.map(({ family, value }) => ({ family, first: value, last: value }));
}

function spanOf(range: string): Interval {
  try {
    return parseRange(range);
  } catch (error) {
    throw new PcxError("invalid", messageOf(error));
  }
}

export function uidsOf(users: Policy["users"]): ByRole {
  const uids: ByRole = {};
  for (const role of FirewallRole.options) {
    const user = users[role];
    if (user === undefined) continue;
    const uid = Number(/^\d+$/.test(user) ? user : spawnSync("id", ["-u", user], { encoding: "utf8" }).stdout || NaN);
    const refusal = (why: string): PcxError => new PcxError("invalid", `firewall.users.${role} is ${user}, ${why}`);
    if (Number.isNaN(uid)) throw refusal("and there is no such user; create it, or name another in pcx.yaml");
    if (uid === 0) throw refusal("which is root; rules for it would cut off the whole machine");
    if (Object.values(uids).includes(uid)) throw refusal("which already has a role; for `pcx up`, name only gateway");
    uids[role] = uid;
  }
  return uids;
}
