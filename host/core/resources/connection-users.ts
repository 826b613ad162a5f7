import { matchesName } from "../../../access/wildcards.ts";
import type { ConnectionUser } from "../../../proto/api/admin.ts";
import type { Documents, Named } from "../../../proto/config/documents.ts";
import { managerOf } from "../../../proto/config/secret-reference.ts";
import { connectionSourceOf } from "../../../proto/module/on-connection.ts";
import type { Permission, WorkflowDocument } from "../../../proto/workflow/documents.ts";
import { existing } from "./resource.ts";

type Reacher = [kind: ConnectionUser["kind"], name: string, connections: readonly (string | undefined)[]];

function namesIn(rights: readonly (string | { readonly name: string })[] = []): string[] {
  return rights.map((right) => (typeof right === "string" ? right : right.name));
}

/** A model is CONNECTION/MODEL, or else an alias, which is listed by itself. */
function providersOf(models: readonly string[] = []): string[] {
  return models.filter((model) => model.includes("/")).map((model) => model.slice(0, model.indexOf("/")));
}

/** What would lose the connection if it were deleted. Admins, who have every connection, are left out. */
export function usersOfConnection(
  documents: Documents,
  connection: Named,
  approvedFor: (workflow: WorkflowDocument) => readonly Permission[],
): ConnectionUser[] {
  const { workspace, name: wanted, reservedFor } = existing(documents, "connection", connection);
  function* reachers(): Generator<Reacher> {
    for (const { name, connections } of documents.list("caller", workspace))
      yield ["caller", name, namesIn(connections)];
    for (const workflow of documents.list("workflow", workspace)) {
      const reaches = approvedFor(workflow).flatMap((each) => ("reach" in each ? [each.reach] : []));
      const named = reaches.flatMap((reach) => [...(reach.connection ?? []), ...providersOf(reach.model)]);
      yield ["workflow", workflow.name, named];
    }
    for (const { name, active } of documents.list("agent", workspace))
      if (active) yield ["agent", name, [...namesIn(active.connections), ...providersOf([active.model])]];
    for (const module of documents.list("module", workspace))
      yield ["module", module.name, [...namesIn(module.connections), connectionSourceOf(module)?.connection]];
    for (const { name, number, connections } of documents.list("module-version", workspace))
      if (documents.get("custom-module", workspace, name)?.serving === number)
        yield ["module", name, namesIn(connections)];
    for (const { name, targets } of documents.list("alias", workspace)) yield ["alias", name, providersOf(targets)];
    for (const each of documents.list("export", workspace)) yield ["export", each.name, [each.connection]];
    for (const rule of documents.get("notify", workspace)?.rules ?? [])
      yield ["notify", rule.on.join(", "), [rule.connection]];
    for (const { name, references = {} } of documents.list("connection", workspace))
      yield ["connection", name, Object.values(references).map(managerOf)];
  }
  return [...reachers()].flatMap(([kind, name, connections]) => {
    if (connections.includes(wanted)) return { kind, name };
    // No wildcard gives a reserved connection.
    const pattern = reservedFor ? undefined : connections.find((each) => each && matchesName(each, wanted));
    return pattern ? { kind, name, pattern } : [];
  });
}
