/** Mistakes in what expressions read, and in what tools and workflows are given. */
import { isEventName, PAYLOAD_FIELDS } from "../../../proto/events.ts";
import type { Path, ValidationError } from "../../../proto/validation.ts";
import type { Expression, Reference } from "./expression.ts";
import { FUNCTION_NAMES } from "./functions.ts";
import type { Program, ProgramStep } from "./program.ts";
import {
  ANY,
  adviceAmong,
  BOOLEAN,
  closed,
  fieldOf,
  inputShape,
  misfits,
  outputShape,
  type Shape,
  TEXT,
} from "./shapes.ts";
import type { Template } from "./template.ts";

/** CEL reads these as variables. */
const TYPE_NAMES = ["bool", "bytes", "double", "int", "list", "map", "null_type", "string", "type", "uint"];
/** The parser expands these. One that is left as a call was given other arguments. */
const MACROS: ReadonlyMap<string, string> = new Map([
  ["has", "has(inputs.name)"],
  ["map", "list.map(each, each.id)"],
  ...["all", "exists", "exists_one", "filter"].map((name) => [name, `list.${name}(each, each > 0)`] as const),
]);
const INTEGER: Shape = { type: "integer" };
const RUN = closed({ id: TEXT, workflow: TEXT, startedAt: TEXT, startedBy: TEXT, dry: BOOLEAN });
const WAIT_OUTPUTS: Readonly<Record<string, Shape>> = {
  signal: closed({ expired: BOOLEAN, payload: ANY, by: TEXT }),
  decision: closed({ approved: BOOLEAN, rejected: BOOLEAN, expired: BOOLEAN, by: TEXT, comment: TEXT }),
};

/** A tool or workflow that a step may call. */
export interface Callee {
  readonly input: Shape;
  readonly output: Shape;
}

export function checkTypes(program: Program, calleesOf: (step: ProgramStep) => readonly Callee[]): ValidationError[] {
  const { file, steps, outputs, triggers, expressions } = program;
  const inputs = inputShape(file);
  const stepShapes = [...steps.values()].map((step) => [step.id, shapeOfStep(step, calleesOf(step))]);
  const everywhere = {
    inputs,
    steps: closed(Object.fromEntries(stepShapes)),
    run: RUN,
    trigger: shapeOfTrigger(triggers.map(({ spec }) => spec.event)),
  };
  const scopes = {
    run: closed(everywhere),
    item: closed({ ...everywhere, item: ANY, index: INTEGER }),
  };
  function scopeAt([section, id, key]: Path): Shape {
    if (section === "on") return closed({ trigger: shapeOfTrigger([triggers[id as number]?.spec.event]) });
    const step = section === "steps" && key !== "if" && key !== "forEach" ? steps.get(id as string) : undefined;
    const scope = step?.forEach ? scopes.item : scopes.run;
    if (!step?.repeat) return scope;
    const output = shapeOfOutput(step, calleesOf(step));
    return closed({ ...scope.properties, previous: output, round: INTEGER, ...(key === "repeat" && { output }) });
  }
  function judge(template: Template | undefined, shape: Shape, path: Path): ValidationError[] {
    const shapeOf = (reference: Reference): Shape => {
      const found = resolve(reference, scopeAt(path));
      return typeof found === "string" ? ANY : found;
    };
    return template ? misfits(template, shape, path, shapeOf) : [];
  }

  return [
    ...expressions.flatMap(({ expression, path }) =>
      problemsOf(expression, scopeAt(path)).map((message) => ({ path, message })),
    ),
    ...[...steps.values()].flatMap((step) => [
      ...judge(step.if, BOOLEAN, ["steps", step.id, "if"]),
      ...judge(step.forEach, { type: "array" }, ["steps", step.id, "forEach"]),
      ...judge(step.repeat?.until, BOOLEAN, ["steps", step.id, "repeat", "until"]),
      ...calleesOf(step).flatMap(({ input }) =>
        judge({ kind: "map", entries: step.with }, input, ["steps", step.id, "with"]),
      ),
    ]),
    ...judge({ kind: "map", entries: outputs.values }, outputShape(file), ["outputs"]),
    ...triggers.flatMap((trigger, at) => judge({ kind: "map", entries: trigger.with }, inputs, ["on", at, "with"])),
  ];
}

/** Of one item or round. */
function shapeOfOutput({ kind }: ProgramStep, callees: readonly Callee[]): Shape {
  return WAIT_OUTPUTS[kind] ?? (callees.length === 1 ? callees[0]?.output : undefined) ?? ANY;
}

/** Only built-in events have a known payload. The rest stays open, since any workflow can also be started by hand. */
function shapeOfTrigger(events: readonly (string | undefined)[]): Shape {
  const builtIn = events.flatMap((event) => (event !== undefined && isEventName(event) ? event : []));
  if (builtIn.length === 0 || builtIn.length < events.length) return ANY;
  const fields = builtIn.flatMap((name) => Object.entries(PAYLOAD_FIELDS[name]));
  const payload = closed(Object.fromEntries(fields.map(([field, type]) => [field, { type }])));
  return { type: "object", properties: { kind: TEXT, event: TEXT, payload } };
}

function shapeOfStep(step: ProgramStep, callees: readonly Callee[]): Shape {
  return closed({
    status: TEXT,
    output: step.forEach || step.repeat ? { type: "array" } : shapeOfOutput(step, callees),
    error: closed({ code: TEXT, detail: TEXT }),
  });
}

function problemsOf({ references, functions }: Expression, scope: Shape): string[] {
  const unknown = [...functions].filter((name) => /^[a-z]/i.test(name) && !FUNCTION_NAMES.includes(name));
  const found = references.filter(([name]) => !TYPE_NAMES.includes(name as string)).map((each) => resolve(each, scope));
  return [...unknown.map(problemWithCall), ...new Set(found.filter((each) => typeof each === "string"))];
}

function problemWithCall(name: string): string {
  const example = MACROS.get(name);
  if (example) return `${name} is written as in ${example}`;
  return `there is no function ${name}; ${adviceAmong(name, [...FUNCTION_NAMES, ...MACROS.keys()].sort(), "functions")}`;
}

/** The shape of what is read, or why nothing is there. */
function resolve(reference: Reference, scope: Shape): Shape | string {
  let shape = scope;
  for (const [at, name] of reference.entries()) {
    const field = fieldOf(shape, name);
    if (field) {
      shape = field;
      continue;
    }
    const known = Object.keys(shape.properties ?? {});
    const above = reference.slice(0, at).join(".");
    if (at === 0) return `there is no variable ${name} here; ${adviceAmong(name, known, "variables")}`;
    if (above !== "steps") return `${above} has no field ${name}; ${adviceAmong(name, known, "fields")}`;
    const dashed = known.find((id) => id.startsWith(`${name}-`));
    return `there is no step ${name}; ${dashed ? `write steps['${dashed}']` : adviceAmong(name, known, "steps")}`;
  }
  return reference.join() === "steps" ? "name the step that is read, as in steps.NAME.output" : shape;
}
