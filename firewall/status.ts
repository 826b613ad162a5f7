import { type FirewallReport, FirewallRole } from "../proto/fleet/report.ts";
import { rulesAreInForce } from "./canary.ts";
import { type Needs, shortfalls } from "./needs.ts";
import { readRecord } from "./record.ts";

const MAX_NAMED_PROBLEMS = 5;
const MAX_PROBLEM_LENGTH = 300;

export const MISSING: FirewallReport = {
  status: "missing",
  detail: "the firewall rules are missing; run `pcx firewall apply` as root",
};

export interface StatusQuery {
  readonly recordPath: string;
  /** The user that must be covered, and in which role. Left out, every role in the record is judged. */
  readonly as?: { readonly uid: number; readonly role: FirewallRole };
  /** Called only where there are rules to compare with. */
  needs(): Needs;
}

/** The status of this machine's rules, as far as any user can tell. */
export async function firewallStatus({ recordPath, as, needs }: StatusQuery): Promise<FirewallReport> {
  if (!(await rulesAreInForce())) return MISSING;
  const record = readRecord(recordPath);
  if (!record) {
    const detail = `firewall rules are loaded, but ${recordPath} does not say which; run \`pcx firewall verify\` as root`;
    return { status: "unverified", detail };
  }

  const { checkedAt, drops, uids } = record;
  if (as && uids[as.role] !== as.uid) {
    const advice = as.uid === 0 ? "run it as a user of its own" : `name it as firewall.users.${as.role}`;
    const detail = `the firewall rules are missing for user ${as.uid}; ${advice}, and run \`pcx firewall apply\` as root`;
    return { status: "missing", detail, checkedAt, drops };
  }
  const roles = as ? [as.role] : FirewallRole.options.filter((role) => role in uids);
  const needed = needs();
  const problems = [...record.problems, ...roles.flatMap((role) => shortfalls(role, needed, record.needs))];
  return problems.length === 0
    ? { status: "current", checkedAt, drops }
    : { status: "outdated", detail: outOfDate(problems), checkedAt, drops };
}

export function outOfDate(problems: readonly string[]): string {
  const distinct = [...new Set(problems)];
  const named = distinct.slice(0, MAX_NAMED_PROBLEMS).map((problem) => problem.slice(0, MAX_PROBLEM_LENGTH));
  if (distinct.length > named.length) named.push(`and ${distinct.length - named.length} more`);
  return `the firewall rules are out of date: ${named.join("; ")}. Run \`pcx firewall apply\` as root`;
}
