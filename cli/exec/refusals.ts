/** Tells a person what a run was refused. The program chose the hosts and paths, so each is text and never a pattern. */
import { dump } from "js-yaml";
import type { ExecProfile, ExecRefusal, ExecRefusals } from "../../proto/exec/api.ts";
import { DEFAULT_WORKSPACE, Name } from "../../proto/fields.ts";
import { formatEndpoint } from "../../proto/http.ts";

const MAX_SHOWN_LENGTH = 400;
/** With no `*` or `%2a`, which would allow more than was asked, and no `$`, which would read a variable or a file. */
const LITERAL_HOST = /^([\w-]+(\.[\w-]+)*|[\da-f]*:[\da-f:.]+)$/;
const LITERAL_PATH = /^(?!.*%2a)\/[\w!&'()+,./:;=@~%-]{0,300}$/i;

/** An item for the list under these keys, or `true` for a switch. */
type Addition = readonly [keys: readonly string[], item: unknown];

export function describeRefusals(
  { items, more }: ExecRefusals,
  who: Pick<ExecProfile, "workspace" | "caller">,
): string[] {
  if (items.length === 0) return [];
  const listed = items.map(({ count, detail }) => {
    const why = detail.replace(/^denied: /, "").slice(0, MAX_SHOWN_LENGTH);
    return `  ${count > 1 ? `${count} times: ` : ""}${why}`;
  });
  const additions = items.flatMap((refusal) => additionsFor(refusal, who.caller));
  return [
    `pcx exec: caller ${who.caller} was refused:`,
    ...listed,
    ...(more ? [`  and maybe more, which \`pcx logs --denied --caller ${who.caller}\` shows`] : []),
    ...(additions.length > 0 ? ["To allow what you trust, add it to these lists in pcx.yaml:"] : []),
    ...yamlOf(additions, who.workspace),
  ];
}

function additionsFor(refusal: ExecRefusal, caller: string): Addition[] {
  const { rule, detail, connection = "", method, host = "", port = 0, path = "" } = refusal;
  const own = (key: string): string[] => ["callers", caller, key];
  if (rule === "hosts" && LITERAL_HOST.test(host)) {
    const toHosts: Addition = [own("hosts"), formatEndpoint({ host, port }).replace(/:(80|443)$/, "")];
    // An allowed host's tunnels are opaque, so a connection on the same origin would lose its key.
    return detail.includes("below the url of no connection") ? [toHosts, [own("intercept"), true]] : [toHosts];
  }
  if (!Name.safeParse(connection).success) return [];
  if (rule === "connections") return [[own("connections"), connection]];
  if (!LITERAL_PATH.test(path) || !/^[A-Z-]+$/.test(method ?? "")) return [];
  const allow = `${method} ${path}`;
  if (rule === "caller's allow") return [[own("connections"), { name: connection, allow: [allow] }]];
  // A provider with no list allows its model calls, which a list of this one rule would take away.
  const hasList = detail.includes("matches no rule");
  return rule === "connection's allow" && hasList ? [[["connections", connection, "allow"], allow]] : [];
}

function yamlOf(additions: readonly Addition[], workspace: string): string[] {
  const root: Record<string, unknown> = {};
  for (const [keys, item] of additions) {
    const path = workspace === DEFAULT_WORKSPACE ? [...keys] : ["workspaces", workspace, ...keys];
    const last = path.pop() as string;
    let parent = root;
    for (const key of path) {
      if (!Object.hasOwn(parent, key)) parent[key] = {};
      parent = parent[key] as typeof root;
    }
    parent[last] = item === true ? item : [...new Set([...((parent[last] ?? []) as unknown[]), item])];
  }
  return additions.length > 0 ? dump(root, { lineWidth: -1 }).trimEnd().split("\n") : [];
}
