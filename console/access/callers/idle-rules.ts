import { matchesName } from "../../../access/wildcards.ts";
import type { Caller } from "../../../proto/api/admin.ts";

const EVERY_REQUEST = /^\*\s+\/\*\*$/;

/** A caller has all that any of its lines allows, so a rule beside a wider line only seems to narrow. Says where. */
export function idleRules({ role, connections = [] }: Pick<Caller, "role" | "connections">): string[] {
  const rights = connections.map((right) => (typeof right === "string" ? { name: right, allow: undefined } : right));
  const whole = rights.filter(({ allow }) => allow?.some((rule) => EVERY_REQUEST.test(rule.trim())) ?? true);
  return rights.flatMap(({ name, allow }) => {
    if (!allow) return [];
    const idle = `The rules for ${name} narrow nothing`;
    if (role === "admin") return `${idle}, since an admin has every connection whole. Remove them, or change the role.`;
    const wider = whole.find((right) => matchesName(right.name, name));
    if (!wider) return [];
    const line = wider.allow ? `${wider.name} * /**` : wider.name;
    return `${idle}, since the line "${line}" gives all of it. Remove that line, or the rules.`;
  });
}
