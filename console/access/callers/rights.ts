import type { Caller } from "../../../proto/api/admin.ts";
import { type Input, LIST, linesOf } from "../forms/spec.ts";

type ConnectionRights = NonNullable<Caller["connections"]>;

/** Stands for an empty list of rules, which a bare name would turn into all. */
const NOTHING = "(nothing)";

/** A name alone gives the whole connection. A name and a rule give only what the rule allows. */
export function connectionLines(rights: ConnectionRights): string[] {
  return rights.flatMap((right) => {
    if (typeof right === "string") return right;
    if (!right.allow) return right.name;
    return (right.allow.length > 0 ? right.allow : [NOTHING]).map((rule) => `${right.name} ${rule}`);
  });
}

function readConnectionLines(text: string): ConnectionRights {
  const whole: string[] = [];
  const rulesByName = new Map<string, string[]>();
  for (const line of linesOf(text)) {
    const [, name = line, rule] = /^(\S+)\s+(.+)$/.exec(line) ?? [];
    if (rule === undefined) whole.push(name);
    else rulesByName.set(name, (rulesByName.get(name) ?? []).concat(rule === NOTHING ? [] : rule));
  }
  return [...whole, ...Array.from(rulesByName, ([name, allow]) => ({ name, allow }))];
}

export const MAIN_RIGHTS: Input[] = [
  {
    path: "connections",
    label: "Connections",
    hint: "One a line. To narrow one, add a rule: github GET /repos/**",
    control: "lines",
    codec: { show: (rights: ConnectionRights) => connectionLines(rights).join("\n"), read: readConnectionLines },
  },
  { path: "tools", label: "Tools", hint: "One a line, such as http.request or memory.*", ...LIST },
];

export const HOST_RIGHTS: Input[] = [
  { path: "hosts", label: "Hosts", hint: "Reached with no connection, such as *.npmjs.org", ...LIST },
  { path: "denyHosts", label: "Denied hosts", hint: "Refused even where a line of Hosts matches.", ...LIST },
  { path: "private", label: "Inside addresses", hint: "Ranges that those hosts may resolve to.", ...LIST },
  {
    path: "mode",
    label: "Any other host",
    control: { "": "Is refused", report: "Passes, and is reported" },
    codec: { show: (mode: string) => (mode === "report" ? mode : ""), read: String },
  },
];

export const OTHER_RIGHTS: Input[] = [
  { path: "workflows", label: "Workflows", ...LIST },
  { path: "agents", label: "Agents", ...LIST },
  { path: "dirs", label: "Directories", ...LIST },
  { path: "models", label: "Models", hint: "Default: all those of its provider connections.", ...LIST },
];

export function describeKind({ kind = "service", role = "viewer" }: Caller): string {
  return kind === "person" ? `Person, ${role}` : { service: "Service", agent: "Agent" }[kind];
}
