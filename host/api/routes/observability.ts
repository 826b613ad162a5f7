import { decodeJson } from "../../../mesh/format.ts";
import type { Mesh } from "../../../mesh/mesh.ts";
import type { Fleet } from "../../../mesh/presence.ts";
import * as api from "../../../proto/api/admin.ts";
import { ConnectionTest, ConnectionTestOptions } from "../../../proto/gateway/connection-test.ts";
import { ExplainQuery, Explanation } from "../../../proto/gateway/explanation.ts";
import { encodeGatewayRequest } from "../../../proto/gateway/rpc.ts";
import { SECOND } from "../../../proto/units.ts";
import { isOperator, requireAccess } from "../../core/auth/identity.ts";
import { existing } from "../../core/resources/resource.ts";
import type { Store } from "../../core/store/store.ts";
import { readAudit } from "../../observability/audit.ts";
import type { Exports } from "../../observability/export/exports.ts";
import type { LogIndex } from "../../observability/logs/log-index.ts";
import { searchLogs } from "../../observability/logs/search.ts";
import { fleetStatus, statusWithin } from "../../observability/status.ts";
import { type Route, route } from "../route.ts";
import { historyRoutes } from "./history.ts";

const EXPLAIN_TIMEOUT_MS = 15 * SECOND;
const TEST_TIMEOUT_MS = 120 * SECOND;

/** What happened, what would happen, and how the fleet is. */
export function observabilityRoutes(
  { documents }: Store,
  mesh: Mesh,
  fleet: Fleet,
  logIndex: LogIndex,
  exports: Exports,
): Route[] {
  return [
    route({
      id: "logs",
      method: "GET",
      path: "/logs",
      summary: "Search the whole fleet's logs",
      needs: "person",
      query: api.LogQuery,
      reply: api.LogPage,
      answer: ({ query, scope }) => searchLogs(logIndex, query, scope),
    }),
    route({
      id: "audit",
      method: "GET",
      path: "/audit",
      summary: "Read who changed what, oldest first",
      needs: "person",
      query: api.AuditQuery,
      reply: api.AuditPage,
      answer: ({ query, scope }) => readAudit(mesh.config, query, scope),
    }),
    ...historyRoutes(mesh.config, documents),
    route({
      id: "status",
      method: "GET",
      path: "/status",
      summary: "Show every process of the fleet, and how each export stands",
      needs: "person",
      reply: api.Status,
      async answer({ identity, workspace }) {
        const status = await fleetStatus(mesh, fleet, exports);
        const seesAll = isOperator(identity) || documents.list("workspace").length === 0;
        return seesAll ? status : statusWithin(status, workspace);
      },
    }),
    route({
      id: "connection.test",
      method: "POST",
      path: "/connections/:name/test",
      summary: "Try a connection from a gateway, and say which stage fails",
      needs: "admin",
      body: ConnectionTestOptions,
      reply: ConnectionTest,
      async answer({ identity, workspace, name, body }) {
        existing(documents, "connection", { workspace, name });
        const request = encodeGatewayRequest({
          op: "test",
          ...body,
          workspace,
          connection: name,
          caller: identity.caller.name,
        });
        return decodeJson(await mesh.requests.send({ tier: "gateway" }, request, { timeoutMs: TEST_TIMEOUT_MS }));
      },
    }),
    route({
      id: "explain",
      method: "POST",
      path: "/explain",
      summary: "Give a gateway's verdict on a URL, with no connection made. Only a person may ask for another caller",
      needs: "caller",
      body: ExplainQuery,
      reply: Explanation,
      async answer({ identity, workspace, body: { caller: name, ...question } }) {
        if (name !== undefined && name !== identity.caller.name) requireAccess(identity, "person");
        const caller =
          name === undefined ? { ...identity.caller, workspace } : existing(documents, "caller", { workspace, name });
        const request = encodeGatewayRequest({ op: "explain", ...question, caller });
        return decodeJson(await mesh.requests.send({ tier: "gateway" }, request, { timeoutMs: EXPLAIN_TIMEOUT_MS }));
      },
    }),
  ];
}
