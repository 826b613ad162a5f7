/** What the HTTP API takes and gives for workflows and their runs. */
import { z } from "zod";
import { Ask } from "../api/approvals.ts";
import { FAILURE_CODES } from "../failure.ts";
import { checkedText, Name, numeric } from "../fields.ts";
import { isObject, type Json, type JsonObject } from "../module/json.ts";
import { MINUTE, parseDuration } from "../units.ts";
import { STEP_KINDS, WorkflowSource } from "./format.ts";

const AnyJson = z.unknown() as z.ZodType<Json>;
const AnyObject = z.custom<JsonObject>(isObject, "must be a JSON object").meta({ type: "object" });
const Failure = z.object({ code: z.enum(FAILURE_CODES), detail: z.string(), approval: z.string().optional() });
const Key = z.string().min(1).max(200);

const OPEN = ["pending", "running", "waiting"] as const;
export const Status = z.enum([...OPEN, "succeeded", "failed", "skipped", "simulated", "cancelled", "outcome_unknown"]);
export type Status = z.infer<typeof Status>;

export function hasEnded(status: Status): boolean {
  return !(OPEN as readonly Status[]).includes(status);
}

export const OUTCOMES = ["approved", "rejected", "expired"] as const;
export type Outcome = (typeof OUTCOMES)[number];

export const Checked = z.object({ name: z.string(), asks: z.array(Ask) });
export type Checked = z.infer<typeof Checked>;

export const Added = Checked.extend({
  version: z.number(),
  approval: z.string().nullable().describe("The request that it waits for. Null when none is needed."),
});
export type Added = z.infer<typeof Added>;

export const Workflow = z.object({
  workspace: z.string(),
  name: z.string(),
  description: z.string().optional(),
  owner: z.enum(["file", "api"]),
  status: z.enum(["active", "paused", "unapproved"]),
  active: z.number().optional().describe("The version that new runs get."),
  latest: z.number(),
  approved: z.string().optional().describe("The approval in force."),
  approval: z.string().nullable().describe("The request that the latest version waits for."),
  triggers: z.array(z.string()),
  nextRunAt: z.string().optional(),
});
export type Workflow = z.infer<typeof Workflow>;

export const WorkflowQuery = z.strictObject({
  version: numeric(z.int().min(1)).optional().describe("Default: the latest."),
});
export type WorkflowQuery = z.infer<typeof WorkflowQuery>;

export const GraphStep = z.object({
  id: z.string(),
  kind: z.enum(STEP_KINDS),
  does: z.string(),
  needs: z.array(z.string()),
  until: z.string().optional().describe("Of a repeat, what ends it."),
});
export type GraphStep = z.infer<typeof GraphStep>;

export const WorkflowDetail = Workflow.extend({
  version: z.number(),
  source: z.string(),
  asks: z.array(Ask),
  inputs: AnyObject.describe("A JSON Schema."),
  steps: z.array(GraphStep),
  versions: z.array(z.object({ number: z.number(), hash: z.string(), addedBy: z.string(), addedAt: z.string() })),
});
export type WorkflowDetail = z.infer<typeof WorkflowDetail>;

export const NewWebhookSecret = z.strictObject({
  secret: z.string().min(16).max(500).optional().describe("Default: a new one."),
});
export const Webhook = z.object({
  path: z.string().describe("On the admin listener."),
  secret: z.string().optional().describe("If pcx made it. Shown this once."),
});
export type Webhook = z.infer<typeof Webhook>;

export const NewRun = z.strictObject({
  inputs: AnyObject.optional(),
  dry: z.boolean().optional().describe("Of the latest version, approved or not."),
  source: WorkflowSource.shape.source.optional().describe("For a dry run: this text, in place of a stored version."),
  version: z.int().min(1).optional().describe("Start only if this is the version that would run."),
  idempotencyKey: Key.optional().describe("A second start with the same key gives the first run."),
});
export type NewRun = z.infer<typeof NewRun>;

export const RunSummary = z.object({
  id: z.string(),
  workspace: z.string(),
  workflow: z.string(),
  version: z.number().describe("0 for a dry run of a text that is not stored."),
  status: Status,
  dry: z.boolean(),
  held: z
    .boolean()
    .optional()
    .describe("It was restored from a backup, and waits for a person to resume or cancel it."),
  startedBy: z.string(),
  startedAt: z.string(),
  endedAt: z.string().optional(),
  parent: z.string().optional().describe("The run that called it."),
  error: Failure.optional(),
});
export type RunSummary = z.infer<typeof RunSummary>;

export const StartedRun = RunSummary.extend({
  replayed: z
    .literal(true)
    .optional()
    .describe(
      "An earlier start had this idempotency key. This is its run, whose inputs may differ from those sent now.",
    ),
});
export type StartedRun = z.infer<typeof StartedRun>;

