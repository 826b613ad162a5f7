import { Approval, ApprovalQuery, Decision } from "../../../proto/api/approvals.ts";
import type { Approvals, Verb } from "../../core/approvals/approvals.ts";
import { asShownTo } from "../../core/approvals/held-requests.ts";
import { type Route, route } from "../route.ts";
import { listOf } from "./resources.ts";

export function approvalRoutes(approvals: Approvals): Route[] {
  const decision = (verb: Verb, summary: string): Route =>
    route({
      id: `approval.${verb}`,
      method: "POST",
      path: `/approvals/:id/${verb}`,
      summary,
      needs: "approver",
      body: Decision,
      reply: Approval,
      answer: ({ identity, workspace, name, body }) => approvals.decide(identity, workspace, name, verb, body),
    });
  return [
    route({
      id: "approval.list",
      method: "GET",
      path: "/approvals",
      summary: "List what waits for a person, or what was decided",
      needs: "person",
      query: ApprovalQuery,
      reply: listOf(Approval),
      answer: async ({ identity, workspace, query }) => ({
        items: (await approvals.list(workspace, query)).map((approval) => asShownTo(identity, approval)),
      }),
    }),
    route({
      id: "approval.get",
      method: "GET",
      path: "/approvals/:id",
      summary: "Show a request, with its difference from what was approved before",
      needs: "person",
      reply: Approval,
      answer: async ({ identity, workspace, name }) => asShownTo(identity, await approvals.get(workspace, name)),
    }),
    decision("approve", "Approve a pending request"),
    decision("reject", "Reject a pending request. What was approved before stays in force"),
    decision("withdraw", "Take an approval back, from work under way too"),
  ];
}
