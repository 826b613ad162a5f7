import type { Caller } from "../../../proto/api/admin.ts";
import { type InputField, ONE_PER_LINE, splitLines } from "../../forms/fields.ts";

type ConnectionRights = NonNullable<Caller["connections"]>;

/** Stands for an empty list of rules. The name alone would mean that everything is allowed. */
const NOTHING = "(nothing)";

/** A name alone gives the whole connection. A name and a rule give only what the rule allows. */
export function connectionLines(rights: ConnectionRights): string[] {
  return rights.flatMap((right) => {
    if (typeof right === "string") return right;
    if (!right.allow) return right.name;
    return (right.allow.length > 0 ? right.allow : [NOTHING]).map((rule) => `${right.name} ${rule}`);
  });
}

function parseConnectionLines(text: string): ConnectionRights {
  const whole: string[] = [];
  const rulesByName = new Map<string, string[]>();
  for (const line of splitLines(text)) {
    const [, name = line, rule] = /^(\S+)\s+(.+)$/.exec(line) ?? [];
    if (rule === undefined) whole.push(name);
    else rulesByName.set(name, (rulesByName.get(name) ?? []).concat(rule === NOTHING ? [] : rule));
  }
  return [...whole, ...Array.from(rulesByName, ([name, allow]) => ({ name, allow }))];
}

export const MAIN_RIGHTS: InputField[] = [
  {
    path: "connections",
    label: "Connections",
    hint: "One a line. To narrow one, add a rule: github GET /repos/**",
    control: "lines",
    codec: { format: (rights: ConnectionRights) => connectionLines(rights).join("\n"), parse: parseConnectionLines },
  },
  { path: "tools", label: "Tools", hint: "One a line, such as http.request or memory.*", ...ONE_PER_LINE },
];

export const HOST_RIGHTS: InputField[] = [
  { path: "hosts", label: "Hosts", hint: "Reached with no connection, such as *.npmjs.org", ...ONE_PER_LINE },
  { path: "denyHosts", label: "Denied hosts", hint: "Refused even where a line of Hosts matches.", ...ONE_PER_LINE },
  { path: "private", label: "Inside addresses", hint: "Ranges that those hosts may resolve to.", ...ONE_PER_LINE },
  {
    path: "mode",
    label: "Any other host",
    control: { "": "Is refused", report: "Passes, and is reported" },
    codec: { format: (mode: string) => (mode === "report" ? mode : ""), parse: String },
  },
  {
    path: "intercept",
    label: "Tunnels to those hosts",
    control: { "": "Stay opaque", yes: "Are intercepted where it has an API" },
    codec: { format: (intercept: boolean) => (intercept ? "yes" : ""), parse: () => true },
  },
];

export const OTHER_RIGHTS: InputField[] = [
  { path: "workflows", label: "Workflows", ...ONE_PER_LINE },
  { path: "agents", label: "Agents", ...ONE_PER_LINE },
  { path: "dirs", label: "Directories", ...ONE_PER_LINE },
  { path: "models", label: "Models", hint: "Default: all those of its provider connections.", ...ONE_PER_LINE },
];

export function describeKind({ kind = "service", role = "viewer" }: Caller): string {
  return kind === "person" ? `Person, ${role}` : { service: "Service", agent: "Agent" }[kind];
}
