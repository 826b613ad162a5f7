import { Effect, Module } from "../../bindings/typescript/index.ts";
import type { Approval, ApprovalQuery } from "../../proto/api/approvals.ts";

const RPC = "/pcx.approvals.v1.Approvals";

/** The host's approvals, without the means to decide one. */
export interface ApprovalsView {
  list(workspace: string, query: ApprovalQuery): Promise<Approval[]>;
  get(workspace: string, id: string): Promise<Approval>;
}

export function createApprovalsModule(approvals: ApprovalsView): Module {
  return new Module({
    id: "post-cortex.approvals",
    version: "1.0.0",
    description: "Shows what waits for a person. It decides nothing.",
    proto: new URL("proto/approvals.proto", import.meta.url),
  })
    .tool<{ after?: string }>(`${RPC}/List`, { effect: Effect.READ }, async (ctx, { after }) => ({
      approvals: (await approvals.list(ctx.workspace, { after })).map(shown),
    }))
    .tool<{ id: string }>(`${RPC}/Get`, { effect: Effect.READ, required: ["id"] }, async (ctx, { id }) =>
      shown(await approvals.get(ctx.workspace, id)),
    );
}

function shown(approval: Approval): object {
  const { id, kind, subject, status, asks, added, removed, askedBy, askedAt, expiresAt, decidedBy, comment } = approval;
  return { id, kind, subject, status, asks, added, removed, askedBy, askedAt, expiresAt, decidedBy, comment };
}
