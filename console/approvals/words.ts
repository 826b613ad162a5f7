/** A request in words for someone who is no engineer. */
import type { Approval, Ask } from "../../proto/api/approvals.ts";
import type { Permission, ToolPermission } from "../../proto/workflow/documents.ts";

interface Gist {
  /** What an ask's exact text comes to. */
  readonly gist?: string;
  /** One whose own description helps. */
  readonly tool?: string;
  /** It says what starts a workflow, and not what the workflow does. */
  readonly isTrigger?: boolean;
}

export type Line = Ask & Gist;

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
  restore: {
    label: "Restored work",
    title: (name) => `Let the restored work of ${name} go on?`,
    yes: "It then goes on from the backup, and repeats whatever the old store has done since.",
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
  return kind === "step" || kind === "call" || kind === "restore";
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

function gistOf({ tool, reach: { method = [], connection, url = [] } }: Pick<ToolPermission, "tool" | "reach">): Gist {
  if (tool === "mail.send") return { gist: "send email" };
  if (tool !== "http.request") return { gist: `use the tool ${tool}`, tool };
  const verbs = new Set(method.map((each) => VERBS[each.toUpperCase()] ?? "send any request to"));
  const places = new Set(connection ?? url.map((each) => each.split("/")[2] ?? each));
  const named = [...places].map((place) => (place.includes("*") ? `anything named like ${place}` : place));
  return { gist: `${all.format(verbs)} ${all.format(named)}` };
}

/** Of a module's or an agent's ask. Most are plain already. */
function gistOfText(text: string): Gist {
  const [, method, connection] = /^send (\S+) \/\S* on the connection (\S+)$/.exec(text) ?? [];
  if (method && connection)
    return gistOf({ tool: "http.request", reach: { method: [method], connection: [connection] } });
  const [, tool] = /^call (\S+)$/.exec(text) ?? [];
  if (!tool) return {};
  if (tool === "*") return { gist: "use every tool that there is" };
  if (tool === "http.request") return { gist: "send web requests, to the connections and hosts that it is given" };
  if (/^[^*]+\.\*$/.test(tool)) return { gist: `use every tool of ${tool.slice(0, -2)}` };
  return tool.includes("*") ? { gist: `use every tool named like ${tool}` } : gistOf({ tool, reach: {} });
}

/** A workflow's `detail` has one permission for each of its `asks`. */
export function linesOf({ kind, asks, detail }: Approval): Line[] {
  return asks.map((ask, index) => {
    if (kind !== "workflow") return { ...ask, ...gistOfText(ask.text) };
    const permission = (detail as Permission[])[index] as Permission;
    return "tool" in permission
      ? { ...ask, ...gistOf(permission) }
      : { ...ask, isTrigger: !("workflow" in permission) };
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
