/** A run is a list of events. This is their stored form, and what they add up to. */

import { randomBytes } from "node:crypto";
import type { Approval } from "../../../proto/api/approvals.ts";
import type { Failure } from "../../../proto/failure.ts";
import type { Json } from "../../../proto/module/json.ts";
import type { Trace } from "../../../proto/telemetry/trace.ts";
import {
  hasEnded,
  OUTCOMES,
  type Outcome,
  type RunSummary,
  type Status,
  type StepLogLine,
} from "../../../proto/workflow/api.ts";
import type { Initiator } from "../../core/auth/principal.ts";

/** A value as an event holds it: itself, or where its pieces are. */
export type StoredValue = { readonly value: Json } | { readonly ref: string; readonly bytes: number };

export interface RunHead extends Initiator {
  readonly id: string;
  readonly workspace: string;
  readonly workflow: string;
  readonly version: { readonly number: number; readonly hash: string };
  /** How many of the workflow's approvals had been withdrawn when it started. */
  readonly withdrawals: number;
  readonly dry: boolean;
  /** A dry run's workflow, if that is not stored. */
  readonly draft?: StoredValue;
  /** Who first asked, as logs name them. */
  readonly caller: string;
  readonly startedAt: number;
  /** How many runs led to it. */
  readonly nesting: number;
  readonly trace?: Trace | undefined;
  readonly parent?: { readonly run: string; readonly step: string } | undefined;
  /** Where its idempotency key is stored. */
  readonly claim?: string | undefined;
}

export interface RunFields {
  readonly status: Status;
  readonly outputs?: StoredValue;
  readonly error?: Failure;
  /** How often the parent had been resumed when it last asked for this run. */
  readonly round?: number;
}

export interface ReceivedSignal {
  readonly id: string;
  readonly name: string;
  readonly payload: StoredValue;
  readonly by: string;
}

/** Of a step, an item of a forEach or a round of a repeat. Their keys are `STEP`, `STEP[INDEX]` and `KEY#ROUND`. */
export interface StepFields {
  readonly status: Status;
  readonly tool?: string;
  /** Its call does no harm if it is sent again. */
  readonly repeatable?: boolean;
  readonly input?: StoredValue;
  readonly output?: StoredValue;
  readonly error?: Failure | undefined;
  /** While it waits: when it sleeps no more, is tried again, or gives up. */
  readonly wakeAt?: number | undefined;
  /** Skipped because of a failure above it. */
  readonly blocked?: true;
  /** A forEach has this many, and its `input` is their list. */
  readonly items?: number;
  /** Marks a step or item that repeats. It had finished this many rounds when the run was last resumed. */
  readonly earlierRounds?: number;
  /** The round that follows its pause. */
  readonly nextRound?: number;
  readonly signal?: string;
  /** The id of the signal that it took. */
  readonly took?: string;
  readonly question?: Approval;
  readonly child?: Omit<RunHead, "parent">;
}

interface Attempt {
  readonly startedAt: number;
  endedAt?: number;
  error?: Failure | undefined;
}

export interface StepRecord extends StepFields {
  /** Since the run was last resumed, if that made it pending again. */
  readonly startedAt?: number;
  readonly endedAt?: number;
  readonly attempts: Attempt[];
  /** How many of those came before the run was last resumed. */
  readonly earlierAttempts: number;
  readonly log: StepLogLine[];
}

/** Any leading part of a run's events is a state that it can go on from. */
export type RunEvent = { readonly at: number } & (
  | { readonly head: RunHead; readonly inputs: StoredValue; readonly trigger: StoredValue }
  | { readonly run: RunFields; readonly resumed?: string; readonly held?: boolean }
  | { readonly step: string; readonly set: StepFields; readonly log?: readonly StepLogLine[] }
  | { readonly signal: ReceivedSignal }
);

export function isOpen(status: Status | undefined): boolean {
  return status === "running" || status === "waiting";
}

/** The question that a tool step waits for, if a `confirm` rule holds its request. */
export function awaitedApproval(step: StepFields | undefined): string | undefined {
  return step?.status === "waiting" && step.error?.code === "approval_required" ? step.error.approval : undefined;
}

export function isFailure(status: Status | undefined): boolean {
  return status === "failed" || status === "outcome_unknown";
}

export function itemKey(step: string, index: number): string {
  return `${step}[${index}]`;
}

export function roundKey(key: string, round: number): string {
  return `${key}#${round}`;
}

export function splitRound(key: string): [repeated: string, round: number | undefined] {
  const mark = key.indexOf("#");
  return mark < 0 ? [key, undefined] : [key.slice(0, mark), Number(key.slice(mark + 1))];
}

export function splitKey(whole: string): [step: string, index: number | undefined] {
  const [key] = splitRound(whole);
  const open = key.indexOf("[");
  return open < 0 ? [key, undefined] : [key.slice(0, open), Number(key.slice(open + 1, -1))];
}

let lastOrder = 0;

