/** Runs as the API shows them. Any host reads them from the store, whichever drives them. */
import { setTimeout as sleep } from "node:timers/promises";
import type { State } from "../../../mesh/mesh.ts";
import { PcxError } from "../../../proto/failure.ts";
import type { Json } from "../../../proto/module/json.ts";
import { durationMs, MiB } from "../../../proto/units.ts";
import {
  type Changes,
  hasEnded,
  type Run,
  type RunQuery,
  type RunStep,
  type RunValues,
} from "../../../proto/workflow/api.ts";
import { adviceAmong } from "../language/shapes.ts";
import { eventsOf, type Journal, readEntries } from "./journal.ts";
import { awaitedApproval, isoOf, itemKey, type StoredValue } from "./state.ts";

/** Of the values that are kept by reference. */
export const REPLY_BYTES = 64 * MiB;
const FIRST_PAUSE_MS = 4;
const LONGEST_PAUSE_MS = 200;

/** Looks again, less and less often, until the answer is yes or the time is up. */
export async function pollUntil(
  isDone: () => Promise<boolean>,
  wait = "0s",
  isWanted = (): boolean => true,
): Promise<void> {
  const deadline = Date.now() + durationMs(wait);
  for (let pauseMs = FIRST_PAUSE_MS; !(await isDone()) && Date.now() < deadline && isWanted(); ) {
    await sleep(Math.min(pauseMs, deadline - Date.now()));
    pauseMs = Math.min(pauseMs * 1.3, LONGEST_PAUSE_MS);
  }
}

export async function changesOf(store: State, runId: string, after: number): Promise<Changes> {
  const entries = await readEntries(store, runId, after);
  const items = entries.flatMap(eventsOf).flatMap((event) => {
    const at = isoOf(event.at) as string;
    if ("step" in event) return { step: event.step, status: event.set.status, at, error: event.set.error };
    return "run" in event ? { status: event.run.status, at, error: event.run.error } : [];
  });
  return { revision: after + entries.length, items };
}

export async function viewOfRun(journal: Journal, stepIds: readonly string[], query: RunQuery = {}): Promise<Run> {
  const { step: only, brief } = query;
  const { state, values, revision } = journal;
  if (only !== undefined && !stepIds.includes(only) && !state.steps.has(only))
    throw new PcxError("not_found", `${journal.id} has no step ${only}; ${adviceAmong(only, stepIds, "steps")}`);
  const notBegun = hasEnded(state.run.status) ? "skipped" : "pending";
  let room = REPLY_BYTES;

  /** All of them, or none if there is no room. */
  async function readAll(list: readonly StoredValue[]): Promise<Json[] | undefined> {
    const bytes = list.reduce((sum, kept) => sum + ("bytes" in kept ? kept.bytes : 0), 0);
    if (bytes > room || (brief && list.length > 0)) return undefined;
    room -= bytes;
    const all: Json[] = [];
    for (const kept of list) all.push(await values.read(kept));
    return all;
  }

  async function viewOfStep(key: string, withOutput = true): Promise<RunStep> {
    const record = state.steps.get(key);
    if (!record) return { status: notBegun, log: [], attempts: [] };
    const omitted: string[] = [];
    const read = async (name: string, kept: StoredValue | undefined): Promise<Json | undefined> => {
      const found = await readAll(kept ? [kept] : []);
      if (!found) omitted.push(name);
      return found?.[0];
    };
    const { status, tool, error, log, attempts, question, child } = record;
    const items: RunStep[] = [];
    for (let index = 0; index < (record.items ?? 0) && state.steps.has(itemKey(key, index)); index++)
      items.push(await viewOfStep(itemKey(key, index)));
    const rounds: RunStep[] = [];
    for (const round of state.roundsOf(key)) rounds.push(await viewOfStep(round, false));
    const isLoop = record.items !== undefined;
    let output: Json | undefined;
    if (isLoop) {
      output = items.map((item) => item.output ?? null);
      if (items.some((item) => item.omitted?.includes("output"))) omitted.push("output");
    } else if (rounds.length > 0 && !record.output) {
      output = await readAll(state.outputsOfRounds(key));
      if (!output) omitted.push("output");
    } else if (withOutput) output = await read("output", record.output);
    return {
      status,
      outcome: state.outcomeOf(key),
      question: question?.asks[0]?.text,
      tool: tool ?? rounds[0]?.tool,
      output: omitted.length > 0 ? undefined : output,
      input: await read("input", record.input),
      error,
      log,
      attempts: attempts.map(({ startedAt, endedAt, error }) => ({
        startedAt: isoOf(startedAt) as string,
        endedAt: isoOf(endedAt),
        error,
      })),
      startedAt: isoOf(record.startedAt),
      endedAt: isoOf(record.endedAt),
      wakesAt: awaitedApproval(record) ? undefined : isoOf(record.wakeAt),
      approval: question?.id ?? attempts.findLast((each) => each.error?.approval)?.error?.approval,
      run: child?.id,
      items: isLoop ? items : undefined,
      rounds: rounds.length > 0 ? rounds : undefined,
      omitted: omitted.length > 0 ? omitted : undefined,
    };
  }

  const steps: [string, RunStep][] = [];
  for (const key of only === undefined ? stepIds : [only]) steps.push([key, await viewOfStep(key)]);
  return { ...state.summary(), revision, ...(await valuesOfRun(journal)), steps: Object.fromEntries(steps) };
}

export async function valuesOfRun({ state, values }: Journal): Promise<RunValues> {
  return {
    inputs: await values.read(state.inputs),
    trigger: await values.read(state.trigger),
    outputs: state.run.outputs && (await values.read(state.run.outputs)),
  };
}
