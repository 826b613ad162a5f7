import type { ConfigLog } from "../../../mesh/mesh.ts";
import { CommitPage, CommitQuery, HistoryPage, HistoryQuery } from "../../../proto/api/history.ts";
import type { Documents } from "../../../proto/config/documents.ts";
import { isOperator } from "../../core/auth/identity.ts";
import { type CanSee, readCommit, readHistory } from "../../observability/history.ts";
import { type Route, type RouteRequest, route } from "../route.ts";

/** What belongs to no workspace, such as a node or the key, is shown to operators in each. */
function sightOf({ scope, identity }: RouteRequest): CanSee {
  return (workspace) => (workspace === undefined ? isOperator(identity) : workspace === (scope ?? workspace));
}

export function historyRoutes(config: ConfigLog, documents: Documents): Route[] {
  return [
    route({
      id: "commit.list",
      method: "GET",
      path: "/commits",
      summary: "Search the audit log, newest first, without the values that changed",
      needs: "person",
      query: HistoryQuery,
      reply: HistoryPage,
      answer: (request) => readHistory(config, documents, request.query, sightOf(request)),
    }),
    route({
      id: "commit.get",
      method: "GET",
      path: "/commits/:sequence",
      summary: "Show the commit with this sequence, and a page of its changes",
      needs: "person",
      query: CommitQuery,
      reply: CommitPage,
      answer: (request) => readCommit(config, request.name, request.query, sightOf(request)),
    }),
  ];
}
