import { z } from "zod";
import { rightsOfCaller } from "../../../access/rights.ts";
import { subjectIn } from "../../../access/workloads/id.ts";
import * as api from "../../../proto/api/admin.ts";
import { PageQuery, pickPage } from "../../../proto/api/paging.ts";
import { IssuerInfo } from "../../../proto/config/issuers.ts";
import { CallerName } from "../../../proto/config/oidc.ts";
import { Name } from "../../../proto/fields.ts";
import { deleteCaller, putCaller, updateCaller, viewOfCaller } from "../../core/resources/callers.ts";
import { listIssuers } from "../../core/resources/issuers.ts";
import { createToken, revokeToken, viewOfToken } from "../../core/resources/tokens.ts";
import { createWorkspace, deleteWorkspace, listWorkspaces } from "../../core/resources/workspaces.ts";
import type { Store } from "../../core/store/store.ts";
import type { LastUses } from "../../observability/last-use.ts";
import { type Route, route } from "../route.ts";
import { listOf, resourceRoutes } from "./resources.ts";

/** Callers, their tokens and issuers, and workspaces. */
export function accessRoutes(store: Store, lastUses: LastUses): Route[] {
  const { documents } = store;
  return [
    route({
      id: "whoami",
      method: "GET",
      path: "/whoami",
      summary: "Say whose token this is",
      needs: "caller",
      reply: api.Identity,
      answer({ identity: { caller, tokenId } }) {
        const { workspace, name, kind = "service", role } = caller;
        const { tools = [], workflows = [], agents = [] } = rightsOfCaller(caller);
        return { workspace, name, kind, role, subject: subjectIn(tokenId), rights: { tools, workflows, agents } };
      },
    }),
    ...resourceRoutes(store, {
      kind: "caller",
      schemas: { view: api.Caller, create: api.NewCaller, patch: api.CallerPatch },
      view: viewOfCaller,
      put: putCaller,
      update: updateCaller,
      remove: deleteCaller,
    }),
    route({
      id: "token.list",
      method: "GET",
      path: "/tokens",
      summary: "List tokens, without their values",
      needs: "person",
      query: PageQuery.extend({ caller: CallerName.optional() }),
      reply: listOf(api.TokenInfo),
      async answer({ workspace, query }) {
        const tokens = documents
          .list("token")
          .filter((token) => token.workspace === workspace && token.caller === (query.caller ?? token.caller));
        const page = pickPage(tokens, ({ id }) => id, query).map((token) => viewOfToken(documents, token));
        return { items: await lastUses.addTo(page) };
      },
    }),
    route({
      id: "token.create",
      method: "POST",
      path: "/tokens",
      summary: "Create a token, which is shown only this once",
      needs: "admin",
      body: api.NewToken,
      reply: api.IssuedToken,
      creates: true,
      answer: ({ workspace, body, change }) =>
        change(`create a token for ${body.caller}`, (transaction) => createToken(transaction, workspace, body)),
    }),
    route({
      id: "token.revoke",
      method: "POST",
      path: "/tokens/:id/revoke",
      summary: "Refuse the token with this id for good, open streams included",
      needs: "admin",
      reply: api.TokenInfo,
      answer: ({ scope, name, change }) =>
        change(`revoke token ${name}`, (transaction) => revokeToken(transaction, scope, name)),
    }),
    route({
      id: "issuer.list",
      method: "GET",
      path: "/issuers",
      summary: "List the issuers whose JWTs may stand for callers, with the ids of their keys",
      needs: "person",
      reply: listOf(IssuerInfo),
      answer: () => ({ items: listIssuers(documents) }),
    }),
    route({
      id: "workspace.list",
      method: "GET",
      path: "/workspaces",
      summary: "List the workspaces that the caller can see",
      needs: "person",
      reply: listOf(api.Workspace),
      answer: ({ scope }) => ({ items: listWorkspaces(documents).filter(({ name }) => name === (scope ?? name)) }),
    }),
    route({
      id: "workspace.create",
      method: "POST",
      path: "/workspaces",
      summary: "Create a workspace",
      needs: "operator",
      body: z.strictObject({ name: Name }),
      reply: api.Workspace,
      creates: true,
      answer: ({ body: { name }, change }) =>
        change(`create workspace ${name}`, (transaction) => createWorkspace(transaction, name)),
    }),
    route({
      id: "workspace.delete",
      method: "DELETE",
      path: "/workspaces/:name",
      summary: "Delete an empty workspace",
      needs: "operator",
      answer: ({ name, change }) =>
        change(`delete workspace ${name}`, (transaction) => deleteWorkspace(transaction, name)),
    }),
  ];
}
