import type { Command } from "commander";
import type { Approval } from "../../client/index.ts";
import type { Ask } from "../../proto/api/approvals.ts";
import { type HeldRequest, heldRequestOf } from "../../proto/api/held-request.ts";
import { escapeInvisible } from "../../proto/visible-text.ts";
import { count, hostAction } from "../action.ts";
import { linesOf } from "../output.ts";
import { describeReview, reviewFor } from "./custom-modules.ts";

const PAGE = 1000;
const VERBS = {
  approve: "approve a request, say yes to a step's question, or release what a restore holds",
  reject: "reject a request, say no to a step's question, or cancel what a restore holds",
  withdraw: "take an approval back, from runs under way too",
} as const;

export function addApprovalCommands(program: Command): void {
  program
    .command("approvals [id]")
    .description("list what waits for a person, or show one request")
    .option("--all", "also what has been decided")
    .action(
      hostAction<{ all?: boolean }>(async ({ client, options, output }, id) => {
        if (id) {
          const approval = await client.approvals.get(id);
          const review = approval.kind === "module" ? await reviewFor(client, approval.subject, id) : undefined;
          const code = review ? ["", ...describeReview(review)] : [];
          return output.one({ ...approval, review }, [...describeApproval(approval), ...code]);
        }
        const status = options.all ? "all" : "pending";
        const all: Approval[] = [];
        for (let page: Approval[] | undefined; !page || page.length === PAGE; all.push(...page))
          page = await client.approvals.list({ status, after: page?.at(-1)?.id, limit: PAGE });
        if (all.length === 0 && !output.json) output.note("Nothing waits for a decision.");
        all.sort((a, b) => Date.parse(a.askedAt) - Date.parse(b.askedAt));
        await output.many(all, (approval) => [...describeApproval(approval), ""]);
      }),
    );

  for (const verb of ["approve", "reject", "withdraw"] as const) {
    program
      .command(`${verb} <id>`)
      .description(VERBS[verb])
      .option("-m, --comment <text>", "kept with the decision")
      .option("--if-version <number>", "only if the request is about this version of its workflow", count)
      .action(
        hostAction<{ comment?: string; ifVersion?: number }>(
          async ({ client, options: { comment, ifVersion }, output }, id) =>
            output.many([await client.approvals[verb](id, { comment, version: ifVersion })], describeApproval),
        ),
      );
  }
}

/** `+` is new since the last approval, and `-` is no longer asked. */
export function describeApproval(approval: Approval): string[] {
  const { id, kind, subject, status, askedBy, comment, asks, added, removed } = approval;
  const isNew = new Set(added.map(({ text }) => text));
  const line = (sign: string, { text, effect }: Ask): string =>
    `  ${sign} ${escapeInvisible(text)}${effect ? `  [${effect}]` : ""}`;
  const held = heldRequestOf(approval);
  return [
    `${id}  ${kind} ${subject}  ${stateOf(approval)}  (asked by ${askedBy.join(", ")})`,
    ...asks.map((ask) => line(isNew.has(ask.text) ? "+" : " ", ask)),
    ...removed.map((ask) => line("-", ask)),
    ...(approval.version && status === "pending" ? [`  for version ${approval.version}`] : []),
    ...(held ? describeHeld(id, held) : []),
    ...(approval.usedAt ? [`  used at ${approval.usedAt}`] : []),
    ...(approval.approvers && status === "pending" ? [`  only ${approval.approvers.join(" or ")} may decide`] : []),
    ...(comment ? [`  "${comment}"`] : []),
  ];
}

function stateOf({ status, decidedBy, expiresAt }: Approval): string {
  if (!decidedBy) return expiresAt && status === "pending" ? `${status}, until ${expiresAt}` : status;
  return status === "superseded" || status === "expired"
    ? `approved by ${decidedBy}, then ${status}`
    : `${status} by ${decidedBy}`;
}

/** Each line of the body is marked, so that none can pass for one of pcx's own. */
function describeHeld(id: string, { sender, run, method, url, headers = [], body, omitted }: HeldRequest): string[] {
  return [
    ...(sender ? [`by ${sender}${run ? `, in ${run}` : ""}`] : []),
    ...(url ? [`${method} ${url}`] : []),
    ...headers.map(([name, value]) => `${name}: ${value}`),
    ...linesOf(body).map((line) => `| ${line}`),
    ...(omitted ? [`and ${omitted} more characters, which \`pcx approvals ${id}\` shows`] : []),
  ].map((line) => `    ${line}`);
}
