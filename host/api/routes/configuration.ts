import { z } from "zod";
import { type Change, MAX_COMMIT_BYTES, type State } from "../../../mesh/mesh.ts";
import * as api from "../../../proto/api/admin.ts";
import { Manifest } from "../../../proto/config/manifest.ts";
import type { DeclaredConnection } from "../../../proto/config/templates.ts";
import { applyManifest } from "../../apply/apply.ts";
import type { DeferredWorkflows } from "../../apply/deferred-workflows.ts";
import { authorOf } from "../../core/auth/identity.ts";
import type { Modules } from "../../core/modules.ts";
import { usersOfConnection } from "../../core/resources/connection-users.ts";
import { putConnection, setSecret, updateConnection, viewOfConnection } from "../../core/resources/connections.ts";
import { removeWithSwitch } from "../../core/resources/resource.ts";
import { listSecrets } from "../../core/resources/secret-list.ts";
import { differenceOf } from "../../core/store/difference.ts";
import type { Store } from "../../core/store/store.ts";
import type { Transaction } from "../../core/store/transaction.ts";
import { approvedPermissions } from "../../workflows/versions/versions.ts";
import type { Workflows } from "../../workflows/workflows.ts";
import { type Route, route } from "../route.ts";
import { listOf, resourceRoutes } from "./resources.ts";

/** The file, connections, and their secrets. */
export function configurationRoutes(
  store: Store,
  state: State,
  modules: Modules,
  workflows: Workflows,
  deferredWorkflows: DeferredWorkflows,
): Route[] {
  return [
    route({
      id: "apply",
      method: "POST",
      path: "/apply",
      summary: "Apply what pcx.yaml declares, with its values filled in, whole or not at all",
      needs: "operator",
      query: z.strictObject({ dry: api.Flag.describe("Only show the difference.") }),
      body: Manifest,
      maxBodyBytes: MAX_COMMIT_BYTES,
      reply: api.Applied,
      async answer({ query: { dry = false }, body, change, identity }) {
        await modules.prepare(body, dry);
        const prepared = await workflows.prepare(body, authorOf(identity), dry);
        const edit = (transaction: Transaction): Change[] => {
          prepared.edit(transaction);
          const changes = applyManifest(transaction, body);
          if (!dry) deferredWorkflows.cancel();
          return changes;
        };
        const changes = await (dry ? store.preview(edit) : change("apply", edit));
        return {
          dry,
          deferred: prepared.waits.join("\n") || undefined,
          changes: changes.filter(({ key }) => !/^(secrets-key|approval-subject)/.test(key)).map(differenceOf),
        };
      },
    }),
    ...resourceRoutes(store, {
      kind: "connection",
      schemas: { view: api.Connection, create: api.NewConnection, patch: api.ConnectionPatch },
      view: viewOfConnection,
      put: (transaction, named, declared) => putConnection(transaction, named, declared as DeclaredConnection),
      update: updateConnection,
      remove: (transaction, target) => removeWithSwitch(transaction, "connection", target),
    }),
    route({
      id: "connection.users",
      method: "GET",
      path: "/connections/:name/users",
      summary: "List all that has been given a connection, or sends on it",
      needs: "person",
      reply: listOf(api.ConnectionUser),
      answer: (request) => ({
        items: usersOfConnection(store.documents, request, (workflow) =>
          approvedPermissions(store.documents, workflow),
        ),
      }),
    }),
    route({
      id: "template.list",
      method: "GET",
      path: "/templates",
      summary: "Name the templates that a connection can extend",
      needs: "person",
      reply: listOf(z.object({ name: z.string() })),
      answer: ({ workspace }) => ({ items: store.documents.list("template", workspace).map(({ name }) => ({ name })) }),
    }),
    route({
      id: "secret.list",
      method: "GET",
      path: "/secrets",
      summary: "List the connections' secrets, without their values",
      needs: "person",
      reply: listOf(api.SecretInfo),
      answer: async ({ workspace }) => ({ items: await listSecrets(store, state, workspace) }),
    }),
    route({
      id: "secret.set",
      method: "PUT",
      path: "/connections/:name/secret",
      summary: "Replace a connection's token or password",
      needs: "admin",
      body: api.SecretValue,
      answer: (request) =>
        request.change(`set the secret of connection ${request.name}`, (transaction) =>
          setSecret(transaction, request, request.body.value),
        ),
    }),
  ];
}
