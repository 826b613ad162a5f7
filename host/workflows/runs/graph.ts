import { PcxError } from "../../../proto/failure.ts";
import type { Json, JsonObject } from "../../../proto/module/json.ts";
import { hasEnded } from "../../../proto/workflow/api.ts";
import { MAX_ITEMS } from "../../../proto/workflow/format.ts";
import type { ProgramStep } from "../language/program.ts";
import { render, type Template } from "../language/template.ts";
import type { RunContext } from "./context.ts";
import { note, type Scopes } from "./scope.ts";
import { isFailure, isOpen, itemKey, type StepRecord, splitKey } from "./state.ts";

export const DEFAULT_CONCURRENCY = 8;

/** A forEach that is under way. */
interface Loop {
  readonly items: number;
  next: number;
  open: number;
  simulated: boolean;
  /** The key of the item whose failure the step reports. */
  failed?: string;
}

/** Decides which steps and items begin, and which are skipped. Each is looked at once, however large the run. */
export class Graph {
  readonly #context: RunContext;
  readonly #scopes: Scopes;
  readonly #perform: (step: ProgramStep, key: string) => Promise<void>;
  /** For each step that has not ended, how many of its needs have not. */
  readonly #unmet = new Map<string, number>();
  readonly #loops = new Map<string, Loop>();

  constructor(context: RunContext, scopes: Scopes, perform: (step: ProgramStep, key: string) => Promise<void>) {
    this.#context = context;
    this.#scopes = scopes;
    this.#perform = perform;
  }

  get isDone(): boolean {
    return this.#unmet.size === 0;
  }

  stepOf(key: string): ProgramStep {
    return this.#context.version.program.steps.get(splitKey(key)[0]) as ProgramStep;
  }

