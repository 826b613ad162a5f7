import { KeyedMutex } from "../../../mesh/pacing.ts";
import type { Approval } from "../../../proto/api/approvals.ts";
import { hasCode, PcxError } from "../../../proto/failure.ts";
import type { Json } from "../../../proto/module/json.ts";
import { notOpen } from "../../core/approvals/approvals.ts";
import { hashOfRequest } from "../../core/approvals/requests.ts";
import { endOfSleep, SLEEP_FORM } from "../language/check-layout.ts";
import type { ProgramStep } from "../language/program.ts";
import { inputsFor } from "../language/shapes.ts";
import { render, renderMap, textOf } from "../language/template.ts";
import type { CommandTo } from "./commands.ts";
import type { RunContext } from "./context.ts";
import type { RunDeps } from "./deps.ts";
import { questionId } from "./questions.ts";
import { note, type Scopes } from "./scope.ts";
import { isoOf, type StepFields, type StepRecord, splitKey } from "./state.ts";
import { isTransient } from "./timing.ts";

export const MAX_QUESTION_LENGTH = 4000;
export const MAX_UNTAKEN_SIGNALS = 100_000;

function outputOfDecision({
  status,
  decidedBy = "",
  comment = "",
}: Pick<Approval, "status" | "decidedBy" | "comment">): Json {
  return {
    approved: status === "approved",
    rejected: status === "rejected",
    expired: status === "expired",
    by: decidedBy,
    comment,
  };
}

function deadlineOf(waitMs: number | undefined): number | undefined {
  return waitMs === undefined ? undefined : Date.now() + waitMs;
}

/** The steps that wait: for a time, a signal, a person, or another run. */
export class WaitingSteps {
  readonly #context: RunContext;
  readonly #scopes: Scopes;
  readonly #deps: RunDeps;
  /** By the signal's name, the keys that wait for it, first come first. */
  readonly #listening = new Map<string, Set<string>>();
  /** Events that end a wait are handled one at a time, so that only the first one counts. */
  readonly #mutex = new KeyedMutex();

  constructor(context: RunContext, scopes: Scopes, deps: RunDeps) {
    this.#context = context;
    this.#scopes = scopes;
    this.#deps = deps;
  }

