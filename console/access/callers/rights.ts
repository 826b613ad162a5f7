import type { Caller } from "../../../proto/api/admin.ts";
import type { ConfirmRule } from "../../../proto/config/connection.ts";
import { parseObject } from "../../../proto/module/json.ts";
import { type InputField, type ListField, ONE_PER_LINE, splitLines } from "../../forms/fields.ts";
import { confirmLine, parseConfirmLine } from "../common-fields.ts";

type ConnectionRights = NonNullable<Caller["connections"]>;

/** Stands for an empty list of rules. The name alone would mean that everything is allowed. */
const NOTHING = "(nothing)";

/** A name alone gives the whole connection. A name and a rule give only what the rule allows. */
export function connectionLines(rights: ConnectionRights): string[] {
  return rights.flatMap((right) => {
    if (typeof right === "string") return right;
    const { name, allow, confirm = [] } = right;
    const allowed = allow ? (allow.length > 0 ? allow : [NOTHING]).map((rule) => `${name} ${rule}`) : [name];
    return [...allowed, ...confirm.map((rule) => `${name} confirm ${confirmLine(rule)}`)];
  });
}

function parseConnectionLines(text: string): ConnectionRights {
  const whole = new Set<string>();
  const entries = new Map<string, { allow: string[]; confirm?: ConfirmRule[] }>();
  for (const line of splitLines(text)) {
    const [, name = line, confirms, rule] = /^(\S+)\s+(confirm\s+)?(.+)$/.exec(line) ?? [];
    if (rule === undefined) {
      whole.add(name);
      continue;
    }
    const entry = entries.get(name) ?? { allow: [] };
    if (confirms) entry.confirm = [...(entry.confirm ?? []), parseConfirmLine(rule)];
    else if (rule !== NOTHING) entry.allow.push(rule);
    entries.set(name, entry);
  }
  const narrowed = Array.from(entries, ([name, { allow, confirm }]) =>
    confirm && allow.length === 0 && whole.delete(name)
      ? { name, confirm }
      : { name, allow, ...(confirm && { confirm }) },
  );
  return [...whole, ...narrowed];
}

type ToolConfirms = NonNullable<Caller["confirm"]>;

export function toolConfirmLines(tools: ToolConfirms): string[] {
  return tools.map((each) => (typeof each === "string" ? each : confirmLine({ ...each, rule: each.tool })));
}

function parseToolConfirms(text: string): ToolConfirms {
  return splitLines(text).map((line) => {
    const [, tool, names] = /^(\S+)\s+by\s+(.+)$/.exec(line) ?? [];
    return tool && names ? { tool, approvers: names.split(",").map((name) => name.trim()) } : line;
  });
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
  {
    path: "confirm",
    label: "Tools that a person confirms",
    hint: "One a line, such as mail.send or mail.send by finance, ada",
    control: "lines",
    codec: { format: (tools: ToolConfirms) => toolConfirmLines(tools).join("\n"), parse: parseToolConfirms },
  },
  { path: "workflows", label: "Workflows", ...ONE_PER_LINE },
  { path: "agents", label: "Agents", ...ONE_PER_LINE },
  { path: "dirs", label: "Directories", ...ONE_PER_LINE },
  { path: "models", label: "Models", hint: "Default: all those of its provider connections.", ...ONE_PER_LINE },
];

export const IDENTITIES: ListField = {
  path: "identities",
  label: "Identities",
  hint: "In each row, an issuer of pcx.yaml and a subject, or else a certificate's name. * stands for any characters.",
  addLabel: "Add an identity",
  columns: [
    { path: "issuer", label: "Issuer" },
    { path: "subject", label: "Subject" },
    // Text that is not a JSON object is sent as it is, so that the server refuses it.
    {
      path: "claims",
      label: "Claims, as JSON",
      codec: { format: JSON.stringify, parse: (text) => parseObject(text) ?? text },
    },
    { path: "certificate", label: "Certificate" },
  ],
  toRows: (identities) => identities,
  fromRows: (rows) => rows,
};

export function describeKind({ kind = "service", role = "viewer" }: Caller): string {
  return kind === "person" ? `Person, ${role}` : { service: "Service", agent: "Agent" }[kind];
}