  /** Goes on from whatever the journal holds. */
  start(): void {
    const isUnended = (id: string): boolean => !hasEnded(this.#context.step(id)?.status ?? "pending");
    const left = [...this.#context.version.program.steps.values()].filter(({ id }) => isUnended(id));
    for (const { id, needs } of left) this.#unmet.set(id, needs.filter(isUnended).length);
    const ready = left.filter(({ id }) => this.#unmet.get(id) === 0);
    for (const step of ready) {
      const { status, items } = this.#context.step(step.id) ?? {};
      if (!isOpen(status)) this.attempt(step.id, () => this.#begin(step));
      else if (items !== undefined) this.#startLoop(step, items);
    }
  }

  ended(key: string): void {
    const step = this.stepOf(key);
    const loop = this.#loops.get(step.id);
    if (key !== step.id && loop) {
      loop.open--;
      this.#tally(loop, key);
      this.#advance(step, loop);
      return;
    }
    this.#unmet.delete(key);
    for (const id of step.neededBy) {
      const unmet = this.#unmet.get(id);
      if (unmet === undefined) continue;
      this.#unmet.set(id, unmet - 1);
      if (unmet === 1) this.attempt(id, () => this.#begin(this.stepOf(id)));
    }
  }

  /** Whatever goes wrong in the work fails that step or item. */
  attempt(key: string, work: () => Promise<unknown>): void {
    const context = this.#context;
    context.spawn(async () => context.isLive && work().catch((error: unknown) => context.fail(key, error)));
  }

  /** Whether a step's failure is the run's. */
  hasFailed(id: string): boolean {
    return isFailure(this.#context.step(id)?.status) && this.stepOf(id).spec.onError !== "continue";
  }

  async #begin(step: ProgramStep): Promise<void> {
    const context = this.#context;
    const { id, needs } = step;
    const failed = needs.find((need) => this.hasFailed(need) || context.step(need)?.blocked);
    if (failed)
      return context.set(id, { status: "skipped", blocked: true }, [note(`it needs ${failed}, which did not succeed`)]);
    const reason =
      needs.map((need) => this.#whySkippedBy(need, step)).find(Boolean) ?? (await this.#whySkippedByIf(step));
    if (reason) return context.set(id, { status: "skipped" }, [note(reason)]);
    if (!step.forEach) return this.#perform(step, id);

    const { value: list, guesses } = await this.#evaluate(step, step.forEach);
    const isGuess =
      guesses.length > 0 ||
      (!Array.isArray(list) && [...step.reads.keys()].some((read) => this.#scopes.isSimulated(read)));
    if (isGuess) return context.set(id, { status: "simulated", output: { value: [] } }, guesses);
    if (!Array.isArray(list))
      throw new PcxError("invalid", `forEach must give a list, and \`${step.spec.forEach}\` does not`);
    if (list.length > MAX_ITEMS)
      throw new PcxError("too_large", `forEach takes up to ${MAX_ITEMS} items, and was given ${list.length}`);
    context.set(id, {
      status: "running",
      items: list.length,
      input: await context.keep(list, `the list of step ${id}`),
    });
    this.#startLoop(step, list.length);
  }

  /** A need that was skipped, rejected or left to expire skips the step, unless the step looks at that itself. */
  #whySkippedBy(need: string, step: ProgramStep): string | undefined {
    const { status, items } = this.#context.step(need) as StepRecord;
    if (status === "skipped")
      return step.reads.get(need)?.has("status") ? undefined : `it needs ${need}, which was skipped`;
    const { kind } = this.stepOf(need);
    if ((kind !== "decision" && kind !== "signal") || step.tests.has(need)) return undefined;
    const keys = items === undefined ? [need] : Array.from({ length: items }, (_, index) => itemKey(need, index));
    for (const key of keys) {
      const { output } = this.#context.step(key) ?? {};
      // Only a signal that came can be too large to be at hand.
      const outcome = (output && "value" in output ? (output.value ?? {}) : {}) as JsonObject;
      if (outcome.expired) return `it needs ${key}, which expired`;
      if (kind === "decision" && outcome.approved !== true) return `it needs ${key}, which was not approved`;
    }
    return undefined;
  }

  async #whySkippedByIf(step: ProgramStep): Promise<string | undefined> {
    // A dry run cannot know, and shows what would be sent.
    if (!step.if || [...step.tests].some((id) => this.#scopes.isSimulated(id))) return undefined;
    const { value } = await this.#evaluate(step, step.if);
    if (typeof value !== "boolean")
      throw new PcxError("invalid", `if must give true or false, and \`${step.spec.if}\` does not`);
    return value ? undefined : "its if is false";
  }

  #evaluate({ id, reads }: ProgramStep, template: Template): ReturnType<typeof Scopes.prototype.evaluate<Json>> {
    return this.#scopes.evaluate(reads, id, (evaluate) => render(template, evaluate));
  }

  #startLoop(step: ProgramStep, items: number): void {
    const loop: Loop = { items, next: 0, open: 0, simulated: false };
    for (let index = 0; index < items; index++) {
      const key = itemKey(step.id, index);
      if (isOpen(this.#context.step(key)?.status)) loop.open++;
      else this.#tally(loop, key);
    }
    this.#loops.set(step.id, loop);
    this.#advance(step, loop);
  }

  #tally(loop: Loop, key: string): void {
    const status = this.#context.step(key)?.status;
    loop.simulated ||= status === "simulated";
    if (status === "outcome_unknown" || (status === "failed" && !loop.failed)) loop.failed = key;
  }

  #advance(step: ProgramStep, loop: Loop): void {
    const context = this.#context;
    const { concurrency = DEFAULT_CONCURRENCY, onError } = step.spec;
    const goesOn = !loop.failed || onError === "continue";
    while (goesOn && loop.open < concurrency && loop.next < loop.items) {
      const key = itemKey(step.id, loop.next++);
      if ((context.step(key)?.status ?? "pending") !== "pending") continue;
      loop.open++;
      this.attempt(key, () => this.#perform(step, key));
    }
    if (loop.open > 0) return;
    this.#loops.delete(step.id);
    const error = context.step(loop.failed ?? "")?.error;
    if (error) context.fail(step.id, new PcxError(error.code, `${loop.failed}: ${error.detail}`));
    else context.set(step.id, { status: loop.simulated ? "simulated" : "succeeded" });
  }
}
