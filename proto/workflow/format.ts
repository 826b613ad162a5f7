/** The workflow file. The JSON Schema for editors is made from this. */
import { z } from "zod";
import { Approvers } from "../config/approvers.ts";
import { FAILURE_CODES } from "../failure.ts";
import { checkedText, Duration, keyword, lowerCased, Name, numeric, Wait } from "../fields.ts";
import { isJsonNumber } from "../json.ts";
import { isObject, type Json } from "../module/json.ts";
import { MiB } from "../units.ts";

export const MAX_SOURCE_BYTES = 2 * MiB;
export const MAX_STEPS = 5000;
export const MAX_ITEMS = 100_000;
/** Runs that start runs, as steps, through a tool or by an event. */
export const MAX_NESTING = 8;
export const MAX_CHOICES = 100;
export const MAX_ROUNDS = 100_000;
export const DEFAULT_MAX_ROUNDS = 100;

export const STEP_KINDS = ["tool", "workflow", "value", "sleep", "signal", "decision"] as const;
export type StepKind = (typeof STEP_KINDS)[number];

const Id = z
  .string()
  .regex(
    /^[A-Za-z][\w-]{0,99}$/,
    "a name here is up to 100 letters with no accents, digits, '_' or '-', and starts with a letter",
  );
const Value = z.unknown() as z.ZodType<Json>;
const Arguments = z.record(z.string(), Value);
const Text = z.string().min(1).max(4000);
const Condition = z.union([z.string().min(1), z.boolean()]);

function oneOrMany<T extends z.ZodType>(item: T, max: number): z.ZodType<z.infer<T>[]> {
  return z.union([item, z.array(item).max(max)]).transform((given) => [given].flat() as z.infer<T>[]);
}

const Type = keyword(["string", "number", "integer", "boolean", "array", "object", "any"]);

const Choice = Value.refine(
  (value) => typeof value === "string" || isJsonNumber(value),
  "must be text or a number",
).meta({
  type: ["string", "number"],
});

const Input = z.strictObject({
  type: Type,
  description: Text.optional(),
  default: Value.optional(),
  enum: z.array(Choice).min(1).optional(),
  required: z.boolean().optional().describe("Default: true, unless there is a default. Left out, it is null."),
});

const Output = z.preprocess(
  (given) => (isObject(given) ? given : { value: given }),
  z.strictObject({ type: Type.optional(), description: Text.optional(), value: Value.nonoptional() }),
);

const RetryCause = z.union([
  z.preprocess(
    lowerCased,
    z.enum(
      [...FAILURE_CODES, "4xx", "5xx"],
      `must be a status from 400 to 599, 4xx, 5xx, or one of the codes ${FAILURE_CODES.join(", ")}`,
    ),
  ),
  numeric(z.int().refine((status) => status >= 400 && status <= 599, "must be a status from 400 to 599")),
]);

const Retry = z.strictObject({
  attempts: numeric(z.int().min(1).max(100)).describe("In all, the first included."),
  delay: Wait.optional().describe("Before the second attempt. Default: 1s."),
  backoff: numeric(z.number().min(1).max(10)).optional().describe("Multiplies each later delay. Default: 2."),
  maxDelay: Wait.optional().describe("Default: 10min."),
  on: z
    .array(RetryCause)
    .optional()
    .describe("The failures to retry: codes, and an upstream's statuses or classes. Default: those that may pass."),
});
export type Retry = z.infer<typeof Retry>;

const Repeat = z.strictObject({
  until: Condition.describe("A CEL expression over the round's `output`. Once it is true, the step ends."),
  max: numeric(z.int().min(1).max(MAX_ROUNDS))
    .optional()
    .describe(`The step fails if it needs more rounds. Default: ${DEFAULT_MAX_ROUNDS}.`),
  every: Duration.optional().describe("The pause between rounds. Default: none."),
});

