import { coalesce } from "../../../mesh/pacing.ts";
import { PcxError } from "../../../proto/failure.ts";
import { hasEnded, type Status } from "../../../proto/workflow/api.ts";
import type { ProgramStep } from "../language/program.ts";
import { outputShape, requireFit } from "../language/shapes.ts";
import { render, renderMap } from "../language/template.ts";
import type { LoadedWorkflow } from "../versions/library.ts";
import type { CommandTo } from "./commands.ts";
import { RunContext, shortFailure } from "./context.ts";
import type { RunDeps } from "./deps.ts";
import { failureEvent } from "./failure-event.ts";
import { Graph } from "./graph.ts";
import { HeldSteps } from "./held-steps.ts";
import type { Journal } from "./journal.ts";
import { Rounds } from "./rounds.ts";
import { Scopes } from "./scope.ts";
import { awaitedApproval, isOpen, type RunFields, type StepRecord, splitRound } from "./state.ts";
import { ToolSteps } from "./tool-steps.ts";
import { unlessEnded, WaitingSteps } from "./waiting-steps.ts";

/** What an execution reports to the scheduler. */
export interface ExecutionListener {
  /** It waits, or is pending, and all is stored. */
  idle(): void;
  /** It has ended, and all that follows from that is done. */
  finished(): void;
  broke(error: unknown): void;
}

/** Drives one run, from wherever its journal stands. */
export class Execution {
  readonly journal: Journal;
  readonly #context: RunContext;
  readonly #deps: RunDeps;
  readonly #listener: ExecutionListener;
  readonly #scopes: Scopes;
  readonly #graph: Graph;
  readonly #rounds: Rounds;
  readonly #tools: ToolSteps;
  readonly #waits: WaitingSteps;
  readonly #held: HeldSteps;
  /** Resolves once the list of runs shows what is stored. */
  readonly summarize: () => Promise<void>;

