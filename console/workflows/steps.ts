/** How steps are labelled and coloured. */
import type { GraphStep, OutlineStep, RunSummary, Status } from "../../proto/workflow/api.ts";
import { type Tone, toneOf } from "../ui/badge.tsx";
import { formatMs } from "../ui/format.ts";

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
  return VERBS[kind] + does;
}

/** A pending step is neutral, since it needs no attention yet. */
export function toneOfStep(status: Status | undefined): Tone {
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

export function runPath(run: string, step?: string): string {
  return step === undefined ? `/runs/${run}` : `/runs/${run}?${new URLSearchParams({ step })}`;
}
