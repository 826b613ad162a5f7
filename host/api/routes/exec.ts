import { gatewaysFor } from "../../../mesh/gateway-addresses.ts";
import type { Fleet } from "../../../mesh/presence.ts";
import { IssuedToken, TokenInfo } from "../../../proto/api/admin.ts";
import * as api from "../../../proto/exec/api.ts";
import { requireAccess } from "../../core/auth/identity.ts";
import { requireNoPerson, surroundingsOf } from "../../core/resources/exec-profile.ts";
import { ExecTokens } from "../../core/resources/exec-tokens.ts";
import { existing } from "../../core/resources/resource.ts";
import type { Store } from "../../core/store/store.ts";
import type { LogIndex } from "../../observability/logs/log-index.ts";
import { endOfRefusals, refusalsOf } from "../../observability/logs/refusals.ts";
import { type Route, route } from "../route.ts";

/** What `pcx exec` needs before, during and after a run. */
export function execRoutes(
  { documents }: Store,
  fleet: Fleet,
  logIndex: LogIndex,
  publicUrl: () => string | undefined,
): Route[] {
  const tokens = new ExecTokens(documents);
  return [
    route({
      id: "exec.profile",
      method: "POST",
      path: "/exec/profile",
      summary: "Give the gateways and variables for a caller's program. Only an admin may ask for another caller",
      needs: "caller",
      body: api.ExecQuery,
      reply: api.ExecProfile,
      async answer({ identity, workspace, origin, body: { caller: name = identity.caller.name, addresses = [] } }) {
        const isOwn = name === identity.caller.name;
        if (!isOwn) requireAccess(identity, "admin");
        const caller = isOwn ? identity.caller : existing(documents, "caller", { workspace, name });
        requireNoPerson(caller);
        const outside = { hostname: new URL(origin).hostname, publicUrl: publicUrl() };
        const reports = fleet.live().map(({ report }) => report);
        const gateways = gatewaysFor(reports, { addresses, outside });
        const cursor = await endOfRefusals(logIndex, workspace);
        return { workspace, caller: name, cursor, gateways, ...surroundingsOf(documents, caller) };
      },
    }),
    route({
      id: "exec.createToken",
      method: "POST",
      path: "/exec/tokens",
      summary: "Create a short-lived token for one run, shown only this once. Only an admin may name another caller",
      needs: "caller",
      body: api.NewExecToken,
      reply: IssuedToken,
      creates: true,
      answer: ({ identity, workspace, body, change }) =>
        change(`start pcx exec as ${body.caller}`, tokens.creation(identity, workspace, body)),
    }),
    route({
      id: "exec.renewToken",
      method: "POST",
      path: "/exec/tokens/:id/renew",
      summary: "Move the expiry of a run's token. It needs an admin, or the token that started the run",
      needs: "caller",
      body: api.ExecTokenLife,
      reply: TokenInfo,
      answer: ({ identity, workspace, name, body, change }) =>
        change(`renew token ${name}`, tokens.renewal(identity, workspace, name, body)),
    }),
    route({
      id: "exec.deleteToken",
      method: "DELETE",
      path: "/exec/tokens/:id",
      summary: "End a run's token, open streams included. It needs an admin, or the token that started the run",
      needs: "caller",
      answer: ({ identity, workspace, name, change }) =>
        change(`end pcx exec with token ${name}`, tokens.deletion(identity, workspace, name)),
    }),
    route({
      id: "exec.refusals",
      method: "GET",
      path: "/exec/refusals",
      summary: "List what the asking token was refused",
      needs: "caller",
      query: api.RefusalQuery,
      reply: api.ExecRefusals,
      answer: ({ identity, query }) => refusalsOf(logIndex, identity, query.cursor),
    }),
  ];
}
