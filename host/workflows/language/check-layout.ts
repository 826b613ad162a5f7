/** Mistakes that show in the file alone: keys that do not go together, unknown steps, and cycles. */
import { z } from "zod";
import { DAY, parseDuration } from "../../../proto/units.ts";
import type { Path, ValidationError } from "../../../proto/validation.ts";
import { STEP_KINDS, type Step, type StepKind, type Trigger } from "../../../proto/workflow/format.ts";
import type { Program, ProgramStep } from "./program.ts";
import { problemWithSchedule } from "./schedule.ts";
import { adviceAmong, fieldOf, inputShape, misfits } from "./shapes.ts";

/** A call holds a timer, and Node's overflow after 24 days. */
const MAX_CALL_MS = 24 * DAY;
const TRIGGER_KINDS = ["cron", "webhook", "event"] as const;

const KINDS_BY_KEY: Partial<Record<keyof Step, readonly StepKind[]>> = {
  with: ["tool", "workflow"],
  within: ["tool", "workflow"],
  timeout: ["tool", "workflow"],
  repeat: ["tool", "workflow"],
  retry: ["tool"],
  expires: ["signal", "decision"],
  approvers: ["decision"],
};

const WRITTEN_TIME = /^([\d-]{10})[T ](\d\d:\d\d)(:[\d.]+)?(?:Z|([+-]\d\d):?(\d\d))$/;
/** `Date.parse` alone would take the 30th of February for a day in March. */
const Time = z.iso.datetime({ offset: true });

/** The time at which a `sleep` that begins now ends. */
export function endOfSleep(text: string): number | undefined {
  const duration = parseDuration(text);
  const [, day, minute, second = ":00", hours, minutes] = WRITTEN_TIME.exec(text) ?? [];
  const time = Time.safeParse(`${day}T${minute}${second}${hours ? `${hours}:${minutes}` : "Z"}`).data;
  const end = duration === undefined ? Date.parse(time ?? "") : Date.now() + duration;
  return Number.isNaN(new Date(end).getTime()) ? undefined : end;
}
export const SLEEP_FORM = "a duration such as 10min, or a time such as 2027-01-31T09:00:00Z";

export function checkLayout(program: Program): ValidationError[] {
  const { file, steps } = program;
  const inputs = inputShape(file);
  const defaults = Object.entries(file.inputs ?? {}).flatMap(([name, { default: value = null }]) =>
    misfits({ kind: "constant", value }, fieldOf(inputs, name) ?? {}, ["inputs", name, "default"]),
  );
  return [
    ...defaults,
    ...[...steps.values()].flatMap((step) => [...checkStep(step, program)]),
    ...(file.on ?? []).flatMap((trigger, at, all) => [...checkTrigger(trigger, ["on", at], all.slice(0, at))]),
    ...checkCycles(steps),
  ];
}

function* checkOneOf(keys: readonly string[], spec: Record<string, unknown>, path: Path): Generator<ValidationError> {
  const [first, second] = keys.filter((key) => spec[key] !== undefined);
  if (!first) yield { path, message: `needs one of the keys ${keys.join(", ")}` };
  if (second) yield { path: [...path, second], message: `cannot stand beside ${first}; keep one` };
}

function* checkStep(
  { id, kind, spec, subject, timeoutMs }: ProgramStep,
  { steps }: Program,
): Generator<ValidationError> {
  const at = (...below: PropertyKey[]): Path => ["steps", id, ...below];
  yield* checkOneOf(STEP_KINDS, spec, at());
  for (const [key, kinds] of Object.entries(KINDS_BY_KEY)) {
    if (spec[key as keyof Step] === undefined || kinds.includes(kind)) continue;
    const advice = key === "timeout" && KINDS_BY_KEY.expires?.includes(kind) ? "write expires" : "remove it";
    yield { path: at(key), message: `goes only with ${kinds.join(" or ")}; ${advice}` };
  }
  if (spec.concurrency && spec.forEach === undefined)
    yield { path: at("concurrency"), message: "goes only with forEach" };
  if (timeoutMs === 0 || (kind === "tool" && (timeoutMs ?? 0) > MAX_CALL_MS))
    yield { path: at("timeout"), message: "must be above zero, and for a tool at most 24d" };
  if (kind === "sleep" && subject.kind === "constant" && endOfSleep(subject.value as string) === undefined)
    yield { path: at("sleep"), message: `must be ${SLEEP_FORM}` };
  for (const [index, need] of (spec.needs ?? []).entries()) {
    if (steps.has(need)) continue;
    yield {
      path: at("needs", index),
      message: `there is no step ${need}; ${adviceAmong(need, [...steps.keys()], "steps")}`,
    };
  }
}

function* checkTrigger(trigger: Trigger, path: Path, earlier: readonly Trigger[]): Generator<ValidationError> {
  yield* checkOneOf(TRIGGER_KINDS, trigger, path);
  if (trigger.webhook && earlier.some(({ webhook }) => webhook))
    yield { path: [...path, "webhook"], message: "a workflow has one webhook; keep one" };
  for (const key of ["timezone", "missed"] as const)
    if (trigger[key] && !trigger.cron) yield { path: [...path, key], message: "goes only with cron" };
  for (const key of ["header", "prefix", "encoding", "algorithm"] as const)
    if (trigger[key] && trigger.webhook !== "hmac")
      yield { path: [...path, key], message: "goes only with webhook: hmac" };
  if (trigger.webhook === "hmac" && !trigger.header)
    yield {
      path: [...path, "webhook"],
      message: "needs the header that holds the signature, as in header: X-Signature",
    };
  const problem = trigger.cron && problemWithSchedule(trigger);
  if (problem) yield { path: [...path, "cron"], message: problem };
}

function checkCycles(steps: Program["steps"]): ValidationError[] {
  const unmet = new Map(
    [...steps.values()].map(({ id, needs }) => [id, new Set(needs.filter((need) => steps.has(need)))]),
  );
  const free = [...unmet].flatMap(([id, needs]) => (needs.size === 0 ? id : []));
  for (const id of free) {
    unmet.delete(id);
    for (const other of steps.get(id)?.neededBy ?? []) {
      const needs = unmet.get(other);
      if (needs?.delete(id) && needs.size === 0) free.push(other);
    }
  }
  // Each step that is left needs another that is left, so following them must come round.
  const trail = new Set<string>();
  let [id] = unmet.keys();
  for (; id !== undefined && !trail.has(id); [id] = unmet.get(id) ?? []) trail.add(id);
  if (id === undefined) return [];
  const cycle = [...[...trail].slice([...trail].indexOf(id)), id].join(" -> ");
  return [{ path: ["steps", id, "needs"], message: `these steps need each other in a cycle: ${cycle}; break it` }];
}
