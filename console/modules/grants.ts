/** What a module asks for and is given, in words. */

import type { ModuleInfo } from "../../client/index.ts";
import type { RightsSpec } from "../../proto/config/caller.ts";
import { type AskedGrants, type Grants, missingGrants } from "../../proto/module/grants.ts";

const TITLES = {
  network: "Hosts",
  files: "Folders",
  processes: "Programs",
  memory: "Memory",
  models: "Models",
  conversations: "Conversations",
} as const;
type Kind = keyof typeof TITLES;

export interface GrantRow {
  readonly title: string;
  readonly asked: readonly string[];
  readonly given: readonly string[];
  readonly isMissing: boolean;
}

function describeGrant(grant: AskedGrants[Kind] | Grants[Kind]): string[] {
  if (!grant || grant === true) return grant ? ["yes"] : [];
  return grant.map((each) => {
    const name = typeof each === "string" ? each : each.name;
    if (name === "*") return "whatever it is given";
    if (typeof each === "string") return name === "*:*" ? "any public host" : name;
    return `${name}${"path" in each ? ` at ${each.path}` : ""}${each.write ? ", to write" : ", to read"}`;
  });
}

export function grantsOf(module: ModuleInfo): GrantRow[] {
  const [asked, given] = [(module.asked ?? {}) as AskedGrants, module.given as Grants];
  const rows = (Object.keys(TITLES) as Kind[]).map((kind) => ({
    title: TITLES[kind],
    asked: describeGrant(asked[kind]),
    given: describeGrant(given[kind]),
    isMissing: missingGrants({ [kind]: asked[kind] }, given).length > 0,
  }));
  return rows.filter((row) => row.asked.length + row.given.length > 0);
}

const SOURCES = { mcp: "remote MCP server", openapi: "OpenAPI description" };

export function originOf({ builtIn, source, versions, package: packed }: ModuleInfo): string {
  if (source) return SOURCES[source.kind];
  return builtIn ? "built in" : versions ? "custom" : packed ? "pcx.yaml" : "MCP server";
}

/** The rights of a module or an agent, as text by label. */
export function describeRights(rights: RightsSpec): Record<string, string | undefined> {
  const connections = rights.connections?.map((right) =>
    typeof right === "string" ? right : right.allow ? `${right.name} (${right.allow.join(", ")})` : right.name,
  );
  return {
    Tools: rights.tools?.join(", "),
    Connections: connections?.join(", "),
    Hosts: rights.hosts?.join(", "),
    "Never these hosts": rights.denyHosts?.join(", "),
    "Inside ranges": rights.private?.join(", "),
    Models: rights.models?.join(", "),
    Folders: rights.dirs?.join(", "),
    Workflows: rights.workflows?.join(", "),
    Agents: rights.agents?.join(", "),
  };
}
