import type { RightsSpec } from "../../proto/config/caller.ts";

/** What a module or an agent may reach, by label. */
export function rightsInWords(rights: RightsSpec): Record<string, string | undefined> {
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