/** It sorts by time, and names the shard that the run is in. */
export function newRunId(shard: string, at: number): string {
  lastOrder = (lastOrder + 1) % 36 ** 2;
  const time = at.toString(36).padStart(9, "0") + lastOrder.toString(36).padStart(2, "0");
  return `run_${time}${randomBytes(3).toString("hex")}_${shard}`;
}

export function isRunId(id: string): boolean {
  return /^run_[\da-z]{17}_[\da-z]{1,20}$/.test(id);
}

export function timeOf(runId: string): number {
  return Number.parseInt(runId.slice(4, 13), 36);
}

export function shardOf(runId: string): string {
  return runId.slice(runId.lastIndexOf("_") + 1);
}

/** Lists the run as open, for the host that takes its shard. */
export function openKey(runId: string): string {
  return `open/${shardOf(runId)}/${runId}`;
}

export function isoOf(time: number | undefined): string | undefined {
  return time === undefined ? undefined : new Date(time).toISOString();
}

export function summaryOf(head: RunHead, { status, error }: RunFields, endedAt?: number): RunSummary {
  const { id, workspace, workflow, version, dry, startedBy, startedAt, parent } = head;
  const times = { startedAt: isoOf(startedAt) as string, endedAt: isoOf(endedAt) };
  return {
    id,
    workspace,
    workflow,
    version: version.number,
    status,
    dry,
    startedBy,
    ...times,
    parent: parent?.run,
    error,
  };
}

export class RunState {
  head!: RunHead;
  inputs!: StoredValue;
  trigger!: StoredValue;
  run: RunFields = { status: "pending" };
  changedAt = 0;
  resumedAt: number | undefined;
  /** The ids of the commands that resumed it. */
  readonly resumptions = new Set<string>();
  readonly steps = new Map<string, StepRecord>();
  readonly signalIds = new Set<string>();
  /** By name and then by id, oldest first: those that no step has taken. */
  readonly signals = new Map<string, Map<string, ReceivedSignal>>();
  #held = false;

  /** It was restored from a backup, and takes no step until a person releases it. */
  get isHeld(): boolean {
    return this.#held && !hasEnded(this.run.status);
  }

  apply(event: RunEvent): void {
    if ("step" in event) this.#applyToStep(event.step, event.set, event.at, event.log);
    else if ("head" in event) ({ head: this.head, inputs: this.inputs, trigger: this.trigger } = event);
    else if ("signal" in event) {
      const { id, name } = event.signal;
      this.signalIds.add(id);
      this.signals.set(name, (this.signals.get(name) ?? new Map()).set(id, event.signal));
    } else {
      this.run = { round: this.run.round, ...event.run };
      this.changedAt = event.at;
      this.#held = event.held ?? this.#held;
      if (!event.resumed) return;
      this.resumptions.add(event.resumed);
      this.resumedAt = event.at;
    }
  }

  /** The keys of the rounds that a step or item has begun. */
  roundsOf(key: string): string[] {
    const keys: string[] = [];
    while (this.steps.has(roundKey(key, keys.length))) keys.push(roundKey(key, keys.length));
    return keys;
  }

  outputsOfRounds(key: string): StoredValue[] {
    return this.roundsOf(key).flatMap((round) => this.steps.get(round)?.output ?? []);
  }

  /** How a wait for a person or a signal ended. Of a forEach, the first item that was not approved speaks for all. */
  outcomeOf(key: string): Outcome | undefined {
    const { status, question, signal, took, items } = this.steps.get(key) ?? {};
    if (status !== "succeeded") return undefined;
    if (question) return OUTCOMES.find((each) => each === question.status);
    if (signal !== undefined) return took ? undefined : "expired";
    const outcomes = Array.from({ length: items ?? 0 }, (_, index) => this.outcomeOf(itemKey(key, index)));
    return outcomes.find((each) => each && each !== "approved") ?? outcomes[0];
  }

  summary(): RunSummary {
    const summary = summaryOf(this.head, this.run, hasEnded(this.run.status) ? this.changedAt : undefined);
    return this.isHeld ? { ...summary, held: true } : summary;
  }

  #applyToStep(key: string, set: StepFields, at: number, lines: readonly StepLogLine[] = []): void {
    const before = this.steps.get(key) ?? {
      status: "pending",
      attempts: [],
      earlierAttempts: 0,
      log: [],
    };
    const { attempts, log, child, ...times } = before as StepRecord;
    log.push(...lines);
    if (set.status === "pending") {
      this.steps.set(key, { ...set, attempts, earlierAttempts: attempts.length, log, child });
      return;
    }
    const last = attempts.at(-1);
    if (last && last.endedAt === undefined) Object.assign(last, { endedAt: at, error: set.error });
    if (set.status === "running" && set.tool) attempts.push({ startedAt: at });
    // A step that had ended is being taken as done, and the time in between was not its own.
    const startedAt = times.endedAt === undefined ? (times.startedAt ?? at) : at;
    const endedAt = isOpen(set.status) ? undefined : at;
    const record: StepRecord = Object.assign(before, { error: undefined, wakeAt: undefined, startedAt, endedAt }, set);
    this.steps.set(key, record);
    if (set.took) this.signals.get(record.signal as string)?.delete(set.took);
  }
}
