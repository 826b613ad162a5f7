/** What a person is asked to decide, as the API shows it. */
import { z } from "zod";
import { Approvers } from "../config/approvers.ts";
import { numeric, PositiveWait, Wait } from "../fields.ts";
import { Effect } from "../module/declaration.ts";

export const Ask = z.object({
  text: z.string().describe("One thing that is asked for, in plain words."),
  effect: z.enum(Effect).optional(),
});
export type Ask = z.infer<typeof Ask>;

const KINDS = ["workflow", "module", "tool-list", "agent", "step", "call", "request", "restore"] as const;
const STATUSES = ["pending", "approved", "rejected", "withdrawn", "superseded", "expired"] as const;

export const Approval = z.object({
  id: z.string(),
  workspace: z.string(),
  kind: z
    .string()
    .describe(
      "What asks: `workflow` for what it may call, `module` for a version of a custom one, `tool-list` for an MCP server, `agent` for its definition, `step` for one run's question, `call` for one tool call, `request` for one request that a `confirm` rule holds, or `restore` for a workflow's restored runs or schedule.",
    ),
  subject: z.string().describe("In whose name it is asked."),
  status: z.enum(STATUSES),
  hash: z.string().describe("Of all that is asked, which never changes."),
  version: z
    .number()
    .optional()
    .describe("Of a workflow: the one that is decided on. A newer one that asks for the same takes its place."),
  asks: z.array(Ask),
  added: z.array(Ask).describe("Asked now, and not in the approval `previous`."),
  removed: z.array(Ask).describe("In that approval, and no longer asked."),
  detail: z.unknown().optional().describe("The same request for programs, in its kind's own form."),
  previous: z
    .string()
    .optional()
    .describe("The approval in force: now if this one is pending, or else when it was decided."),
  approvers: z.array(z.string()).optional().describe("If only these people or groups may decide."),
  askedBy: z.array(z.string()).describe("The callers whose changes led to it."),
  askedAt: z.string(),
  expiresAt: z.string().optional(),
  decidedBy: z.string().optional(),
  decidedAt: z.string().optional(),
  comment: z.string().optional(),
  usedAt: z.string().optional().describe("When the one request or call that this yes was for went ahead."),
});
export type Approval = z.infer<typeof Approval>;

export const ApprovalQuery = z.strictObject({
  status: z
    .enum([...STATUSES, "all", "closed"])
    .optional()
    .describe("Default: pending. `closed` is all others, the last to be decided or asked first."),
  kind: z.string().optional(),
  subject: z.string().optional(),
  order: z.enum(["id", "oldest"]).optional().describe("Unless `closed`. `oldest` goes by `askedAt`. Default: id."),
  after: z.string().max(200).optional().describe("The id that ended the page before."),
  limit: numeric(z.int().min(1).max(1000)).optional().describe("Default: 200."),
});
export type ApprovalQuery = z.infer<typeof ApprovalQuery>;

export const Decision = z.strictObject({
  comment: z.string().max(2000).optional(),
  hash: z.string().optional().describe("Decide only if this is the request's hash."),
  version: z.int().min(1).optional().describe("Decide only if the request is about this version of its workflow."),
});
export type Decision = z.infer<typeof Decision>;

export const ApprovalPolicy = z.strictObject({
  secondPerson: z.boolean().optional().describe("Nobody may approve what they themselves asked for."),
  hold: Wait.optional().describe("How long a request that needs a yes is held before it gets 403. Default: 30s."),
  expires: PositiveWait.optional().describe("How long the question of a `confirm` rule stays open. Default: 24h."),
  approvers: z
    .partialRecord(z.enum(KINDS), Approvers)
    .optional()
    .describe("By kind of approval: who may decide one that names no approvers of its own."),
});
export type ApprovalPolicy = z.infer<typeof ApprovalPolicy>;

/** Where one subject stands. It outlasts the subject, so that a new one of the same name inherits nothing. */
export interface SubjectDocument {
  readonly workspace: string;
  readonly approved?: string | undefined;
  readonly pending?: string | undefined;
  /** Lets work that began under an approval tell whether one was withdrawn since. */
  readonly withdrawals: number;
  /** The requests that are kept, oldest first. */
  readonly requests: readonly string[];
}
