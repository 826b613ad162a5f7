/** A run without its values, which stays small enough to send again at each change. */
import { isObject } from "../../../proto/module/json.ts";
import { type GraphStep, hasEnded, type OutlineStep, type RunOutline } from "../../../proto/workflow/api.ts";
import type { Program } from "../language/program.ts";
import type { Journal } from "./journal.ts";
import { isFailure, isoOf, itemKey, type RunState, type StepFields } from "./state.ts";

const LISTED_FAILURES = 100;

export function graphOf({ steps }: Program): GraphStep[] {
  return Array.from(steps.values(), ({ id, kind, spec, needs }) => ({
    id,
    kind,
    does: kind === "value" ? "" : (spec[kind] as string),
    needs: [...needs],
    until: spec.repeat && String(spec.repeat.until),
  }));
}

export function outlineOf({ state, revision }: Journal, program: Program): RunOutline {
  const notBegun = hasEnded(state.run.status) ? "skipped" : "pending";
  const steps = graphOf(program).map((step): OutlineStep => {
    const { status = notBegun, error, startedAt, endedAt, items } = state.steps.get(step.id) ?? {};
    const times = { startedAt: isoOf(startedAt), endedAt: isoOf(endedAt) };
    const counts = {
      items: items === undefined ? items : countItems(state, step.id, items),
      rounds: state.roundsOf(step.id).length || undefined,
    };
    const does = doesOf(step, state.steps.get(step.id));
    return { ...step, does, status, outcome: state.outcomeOf(step.id), error, ...times, ...counts };
  });
  return { ...state.summary(), revision, resumedAt: isoOf(state.resumedAt), steps };
}

/** The question or the tool as the run worked it out, in place of its template. */
function doesOf({ kind, does }: GraphStep, { question, tool, input }: Partial<StepFields> = {}): string {
  if (!does.includes("${{")) return does;
  // A dry run asks nobody, and keeps the question as the step's input.
  const simulated = kind === "decision" && input && "value" in input && isObject(input.value) && input.value.decision;
  return question?.asks[0]?.text ?? tool ?? (typeof simulated === "string" ? simulated : does);
}

function countItems({ steps }: RunState, step: string, count: number): OutlineStep["items"] {
  const items = { count, begun: 0, ended: 0, failed: [] as number[] };
  for (let item = steps.get(itemKey(step, 0)); item; item = steps.get(itemKey(step, ++items.begun))) {
    if (hasEnded(item.status)) items.ended++;
    if (isFailure(item.status) && items.failed.length < LISTED_FAILURES) items.failed.push(items.begun);
  }
  return items;
}