const Step = z.strictObject({
  description: Text.optional(),
  needs: oneOrMany(z.string(), MAX_STEPS).optional().describe("Steps that end first, besides those that it reads."),
  if: Condition.optional().describe("A CEL expression. If false, the step is skipped."),
  tool: Text.optional().describe("Calls MODULE.TOOL."),
  workflow: Text.optional().describe("Runs another workflow, and gives its outputs."),
  value: Value.optional().describe("Works out a value."),
  sleep: Text.optional().describe("Waits for a duration such as 10min, or until a time."),
  signal: Name.optional().describe("Waits for a signal of this name."),
  decision: Text.optional().describe("Asks a person this question."),
  approvers: Approvers.optional(),
  with: Arguments.optional().describe("The tool's arguments, or the workflow's inputs."),
  within: z
    .record(z.string(), oneOrMany(z.string().max(2000), MAX_CHOICES))
    .optional()
    .describe("The choices or patterns for a tool, workflow or reach argument that an expression chooses."),
  forEach: z
    .union([z.string().min(1), z.array(Value).max(MAX_ITEMS)])
    .optional()
    .describe("Runs once for each `item`."),
  concurrency: numeric(z.int().min(1).max(1000)).optional().describe("Items at once. Default: 8."),
  repeat: Repeat.optional().describe("Calls again, for paging or polling. `with` reads `previous` and `round`."),
  timeout: Duration.optional().describe("For each attempt at a tool (default: 60s), or for a called workflow."),
  expires: Duration.optional().describe("How long a signal or decision is waited for. Default: for ever."),
  retry: z.union([Retry, Retry.shape.attempts.transform((attempts): Retry => ({ attempts }))]).optional(),
  onError: keyword(["fail", "continue"]).optional().describe("With continue, a failure stops nothing."),
});
export type Step = z.infer<typeof Step>;

const TimeZone = checkedText((timeZone) => {
  try {
    return void new Intl.DateTimeFormat("en", { timeZone });
  } catch {
    return `"${timeZone}" is not a time zone, such as Europe/Berlin`;
  }
});

const Trigger = z.strictObject({
  cron: Text.optional().describe("Five fields, or six with seconds first."),
  timezone: TimeZone.optional().describe("Default: UTC."),
  missed: keyword(["latest", "skip"]).optional().describe("After downtime. Default: run once, for the latest time."),
  webhook: keyword(["standard", "github", "stripe", "slack", "hmac"])
    .optional()
    .describe("How its requests are signed."),
  header: z
    .string()
    .regex(/^[\w-]{1,100}$/, "write a header's name, such as X-Signature")
    .optional()
    .describe("For hmac: the header that holds the body's signature."),
  prefix: z.string().max(100).optional().describe("For hmac: text before the signature, such as sha256=."),
  encoding: keyword(["hex", "base64"]).optional().describe("For hmac. Default: hex."),
  algorithm: keyword(["sha256", "sha1", "sha512"]).optional().describe("For hmac. Default: sha256."),
  event: Text.optional().describe("MODULE.EVENT, or a built-in event such as run.failed."),
  if: Condition.optional().describe("A CEL expression over `trigger`. If false, nothing starts."),
  with: Arguments.optional().describe("The run's inputs, which may read `trigger`."),
});
export type Trigger = z.infer<typeof Trigger>;

export const WorkflowFile = z.strictObject({
  $schema: z.string().optional(),
  name: Name,
  description: Text.optional(),
  inputs: z.record(Id, Input).optional(),
  outputs: z.record(Id, Output).optional(),
  on: oneOrMany(Trigger, 20).optional().describe("What starts it, besides being asked."),
  concurrency: numeric(z.int().min(1)).optional().describe("Runs at once, across all hosts. More wait as pending."),
  steps: z.record(Id, Step).superRefine((steps, context) => {
    const { length } = Object.keys(steps);
    if (length === 0 || length > MAX_STEPS)
      context.addIssue({ code: "custom", message: `has ${length} steps, and a workflow has 1 to ${MAX_STEPS}` });
  }),
});
export type WorkflowFile = z.infer<typeof WorkflowFile>;

/** A workflow's text, and what to call it in a message. */
export const WorkflowSource = z.strictObject({
  source: z
    .string()
    .max(MAX_SOURCE_BYTES, `a workflow's text is at most ${MAX_SOURCE_BYTES / MiB} MB`)
    .describe("YAML or JSON."),
  file: z.string().max(1000).optional(),
});
export type WorkflowSource = z.infer<typeof WorkflowSource>;

export function editorSchema(): object {
  const schema = z.toJSONSchema(WorkflowFile, {
    io: "input",
    target: "draft-7",
    override({ zodSchema, jsonSchema }) {
      if (zodSchema !== Output) return;
      const whole = { ...jsonSchema };
      for (const key of Object.keys(whole)) delete jsonSchema[key];
      jsonSchema.anyOf = [whole, { not: { type: "object" } }];
    },
  });
  return { title: "pcx workflow", ...schema };
}
