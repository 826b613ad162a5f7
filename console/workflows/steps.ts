/** How steps are labelled and coloured. */

import { escapeInvisible } from "../../proto/visible-text.ts";
import type { GraphStep, Outcome, OutlineStep, RunSummary, Status } from "../../proto/workflow/api.ts";
import { type Tone, toneOf } from "../ui/badge.tsx";
import { formatCount, formatMs } from "../ui/format.ts";

/** A step of a workflow. In a run, it also has a status and times. */
export type StepView = GraphStep & Partial<OutlineStep>;

const VERBS = {
  tool: "",
  workflow: "run ",
  value: "work out a value",
  sleep: "sleep ",
  signal: "wait for ",
  decision: "ask: ",
};

export function describeStep({ kind, does }: GraphStep): string {
  return VERBS[kind] + escapeInvisible(does);
}

export type ShownStatus = Status | Outcome;

/** A question that was rejected is a step that succeeded, which is not what a reader wants to know. */
export function statusOf<Own extends Status | undefined>(step: {
  status?: Own;
  outcome?: Outcome | undefined;
}): Own | Outcome {
  return step.outcome ?? (step.status as Own);
}

/** A pending step is neutral, since it needs no attention yet. */
export function toneOfStep(status: ShownStatus | undefined): Tone {
  return status === undefined || status === "pending" ? "neutral" : toneOf(status);
}

export function hasFailed({ status }: { status?: Status | undefined }): boolean {
  return status === "failed" || status === "outcome_unknown";
}

export function durationOf({
  startedAt,
  endedAt,
  status,
}: Partial<Pick<RunSummary, "startedAt" | "endedAt" | "status">>): string {
  return startedAt && endedAt && status !== "skipped" ? formatMs(Date.parse(endedAt) - Date.parse(startedAt)) : "";
}

/** Which of a step's items and rounds is meant. */
export interface Place {
  readonly item?: number | undefined;
  readonly round?: number | undefined;
}

/** An item of a forEach is named as `fetch[3]`, and a round of a repeat as `pages#3` or `pages[0]#3`. */
export function keyOf(step: string, { item, round }: Place): string {
  return `${step}${item === undefined ? "" : `[${item}]`}${round === undefined ? "" : `#${round}`}`;
}

export function parseKey(key: string): [step: string, place: Place] {
  const [, step = "", item, round] = /^(.*?)(?:\[(\d+)\])?(?:#(\d+))?$/.exec(key) ?? [];
  return [step, { item: item ? Number(item) : undefined, round: round ? Number(round) : undefined }];
}

export function formatRounds(count: number): string {
  return count === 1 ? "1 round" : `${formatCount(count)} rounds`;
}

export function versionPath(workflow: string, version: number): string {
  return `/workflows/${workflow}?version=${version}`;
}

export function runPath(run: string, step?: string): string {
  return step === undefined ? `/runs/${run}` : `/runs/${run}?${new URLSearchParams({ step })}`;
}
