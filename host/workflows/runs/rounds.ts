import { PcxError } from "../../../proto/failure.ts";
import type { ProgramStep, RepeatPolicy } from "../language/program.ts";
import { render } from "../language/template.ts";
import type { RunContext } from "./context.ts";
import type { Graph } from "./graph.ts";
import { note, type Scopes } from "./scope.ts";
import { isOpen, roundKey, type StepRecord, splitRound } from "./state.ts";

/**
 * The steps and items that `repeat`. Each round has a record of its own, so a round costs the same however many came
 * before it, and the list of their outputs is never stored.
 */
export class Rounds {
  readonly #context: RunContext;
  readonly #scopes: Scopes;
  readonly #graph: Graph;
  readonly #perform: (step: ProgramStep, key: string) => Promise<void>;

  constructor(
    context: RunContext,
    scopes: Scopes,
    graph: Graph,
    perform: (step: ProgramStep, key: string) => Promise<void>,
  ) {
    this.#context = context;
    this.#scopes = scopes;
    this.#graph = graph;
    this.#perform = perform;
  }

  /** In a run that was resumed, it keeps the rounds that it had finished. */
  begin(key: string): void {
    const earlierRounds = this.#context.journal.state.outputsOfRounds(key).length;
    this.#context.set(key, { status: "running", earlierRounds });
    this.goOn(key);
  }

  /** From wherever the journal stands. A round that is open will say when it has ended. */
  goOn(key: string): void {
    const last = this.#context.journal.state.roundsOf(key).at(-1) ?? roundKey(key, 0);
    const { status = "pending" } = this.#context.step(last) ?? {};
    if (status === "pending") this.#start(last);
    else if (!isOpen(status)) this.ended(last);
  }

  /** Takes the key of a round. */
  ended(round: string): void {
    this.#graph.attempt(splitRound(round)[0], () => this.#decide(round));
  }

  /** The pause after a round is over. */
  wake(key: string): void {
    const { nextRound = 0 } = this.#context.step(key) as StepRecord;
    this.#context.set(key, { status: "running" });
    this.#start(roundKey(key, nextRound));
  }

  #start(round: string): void {
    this.#graph.attempt(round, () => this.#perform(this.#graph.stepOf(round), round));
  }

  async #decide(round: string): Promise<void> {
    const context = this.#context;
    const [key, index = 0] = splitRound(round);
    const step = this.#graph.stepOf(key);
    const { max, everyMs } = step.repeat as RepeatPolicy;
    const { status, error, endedAt = 0 } = context.step(round) as StepRecord;
    if (error) throw new PcxError(error.code, `${round}: ${error.detail}`);
    if (status !== "simulated" && (await this.#isLast(step, round))) return context.set(key, { status: "succeeded" });
    // What it polls for may be the effect of a call that was only simulated.
    if (context.head.dry) return context.set(key, { status: "simulated" }, [note("a dry run makes one round")]);

    const nextRound = index + 1;
    if (nextRound - (context.step(key)?.earlierRounds ?? 0) >= max) {
      const why = `\`${step.spec.repeat?.until}\` is still false at repeat.max, which is ${max}`;
      throw new PcxError("too_large", `${why}; raise that, or resume the run for as many rounds again`);
    }
    const wakeAt = endedAt + everyMs;
    if (wakeAt > Date.now()) context.set(key, { status: "waiting", wakeAt, nextRound });
    else this.#start(roundKey(key, nextRound));
  }

  async #isLast({ reads, repeat, spec }: ProgramStep, round: string): Promise<boolean> {
    const { until } = repeat as RepeatPolicy;
    const { value, guesses } = await this.#scopes.evaluate(reads, round, (evaluate) => render(until, evaluate));
    if (typeof value !== "boolean" && guesses.length === 0)
      throw new PcxError("invalid", `until must give true or false, and \`${spec.repeat?.until}\` does not`);
    return value === true;
  }
}
