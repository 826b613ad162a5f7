/** Describes an approval request in words that need no technical knowledge. */
import type { Approval, Ask } from "../../proto/api/approvals.ts";
import { HELD_PREFIX } from "../../proto/api/held-request.ts";
import type { Permission, ToolPermission } from "../../proto/workflow/documents.ts";

interface Summary {
  /** The permission in plain words. */
  readonly summary?: string;
  /** A tool whose description is shown with the permission. */
  readonly tool?: string;
  /** It says what starts a workflow, and not what the workflow does. */
  readonly isTrigger?: boolean;
}

export type AskLine = Ask & Summary;

interface Kind {
  readonly label: string;
  title(subject: string): string;
  /** What approving does. */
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
  request: {
    label: "Request",
    title: (name) => `Let ${name} send this request?`,
    yes: "This one request may then be sent, exactly as it is shown. The next one asks again.",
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

const CALL_OF_CALLER: Kind = {
  ...(KINDS.call as Kind),
  label: "Tool call",
  title: (name) => `Let ${name} make this call?`,
};

/** A newer host may know kinds that this page does not. */
export function kindOf({ id, kind }: Approval): Kind {
  if (kind === "call" && id.startsWith(HELD_PREFIX)) return CALL_OF_CALLER;
  return KINDS[kind] ?? { label: kind, title: (name) => `Approve ${name}?`, yes: "It may then do all that is listed." };
}

export function isQuestion({ kind }: Approval): boolean {
  return kind === "step" || kind === "call" || kind === "request" || kind === "restore";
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

function summarizePermission({
  tool,
  reach: { method = [], connection, url = [] },
}: Pick<ToolPermission, "tool" | "reach">): Summary {
  if (tool === "mail.send") return { summary: "send email" };
  if (tool !== "http.request") return { summary: `use the tool ${tool}`, tool };
  const verbs = new Set(method.map((each) => VERBS[each.toUpperCase()] ?? "send any request to"));
  const places = new Set(connection ?? url.map((each) => each.split("/")[2] ?? each));
  const named = [...places].map((place) => (place.includes("*") ? `anything named like ${place}` : place));
  return { summary: `${all.format(verbs)} ${all.format(named)}` };
}

/** For a permission of a module or an agent. Most are already plain, and get no summary. */
function summarizeText(text: string): Summary {
  const [, method, connection] = /^send (\S+) \/\S* on the connection (\S+)$/.exec(text) ?? [];
  if (method && connection)
    return summarizePermission({ tool: "http.request", reach: { method: [method], connection: [connection] } });
  const [, tool] = /^call (\S+)$/.exec(text) ?? [];
  if (!tool) return {};
  if (tool === "*") return { summary: "use every tool that there is" };
  if (tool === "http.request") return { summary: "send web requests, to the connections and hosts that it is given" };
  if (/^[^*]+\.\*$/.test(tool)) return { summary: `use every tool of ${tool.slice(0, -2)}` };
  return tool.includes("*")
    ? { summary: `use every tool named like ${tool}` }
    : summarizePermission({ tool, reach: {} });
}

/** A workflow's `detail` has one permission for each of its `asks`. */
export function askLines({ kind, asks, detail }: Approval): AskLine[] {
  return asks.map((ask, index) => {
    if (kind !== "workflow") return { ...ask, ...summarizeText(ask.text) };
    const permission = (detail as Permission[])[index] as Permission;
    return "tool" in permission
      ? { ...ask, ...summarizePermission(permission) }
      : { ...ask, isTrigger: !("workflow" in permission) };
  });
}

export function isAmong(asks: readonly Ask[]): (ask: Ask) => boolean {
  const known = new Set(asks.map(({ text, effect }) => `${effect} ${text}`));
  return ({ text, effect }) => known.has(`${effect} ${text}`);
}

/** Text that starts with a tool's name stays in lower case. */
export function capitalize(text: string): string {
  return text.replace(/^[a-z](?=[a-z]* )/, (letter) => letter.toUpperCase());
}