  constructor(journal: Journal, version: LoadedWorkflow, deps: RunDeps, listener: ExecutionListener) {
    this.journal = journal;
    this.#deps = deps;
    this.#listener = listener;
    this.#context = new RunContext(journal, version, {
      ended: (key) => this.#ended(key),
      woke: (key) => this.#woke(key),
      rested: () => this.#rested(),
      broke: listener.broke,
    });
    this.#scopes = new Scopes(this.#context);
    this.#graph = new Graph(this.#context, this.#scopes, async (step, key) =>
      step.repeat ? this.#rounds.begin(key) : this.#perform(step, key),
    );
    this.#rounds = new Rounds(this.#context, this.#scopes, this.#graph, (step, key) => this.#perform(step, key));
    this.#tools = new ToolSteps(this.#context, this.#scopes, deps);
    this.#waits = new WaitingSteps(this.#context, this.#scopes, deps);
    this.#held = new HeldSteps(this.#context, deps, (key) => {
      this.#stir();
      return this.#tools.tryAgain(this.#graph.stepOf(key), key);
    });
    this.summarize = coalesce(() => journal.flush().then(() => deps.summarize(journal)));
  }

  get status(): Status {
    return this.journal.state.run.status;
  }

  get isHeld(): boolean {
    return this.journal.state.isHeld;
  }

  get isBusy(): boolean {
    return this.#context.isBusy;
  }

  get isCalling(): boolean {
    return this.#tools.calling.size > 0;
  }

  /** Call once. `inherited` says that the previous host may have left something half done. */
  start(inherited: boolean): void {
    const context = this.#context;
    context.spawn(async () => {});
    if (inherited) context.effect("", this.summarize);
    if (hasEnded(this.status)) this.#close(inherited);
    else if (this.status !== "pending" && !this.isHeld) this.#goOn(inherited);
  }

  /** Lets a held run go on from where the backup left it. */
  release(): void {
    this.journal.record({ at: Date.now(), run: { status: this.status }, held: false });
    this.start(true);
  }

  /** Lets a pending run begin. */
  begin(): void {
    this.#become({ status: "running" });
    this.#goOn(false);
  }

  async execute(command: CommandTo<"cancel" | "signal" | "answer" | "childEnded" | "wake">): Promise<void> {
    if (command.do === "wake") return this.#held.wake(command.approval);
    const { id } = this.journal;
    if (command.do === "signal" && this.journal.state.signalIds.has(command.id)) return;
    if (command.do === "cancel" && (this.status === "cancelled" || (command.onlyIfHeld && !this.isHeld))) return;
    // A child says again how it ended when its parent is released. A signal is kept until then.
    if (this.isHeld && (command.do === "answer" || command.do === "childEnded"))
      throw new PcxError(
        "conflict",
        `${id} was restored from a backup and is held; if it has not gone on elsewhere, release it with \`pcx runs resume ${id}\``,
      );
    if (hasEnded(this.status) && (command.do === "cancel" || command.do === "signal"))
      throw new PcxError("conflict", `${id} has already ended as ${this.status}, so nothing was changed`);
    const executing = (async () => {
      if (command.do === "cancel")
        this.#end({ status: "cancelled", error: { code: "cancelled", detail: `cancelled by ${command.by}` } });
      else if (command.do === "signal") await this.#waits.signal(command);
      else if (command.do === "answer") await this.#waits.answer(command);
      else await this.#waits.childEnded(command);
    })();
    this.#context.spawn(() => executing.then(this.journal.flush, () => {}));
    return executing;
  }

  /** Ends the calls in flight, if the run's approval no longer holds one of them. */
  recheck(): void {
    for (const permission of new Set(this.#tools.calling.values())) {
      const revocation = this.#deps.whyRevoked(this.#context.head, permission);
      if (revocation)
        this.#context.abortCalls(
          new PcxError(revocation.code, `${revocation.message}. This call was in flight, and may have taken effect`),
        );
    }
  }

  /** Leaves the run as it is recorded. Returns when it next needs waking. */
  stop(): number | undefined {
    return this.#context.stop();
  }

  #goOn(inherited: boolean): void {
    const context = this.#context;
    const found = [...this.journal.state.steps];
    this.#graph.start();
    for (const [key, { status, wakeAt, tool, earlierRounds }] of found) {
      if (status === "running" && earlierRounds !== undefined) this.#rounds.goOn(key);
      if (status === "running" && tool) this.#tools.recover(this.#graph.stepOf(key), key);
      if (status === "waiting" && wakeAt !== undefined) context.arm(key, wakeAt);
      if (inherited || (status === "waiting" && context.step(key)?.signal)) this.#waits.follow(key);
    }
  }

  async #perform(step: ProgramStep, key: string): Promise<void> {
    const context = this.#context;
    if (step.kind === "tool") {
      this.#stir();
      return this.#tools.begin(step, key);
    }
    if (step.kind !== "value") return this.#waits.begin(step, key);
    const { value, guesses } = await this.#scopes.evaluate(step.reads, key, (evaluate) =>
      render(step.subject, evaluate),
    );
    const isSimulated = [...step.reads.keys()].some((id) => this.#scopes.isSimulated(id));
    const output = await context.keep(value, `the output of step ${key}`);
    context.set(key, { status: isSimulated ? "simulated" : "succeeded", output }, guesses);
  }

  #ended(key: string): void {
    if (splitRound(key)[1] === undefined) this.#graph.ended(key);
    else this.#rounds.ended(key);
    if (this.#graph.isDone) this.#finish();
  }

  #woke(key: string): void {
    if (awaitedApproval(this.#context.step(key)) !== undefined) {
      this.#graph.attempt(key, () => this.#held.look(key));
      return;
    }
    const step = this.#graph.stepOf(key);
    if (step.kind === "tool") this.#stir();
    this.#graph.attempt(key, async () => {
      if (this.#context.step(key)?.earlierRounds !== undefined) return this.#rounds.wake(key);
      return step.kind === "tool" ? this.#tools.tryAgain(step, key) : this.#waits.wake(step, key);
    });
  }

  #stir(): void {
    if (this.status === "waiting") this.#become({ status: "running" });
  }

  #rested(): void {
    if (hasEnded(this.status)) this.#listener.finished();
    else if (this.isHeld) this.#listener.idle();
    else if (this.#context.isLive && this.#graph.isDone) this.#finish();
    else if (this.status === "running" && !this.#deps.isDraining()) this.#become({ status: "waiting" });
    else this.#listener.idle();
  }

  #become(run: RunFields): void {
    this.journal.record({ at: Date.now(), run });
    this.#context.effect("", this.summarize);
  }

  #finish(): void {
    const context = this.#context;
    context.spawn(async () => {
      const ending = await this.#ending().catch(
        (error): RunFields => ({ status: "failed", error: shortFailure(error) }),
      );
      if (context.isLive) this.#end(ending);
    });
  }

  async #ending(): Promise<RunFields> {
    const context = this.#context;
    const { file, outputs, steps } = context.version.program;
    const failed = [...steps.keys()].filter((id) => this.#graph.hasFailed(id));
    const worst = failed.find((id) => context.step(id)?.status === "outcome_unknown") ?? failed[0];
    if (worst) {
      const { status, error } = context.step(worst) as Required<StepRecord>;
      return { status, error: error && { code: error.code, detail: `step ${worst}: ${error.detail}` } };
    }
    const { value, guesses } = await this.#scopes.evaluate(outputs.reads, "", (evaluate) =>
      renderMap(outputs.values, (_, template) => render(template, evaluate)),
    );
    if (guesses.length === 0) requireFit(value, outputShape(file), ["outputs"]);
    return { status: "succeeded", outputs: await context.keep(value, "the outputs") };
  }

  #end(ending: RunFields): void {
    this.#become(ending);
    if (!this.#context.head.dry) this.#deps.countEnded(ending.status);
    this.#close(false);
  }

  /** What follows from the run's end. */
  #close(inherited: boolean): void {
    const context = this.#context;
    const { steps, run, head } = this.journal.state;
    context.disarm();
    context.abortCalls(new PcxError("cancelled", "the run was cancelled"));
    for (const [key, { status, tool }] of steps) {
      const detail =
        status === "running" && tool ? "the call was in flight, and may have taken effect" : "the run was cancelled";
      if (isOpen(status))
        this.journal.record({
          at: Date.now(),
          step: key,
          set: { status: "cancelled", error: { code: "cancelled", detail } },
        });
      if (!inherited && !isOpen(status)) continue;
      this.#waits.follow(key);
      this.#held.drop(key);
    }
    const failure = failureEvent(this.journal.state, context.version.program);
    if (failure) context.effect("", () => this.#deps.publish(failure));
    const { parent } = head;
    context.effect("", async () => {
      if (!parent) return;
      const outcome = { round: run.round ?? 0, outputs: await context.read(run.outputs), error: run.error };
      await this.#deps.send({ do: "childEnded", ...parent, child: head.id, ...outcome }).catch(unlessEnded);
    });
  }
}
