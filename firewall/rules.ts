/** What the rules say, and their text in nftables' language. */
import { hash } from "node:crypto";
import type { FirewallSettings } from "../proto/config/firewall.ts";
import { FirewallRole } from "../proto/fleet/report.ts";
import { CANARY } from "./canary.ts";
import { formatInterval, type Interval, intervalsWhere, merged, withWrappings } from "./intervals.ts";
import { describeOpening, type Opening } from "./needs.ts";

export const TABLE = "inet pcx";

/** Before address translation, so that Docker's resolver or a Kubernetes service is judged as it was dialled. */
const HOOK = "type filter hook output priority mangle; policy accept;";
const MAX_REASON_LENGTH = 110;
const MAX_INLINE_SPANS = 3;

export interface Located extends Opening {
  readonly at: readonly Interval[] | "this machine";
}

export interface Policy {
  readonly users: FirewallSettings["users"];
  readonly openings: readonly Located[];
  /** Open to the gateway's user, on every port. */
  readonly ranges: readonly Interval[];
  /** Closed to every user, apart from the openings. */
  readonly denied?: readonly Interval[] | undefined;
}

interface Rule {
  readonly text: string;
  /** Its reason and a hash of its text. The kernel gives rules back in other words, but comments as they were. */
  readonly comment: string;
}

export type Chains = Readonly<Record<string, readonly Rule[]>>;

export function chainsFor(policy: Policy): Chains {
  const roles = FirewallRole.options.filter((role) => policy.users[role] !== undefined);
  const inside = intervalsWhere((kind) => kind !== "public");
  return {
    output: [
      // Judging only a connection's first packet lets replies out with no connection tracking, whose table can fill.
      rule("replies and open connections", "tcp flags & (syn | ack) != syn accept"),
      rule("the canary", `ip daddr ${CANARY} meta l4proto udp reject with icmp type prot-unreachable`),
      ...roles.map((role) => rule(`the ${role} user`, `meta skuid ${spellUser(policy.users[role])} goto ${role}`)),
    ],
    ...Object.fromEntries(roles.map((role) => [role, rulesOf(role, policy)])),
    public: [
      rule("this machine's own addresses", "fib daddr type { local, broadcast, anycast } return"),
      ...matching(inside, "!= ").map((match) => rule("public addresses", `${match} accept`)),
    ],
    refuse: [
      rule("fail at once", "meta l4proto tcp reject with tcp reset"),
      rule("fail at once", "reject with icmpx type admin-prohibited"),
    ],
  };
}

function rulesOf(role: FirewallRole, policy: Policy): Rule[] {
  const refuse = `counter name "${role}" goto refuse`;
  const openings = policy.openings.filter((opening) => opening.role === role);
  const isResolver = ({ purpose, port }: Opening): boolean => purpose === "resolver" && port === 53;
  const exceptions = [
    ...openings.filter((opening) => !isResolver(opening)).flatMap(opened),
    ...matching(policy.denied?.flatMap(withWrappings) ?? []).map((match) => rule("denyRanges", `${match} ${refuse}`)),
    ...matching(role === "gateway" ? policy.ranges : []).map((match) => rule("private ranges", `${match} accept`)),
  ];
  const metadata = exceptions.length > 0 ? intervalsWhere((kind) => kind === "metadata") : [];
  return [
    // Google's and Azure's resolvers answer at a metadata address.
    ...openings.filter(isResolver).flatMap(opened),
    ...matching(metadata).map((match) => rule("metadata services", `${match} ${refuse}`)),
    ...exceptions,
    rule("public addresses", "jump public"),
    rule("everything else", refuse),
  ];
}

function opened(opening: Located): Rule[] {
  const { at, purpose, port } = opening;
  const protocol = purpose === "resolver" ? "meta l4proto { tcp, udp } th" : "tcp";
  const matches = at === "this machine" ? ["fib daddr type local"] : matching(at);
  return matches.map((match) => rule(describeOpening(opening), `${match} ${protocol} dport ${port} accept`));
}

/** One match for each family. The sets have no name, so nothing can be added to them later. */
function matching(spans: readonly Interval[], operator = ""): string[] {
  return ([4, 6] as const).flatMap((family) => {
    const items = merged(spans.filter((span) => span.family === family)).map(formatInterval);
    if (items.length === 0) return [];
    const set =
      items.length > MAX_INLINE_SPANS ? `{\n\t\t\t${items.join(",\n\t\t\t")}\n\t\t}` : `{ ${items.join(", ")} }`;
    return `${family === 4 ? "ip" : "ip6"} daddr ${operator}${set}`;
  });
}

function spellUser(user = ""): string {
  return /^\d+$/.test(user) ? user : `"${user}"`;
}

function rule(reason: string, text: string): Rule {
  const plain = reason.replace(/[^\w .:/'[\]-]/g, "?").slice(0, MAX_REASON_LENGTH);
  return { text, comment: `${plain} (${hash("sha256", text).slice(0, 8)})` };
}

/** Declaring the table first lets it be deleted whether or not it was there. */
export const REMOVAL = `table ${TABLE}\ndelete table ${TABLE}\n`;

/** For `nft -f`, which loads a file whole or not at all. */
export function scriptOf(chains: Chains): string {
  const counters = FirewallRole.options.filter((role) => role in chains).map((role) => `\tcounter ${role} {}`);
  const bodies = Object.entries(chains).flatMap(([name, rules]) => [
    "",
    `\tchain ${name} {`,
    ...(name === "output" ? [`\t\t${HOOK}`] : []),
    ...rules.map(({ text, comment }) => `\t\t${text} comment "${comment}"`),
    "\t}",
  ]);
  return [REMOVAL, `table ${TABLE} {`, ...counters, ...bodies, "}", ""].join("\n");
}