export const StepLogLine = z.object({
  at: z.string(),
  level: z.string(),
  module: z.string(),
  message: z.string(),
  fields: AnyObject.optional(),
});
export type StepLogLine = z.infer<typeof StepLogLine>;

const Work = z.object({
  status: Status,
  outcome: z
    .enum(OUTCOMES)
    .optional()
    .describe("Of a decision, or of a signal that never came. The step succeeds whatever this is."),
  question: z.string().optional().describe("Of a decision, as it was asked."),
  tool: z.string().optional(),
  input: AnyJson.optional(),
  output: AnyJson.optional(),
  error: Failure.optional(),
  log: z.array(StepLogLine),
  attempts: z.array(z.object({ startedAt: z.string(), endedAt: z.string().optional(), error: Failure.optional() })),
  startedAt: z.string().optional(),
  endedAt: z.string().optional(),
  wakesAt: z.string().optional(),
  approval: z.string().optional().describe("The question that it asks."),
  run: z.string().optional().describe("The run that it called."),
  omitted: z.array(z.string()).optional().describe("Values too large for this reply. Ask for the step alone."),
});
const RepeatedWork = Work.extend({
  rounds: z
    .array(Work.omit({ output: true }))
    .optional()
    .describe("Of a repeat, those that have begun. `output` lists their outputs."),
});
export const RunStep = RepeatedWork.extend({
  items: z.array(RepeatedWork).optional().describe("Of a forEach, those that have begun."),
});
export type RunStep = z.infer<typeof RunStep>;

export const Run = RunSummary.extend({
  revision: z.number().describe("Rises with each change."),
  inputs: AnyJson,
  trigger: AnyJson,
  outputs: AnyJson.optional(),
  steps: z.record(z.string(), RunStep),
});
export type Run = z.infer<typeof Run>;

export const OutlineStep = GraphStep.extend({
  ...Work.pick({ status: true, outcome: true, error: true, startedAt: true, endedAt: true }).shape,
  items: z
    .object({
      count: z.number(),
      begun: z.number(),
      ended: z.number(),
      failed: z.array(z.number()).describe("The indexes of the first 100."),
    })
    .optional()
    .describe("Of a forEach."),
  rounds: z.number().optional().describe("Of a repeat, how many have begun."),
});
export type OutlineStep = z.infer<typeof OutlineStep>;

export const RunOutline = RunSummary.extend({
  revision: Run.shape.revision,
  resumedAt: z.string().optional().describe("When it was last resumed."),
  steps: z.array(OutlineStep),
});
export type RunOutline = z.infer<typeof RunOutline>;

export const RunValues = Run.pick({ inputs: true, trigger: true, outputs: true });
export type RunValues = z.infer<typeof RunValues>;

const LongPollWait = checkedText((text) =>
  (parseDuration(text) ?? Infinity) <= MINUTE ? undefined : "write a duration of up to 60s",
);

export const RunQuery = z.strictObject({
  wait: LongPollWait.optional().describe("Answer when the run has ended, or after this long."),
  step: z.string().optional().describe("Only this step, item or round, such as fetch[3] or pages#3."),
  brief: z.stringbool().optional().describe("Leave out the inputs and outputs of steps."),
});
export type RunQuery = z.infer<typeof RunQuery>;

export const ChangesQuery = z.strictObject({
  after: numeric(z.int().min(0)).optional().describe("A revision. Default: from the start."),
  wait: LongPollWait.optional().describe("Answer when there is a change, or after this long."),
});
export type ChangesQuery = z.infer<typeof ChangesQuery>;
export const Changes = z.object({
  revision: z.number(),
  items: z
    .array(z.object({ step: z.string().optional(), status: Status, at: z.string(), error: Failure.optional() }))
    .describe("Oldest first. With no step, of the run itself."),
});
export type Changes = z.infer<typeof Changes>;

export const RunsQuery = z.strictObject({
  workflow: Name.optional(),
  status: Status.optional(),
  dry: z.stringbool().optional().describe("Only dry runs, or only real ones."),
  held: z.stringbool().optional().describe("Only the runs that a restore holds, or only the others."),
  before: Key.optional().describe("The `next` of the page before."),
  limit: numeric(z.int().min(1).max(1000)).optional().describe("Default: 50."),
});
export type RunsQuery = z.infer<typeof RunsQuery>;
export const RunsPage = z.object({
  items: z.array(RunSummary).describe("Newest first. A page can be short, or empty, while there is a `next`."),
  next: z.string().optional(),
});
export type RunsPage = z.infer<typeof RunsPage>;

export const Signal = z.strictObject({
  signal: Name,
  payload: AnyJson.optional(),
  idempotencyKey: Key.optional().describe("A second signal with the same key is dropped."),
});
export type Signal = z.infer<typeof Signal>;

export const Resumption = z.strictObject({
  outputs: AnyObject.optional().describe("By step: take it as done, with this output, and do not send it again."),
});
export type Resumption = z.infer<typeof Resumption>;
