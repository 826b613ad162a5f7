/** A request in words for someone who is no engineer. */
import type { Approval, Ask } from "../../proto/approvals.ts";
import type { Permission, ToolPermission } from "../../proto/workflow/documents.ts";

export interface Line extends Ask {
  /** What `text`, which is exact, comes to. */
  readonly gist?: string | undefined;
  readonly tool?: string | undefined;
}

interface Kind {
  readonly label: string;
  title(subject: string): string;
  /** What a yes does. */
  readonly yes: string;
}

const KINDS: Readonly<Record<string, Kind>> = {
  workflow: {
    label: "Workflow",
    title: (name) => `Let the workflow ${name} run?`,
    yes: "It may then do all that is listed, each time that it runs, and nothing else.",
  },
  module: {
    label: "Module",
    title: (name) => `Let the module ${name} run new code?`,
    yes: "This code then serves the module's tools, in a sandbox, with only what is listed.",
  },
  "tool-list": {
    label: "Tool list",
    title: (name) => `Accept the changed tools of ${name}?`,
    yes: "Agents may then be offered these tools, and will read and follow their descriptions.",
  },
  agent: {
    label: "Agent",
    title: (name) => `Give the agent ${name} these rights?`,
    yes: "Whoever may talk to this agent can then put all of these rights to work.",
  },
  call: {
    label: "Agent's call",
    title: (name) => `Let the agent ${name} make this call?`,
    yes: "This one call is then made, exactly as it is shown. The next one asks again.",
  },
  step: {
    label: "Question",
    title: (name) => `The workflow ${name} has a question`,
    yes: "The run then goes on with the steps that waited for a yes.",
  },
};

/** A newer host may know kinds that this page does not. */
export function kindOf({ kind }: Approval): Kind {
  return KINDS[kind] ?? { label: kind, title: (name) => `Approve ${name}?`, yes: "It may then do all that is listed." };
}

export function isQuestion({ kind }: Approval): boolean {
  return kind === "step" || kind === "call";
}

const VERBS: Readonly<Record<string, string>> = {
  GET: "fetch data from",
  HEAD: "fetch data from",
  POST: "send data to",
  PUT: "change data in",
  PATCH: "change data in",
  DELETE: "delete data in",
};
const all = new Intl.ListFormat("en");

function gistOf({ tool, reach: { method = [], connection, url = [] } }: ToolPermission): string {
  if (tool === "mail.send") return "send email";
  if (tool !== "http.request") return `use the tool ${tool}`;
  const verbs = new Set(method.map((each) => VERBS[each] ?? "send any request to"));
  const places = new Set(connection ?? url.map((each) => each.split("/")[2] as string));
  const named = [...places].map((place) => (place.includes("*") ? `anything named like ${place}` : place));
  return `${all.format(verbs)} ${all.format(named)}`;
}

/** A workflow's `detail` has one permission for each of its `asks`. */
export function linesOf({ kind, asks, detail }: Approval): Line[] {
  return asks.map((ask, index) => {
    const permission = kind === "workflow" ? (detail as Permission[])[index] : undefined;
    if (!permission || !("tool" in permission)) return ask;
    return { ...ask, gist: gistOf(permission), tool: permission.tool === "http.request" ? undefined : permission.tool };
  });
}

export function among(asks: readonly Ask[]): (ask: Ask) => boolean {
  const known = new Set(asks.map(({ text, effect }) => `${effect} ${text}`));
  return ({ text, effect }) => known.has(`${effect} ${text}`);
}

/** A tool's name keeps its small letter. */
export function asSentence(text: string): string {
  return text.replace(/^[a-z](?=[a-z]* )/, (letter) => letter.toUpperCase());
}

/** Spells out characters that hide or reorder text, so that what a person reads is what they approve. */
export function revealed(text: string): string {
  return text.replace(/[\p{Cf}\u2028\u2029]|\r(?!\n|$)/gu, (char) => `\\u{${char.codePointAt(0)?.toString(16)}}`);
}
