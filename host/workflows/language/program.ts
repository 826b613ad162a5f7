/** A workflow file, made ready to run: its templates read, and its graph worked out. */
import { durationMs } from "../../../proto/units.ts";
import type { Path, ValidationError } from "../../../proto/validation.ts";
import {
  DEFAULT_MAX_ROUNDS,
  type Retry,
  STEP_KINDS,
  type Step,
  type StepKind,
  type Trigger,
  type WorkflowFile,
} from "../../../proto/workflow/format.ts";
import type { Expression } from "./expression.ts";
import { type Template, TemplateReader } from "./template.ts";

/** By the name of a step, the fields of it that are read. */
export type Reads = ReadonlyMap<string, ReadonlySet<string | undefined>>;

/** A step's `retry`, with its defaults filled in. */
export interface RetryPolicy extends Pick<Retry, "attempts" | "on"> {
  readonly delayMs: number;
  readonly backoff: number;
  readonly maxDelayMs: number;
}

/** A step's `repeat`, with its defaults filled in. */
export interface RepeatPolicy {
  readonly until: Template;
  readonly max: number;
  readonly everyMs: number;
}

export interface ProgramStep {
  readonly id: string;
  readonly index: number;
  readonly kind: StepKind;
  readonly spec: Step;
  /** What stands under the key that names its kind. */
  readonly subject: Template;
  readonly with: ReadonlyMap<string, Template>;
  readonly if: Template | undefined;
  readonly forEach: Template | undefined;
  readonly repeat: RepeatPolicy | undefined;
  readonly timeoutMs: number | undefined;
  readonly expiresMs: number | undefined;
  readonly retry: RetryPolicy | undefined;
  readonly reads: Reads;
  /** Of those, the steps that its `if` reads. */
  readonly tests: ReadonlySet<string>;
  /** Those that it lists, and those that it reads. */
  readonly needs: readonly string[];
  readonly neededBy: string[];
}

interface ProgramTrigger {
  readonly spec: Trigger;
  readonly if: Template | undefined;
  readonly with: ReadonlyMap<string, Template>;
}

export interface Program {
  readonly file: WorkflowFile;
  readonly steps: ReadonlyMap<string, ProgramStep>;
  readonly outputs: { readonly values: ReadonlyMap<string, Template>; readonly reads: Reads };
  readonly triggers: readonly ProgramTrigger[];
  readonly expressions: readonly { readonly expression: Expression; readonly path: Path }[];
  /** Expressions that do not parse. */
  readonly errors: readonly ValidationError[];
}

export function programOf(file: WorkflowFile): Program {
  const reader = new TemplateReader();
  const readsSince = (mark: number): Reads => readsOf(reader.found.slice(mark).map(({ expression }) => expression));
  const readExpression = (value: Step["if" | "forEach"], path: Path): Template | undefined =>
    value === undefined ? undefined : reader.readExpression(value, path);
  const readArguments = (given: Step["with"], path: Path): Map<string, Template> =>
    new Map(Object.entries(given ?? {}).map(([key, value]) => [key, reader.read(value, [...path, "with", key])]));

  const steps = new Map<string, ProgramStep>();
  for (const [id, spec] of Object.entries(file.steps)) {
    const path = ["steps", id];
    const mark = reader.found.length;
    const kind = STEP_KINDS.find((each) => spec[each] !== undefined) ?? "value";
    const condition = readExpression(spec.if, [...path, "if"]);
    const tests = new Set(readsSince(mark).keys());
    const templates = {
      if: condition,
      forEach: readExpression(spec.forEach, [...path, "forEach"]),
      subject: reader.read(spec[kind] ?? null, [...path, kind]),
      with: readArguments(spec.with, path),
      repeat: spec.repeat && {
        until: reader.readExpression(spec.repeat.until, [...path, "repeat", "until"]),
        max: spec.repeat.max ?? DEFAULT_MAX_ROUNDS,
        everyMs: durationMs(spec.repeat.every ?? "0s"),
      },
    };
    const reads = readsSince(mark);
    const needs = [...new Set([...(spec.needs ?? []), ...reads.keys()])];
    steps.set(id, {
      id,
      index: steps.size,
      kind,
      spec,
      ...templates,
      ...timingOf(spec),
      reads,
      tests,
      needs,
      neededBy: [],
    });
  }
  for (const { id, needs } of steps.values()) for (const need of needs) steps.get(need)?.neededBy.push(id);

  const mark = reader.found.length;
  const values = Object.entries(file.outputs ?? {}).map(
    ([name, { value }]) => [name, reader.read(value, ["outputs", name])] as const,
  );
  const outputs = { values: new Map(values), reads: readsSince(mark) };
  const triggers = (file.on ?? []).map((spec, at) => ({
    spec,
    if: readExpression(spec.if, ["on", at, "if"]),
    with: readArguments(spec.with, ["on", at]),
  }));
  return { file, steps, outputs, triggers, expressions: reader.found, errors: reader.errors };
}

function timingOf({ timeout, expires, retry }: Step): Pick<ProgramStep, "timeoutMs" | "expiresMs" | "retry"> {
  return {
    timeoutMs: timeout === undefined ? undefined : durationMs(timeout),
    expiresMs: expires === undefined ? undefined : durationMs(expires),
    retry: retry && retryPolicyOf(retry),
  };
}

function retryPolicyOf({ attempts, on, delay = "1s", backoff = 2, maxDelay = "10min" }: Retry): RetryPolicy {
  return { attempts, on, delayMs: durationMs(delay), backoff, maxDelayMs: durationMs(maxDelay) };
}

function readsOf(expressions: readonly Expression[]): Reads {
  const reads = new Map<string, Set<string | undefined>>();
  for (const [variable, id, field] of expressions.flatMap(({ references }) => references)) {
    if (variable === "steps" && id !== undefined) reads.set(id, (reads.get(id) ?? new Set()).add(field));
  }
  return reads;
}