  async begin(step: ProgramStep, key: string): Promise<void> {
    const context = this.#context;
    const { value, guesses } = await this.#scopes.evaluate(step.reads, key, (evaluate) => ({
      subject: textOf(render(step.subject, evaluate)),
      given: renderMap(step.with, (_, template) => render(template, evaluate)),
    }));
    const { subject, given } = value;
    if (context.head.dry && (step.kind !== "workflow" || guesses.length > 0)) {
      const outputs = {
        decision: outputOfDecision({ status: "approved" }),
        signal: { expired: false, payload: null, by: "" },
      };
      const output = { value: step.kind === "decision" || step.kind === "signal" ? outputs[step.kind] : null };
      const input = await context.keep({ [step.kind]: subject, ...given }, `the input of step ${key}`);
      return context.set(key, { status: "simulated", input, output }, guesses);
    }
    const wakeAt = step.kind === "sleep" ? endOfSleep(subject) : deadlineOf(step.expiresMs ?? step.timeoutMs);
    if (step.kind === "sleep" && wakeAt === undefined)
      throw new PcxError("invalid", `sleep must be ${SLEEP_FORM}, and is ${JSON.stringify(subject.slice(0, 100))}`);
    if (step.kind === "workflow") {
      const { head, version } = await context.retryTransient(() =>
        this.#deps.prepareChild(context.head, subject, context.version.asked[step.id] ?? []),
      );
      // A run that was resumed goes on with the child that it had, whose finished steps must not run again.
      const child = context.step(key)?.child ?? head;
      const input = await context.keep(inputsFor(version.file, given), `the input of step ${key}`);
      context.set(key, { status: "waiting", wakeAt, child, input });
    } else {
      const question = step.kind === "decision" ? this.#questionOf(step, key, subject, wakeAt) : undefined;
      context.set(key, { status: "waiting", wakeAt, signal: step.spec.signal, question });
    }
    this.follow(key);
  }

  /** Brings what lies outside the run into line with a step's record. */
  follow(key: string): void {
    const context = this.#context;
    const { status, signal, question, child, input, error } = context.step(key) ?? {};
    if (signal !== undefined && status === "waiting") {
      this.#listening.set(signal, (this.#listening.get(signal) ?? new Set()).add(key));
      context.spawn(() => this.#handOver(signal));
    }
    if (question)
      context.effect(key, () =>
        this.#deps.post(status === "waiting" ? question : { ...question, status: "superseded" }),
      );
    if (child && status === "waiting") {
      context.effect(key, async () => {
        const head = { ...child, parent: { run: context.head.id, step: key } };
        const start = { do: "start", run: child.id, head, trigger: { kind: "workflow" } } as const;
        await this.#deps
          .send({ ...start, inputs: await context.read(input), round: context.journal.state.resumptions.size })
          .catch((refusal) => {
            if (isTransient(refusal)) throw refusal;
            return this.#end(key, async () => context.fail(key, refusal));
          });
      });
    } else if (child && (status === "cancelled" || error?.code === "timeout")) {
      context.effect(key, () =>
        this.#deps.send({ do: "cancel", run: child.id, by: context.head.id }).catch(unlessEnded),
      );
    }
  }

  /** Its time is up. */
  wake(step: ProgramStep, key: string): Promise<boolean> {
    return this.#end(key, async ({ question, child }) => {
      if (child) {
        this.#context.fail(
          key,
          new PcxError("timeout", `the run ${child.id} passed its timeout of ${step.spec.timeout}, and is cancelled`),
        );
      } else if (question) this.#decided(key, { ...question, status: "expired" });
      else this.#succeed(key, step.kind === "signal" ? { expired: true, payload: null, by: "" } : null);
    });
  }

  async answer({ step: key, status, verdict }: CommandTo<"answer">): Promise<void> {
    const context = this.#context;
    const { wakeAt = Infinity } = context.step(key) ?? {};
    // The timer may not have rung yet, here or after a take-over.
    if (wakeAt <= Date.now()) await this.wake(context.version.program.steps.get(splitKey(key)[0]) as ProgramStep, key);
    if (
      await this.#end(key, async ({ question }) =>
        this.#decided(key, { ...(question as Approval), status, ...verdict }),
      )
    )
      return;
    await context.journal.flush();
    const question = context.step(key)?.question as Approval;
    const isRepeat =
      question.decidedBy === verdict.decidedBy &&
      question.decidedAt === verdict.decidedAt &&
      question.status === status;
    if (!isRepeat) throw notOpen(question.status === "pending" ? { ...question, status: "superseded" } : question);
  }

  async signal({ id, name, payload, by }: CommandTo<"signal">): Promise<void> {
    const { journal, version, head } = this.#context;
    const names = new Set([...version.program.steps.values()].flatMap(({ spec }) => spec.signal ?? []));
    if (!names.has(name))
      throw new PcxError(
        "invalid",
        `no step of ${head.workflow} waits for ${name}; its signals are: ${[...names].join(", ") || "none"}`,
      );
    if ((journal.state.signals.get(name)?.size ?? 0) >= MAX_UNTAKEN_SIGNALS)
      throw new PcxError(
        "too_large",
        `${head.id} holds ${MAX_UNTAKEN_SIGNALS} signals that no step has taken; send no more`,
      );
    const kept = await this.#context.keep({ expired: false, payload, by }, "the signal");
    journal.record({ at: Date.now(), signal: { id, name, payload: kept, by } });
    await this.#handOver(name);
  }

  async childEnded({ step: key, child, round, outputs, error }: CommandTo<"childEnded">): Promise<void> {
    const context = this.#context;
    if (context.step(key)?.child?.id !== child || (error && round < context.journal.state.resumptions.size)) return;
    await this.#end(key, async () => {
      try {
        if (error) throw new PcxError(error.code, `the run ${child} did not succeed: ${error.detail}`);
        const output = await context.keep(outputs, `the output of step ${key}`);
        context.set(key, { status: context.head.dry ? "simulated" : "succeeded", output });
      } catch (failure) {
        context.fail(key, failure);
      }
    });
  }

  /** Says whether the step was still waiting. */
  #end(key: string, end: (record: StepRecord) => Promise<void>): Promise<boolean> {
    return this.#mutex.take(key, async () => {
      const record = this.#context.step(key);
      if (record?.status !== "waiting" || !this.#context.isLive) return false;
      await end(record);
      if (record.signal !== undefined) this.#listening.get(record.signal)?.delete(key);
      this.follow(key);
      return true;
    });
  }

  async #handOver(name: string): Promise<void> {
    const keys = this.#listening.get(name) ?? new Set();
    for (const key of keys) {
      const [signal] = this.#context.journal.state.signals.get(name)?.values() ?? [];
      if (!signal || !this.#context.isLive) return;
      keys.delete(key);
      if (this.#context.step(key)?.status === "waiting")
        this.#context.set(key, { status: "succeeded", output: signal.payload, took: signal.id });
    }
  }

  #decided(key: string, question: Approval): void {
    this.#succeed(key, outputOfDecision(question), { question });
  }

  #succeed(key: string, value: Json, more: Partial<StepFields> = {}): void {
    const { status, decidedBy } = more.question ?? {};
    const log = decidedBy ? [note(`${status} by ${decidedBy}`)] : [];
    this.#context.set(key, { ...more, status: "succeeded", output: { value } }, log);
  }

  #questionOf(step: ProgramStep, key: string, text: string, expiresAt: number | undefined): Approval {
    if (text.length > MAX_QUESTION_LENGTH)
      throw new PcxError("too_large", `a question is at most ${MAX_QUESTION_LENGTH} characters`);
    const { id: run, workspace, workflow, author } = this.#context.head;
    const request = { workspace, kind: "step", subject: workflow, asks: [{ text }], detail: { run, step: key } };
    return {
      id: questionId(run, step.index, splitKey(key)[1]),
      ...request,
      status: "pending",
      hash: hashOfRequest(request),
      added: request.asks,
      removed: [],
      approvers: step.spec.approvers,
      askedBy: [author],
      askedAt: new Date().toISOString(),
      expiresAt: isoOf(expiresAt),
    };
  }
}

export function unlessEnded(error: unknown): void {
  if (!hasCode(error, "not_found") && !hasCode(error, "conflict")) throw error;
}
