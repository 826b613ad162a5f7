import { messageOf } from "../../../proto/failure.ts";
import type { Json, JsonObject } from "../../../proto/module/json.ts";
import type { StepLogLine } from "../../../proto/workflow/api.ts";
import type { Expression } from "../language/expression.ts";
import type { ProgramStep, Reads } from "../language/program.ts";
import type { Evaluate } from "../language/template.ts";
import { toCel } from "../language/values.ts";
import { waitingForDescriptors } from "../language/watchdog.ts";
import type { RunContext } from "./context.ts";
import { isoOf, itemKey, roundKey, type StoredValue, splitKey, splitRound } from "./state.ts";
import { inTurn } from "./timing.ts";

export function note(message: string, level = "info"): StepLogLine {
  return { at: new Date().toISOString(), level, module: "workflow", message };
}

export interface Evaluated<T> {
  readonly value: T;
  /** In a dry run: a line for each expression that needed a real reply, and stands as it was written. */
  readonly guesses: readonly StepLogLine[];
}

/** What a run's expressions see. A step's are given only the steps that they name. */
export class Scopes {
  readonly #context: RunContext;
  /** Of steps that have ended, so each stays the same and is converted for CEL once. */
  readonly #seen = new Map<string, Promise<JsonObject>>();
  readonly #placeholders = new Map<string, boolean>();
  #shared: Promise<JsonObject> | undefined;

  constructor(context: RunContext) {
    this.#context = context;
  }

  /** `key` is that of the item or round, if there is one. */
  async evaluate<T>(reads: Reads, key: string, work: (evaluate: Evaluate) => T): Promise<Evaluated<T>> {
    this.#shared ??= this.#readShared();
    const steps = await Promise.all([...reads.keys()].map(async (id) => [id, await this.#step(id)]));
    const own = { ...(await this.#item(key)), ...(await this.#round(key)) };
    const scope = { ...(await this.#shared), steps: Object.fromEntries(steps), ...own };
    const guesses: StepLogLine[] = [];
    const asWritten = ({ text }: Expression, why: string): string => {
      if (guesses.length < 10) guesses.push(note(`a real reply is needed here: ${why}`));
      return `\${{ ${text} }}`;
    };
    const evaluate: Evaluate = (expression) => {
      if (this.#context.head.dry && this.#readsPlaceholder(expression)) return asWritten(expression, expression.text);
      try {
        return expression.evaluate(scope);
      } catch (error) {
        if (!this.#needsRealReply(expression, key)) throw error;
        return asWritten(expression, messageOf(error));
      }
    };
    return { value: await waitingForDescriptors(() => inTurn(() => work(evaluate))), guesses };
  }

  isSimulated(id: string | undefined): boolean {
    return this.#context.step(id ?? "")?.status === "simulated";
  }

  /** Its value would be a `null` or a `0` that no real run sends. */
  #readsPlaceholder({ references }: Expression): boolean {
    return references.some(
      ([name, id = "", field = "output"]) => name === "steps" && field === "output" && this.#isPlaceholder(id),
    );
  }

  /** A read that was cut to one round is simulated too, but its output is real, as is a value worked out from it. */
  #isPlaceholder(id: string): boolean {
    if (!this.isSimulated(id)) return false;
    const { kind, reads } = this.#context.version.program.steps.get(id) as ProgramStep;
    const isPlaceholder =
      this.#placeholders.get(id) ??
      (kind === "value"
        ? [...reads.keys()].some((read) => this.#isPlaceholder(read))
        : this.#context.step(roundKey(id, 0))?.status !== "succeeded");
    this.#placeholders.set(id, isPlaceholder);
    return isPlaceholder;
  }

  #needsRealReply({ references }: Expression, key: string): boolean {
    const reads = this.#context.version.program.steps.get(splitKey(key)[0])?.reads.keys() ?? [];
    const itemIsSimulated = [...reads].some((id) => this.isSimulated(id));
    return references.some(
      ([name, id]) => (name === "steps" && this.isSimulated(id)) || (name === "item" && itemIsSimulated),
    );
  }

  async #readShared(): Promise<JsonObject> {
    const { head, inputs, trigger } = this.#context.journal.state;
    const { id, workflow, startedBy, dry } = head;
    const run = { id, workflow, startedBy, dry, startedAt: isoOf(head.startedAt) as string };
    return { run, inputs: await this.#context.read(inputs), trigger: await this.#context.read(trigger) };
  }

  #step(id: string): Promise<JsonObject> {
    const seen = this.#seen.get(id) ?? this.#readStep(id);
    this.#seen.set(id, seen);
    return seen;
  }

  async #readStep(id: string): Promise<JsonObject> {
    const { status = "pending", error } = this.#context.step(id) ?? {};
    return { status, output: await this.#outputOf(id), error: error ? { ...error } : null };
  }

  /** A list of items' or rounds' outputs is put together here, so no limit on one value holds for it. */
  async #outputOf(key: string): Promise<Json> {
    const { output, items, earlierRounds } = this.#context.step(key) ?? {};
    if (output || (items ?? earlierRounds) === undefined) return this.#read(output);
    const outputs: Json[] = [];
    for (let index = 0; index < (items ?? 0); index++) outputs.push(await this.#outputOf(itemKey(key, index)));
    for (const kept of this.#context.journal.state.outputsOfRounds(key)) outputs.push(await this.#read(kept));
    return outputs;
  }

  /** Large values are converted for CEL one by one. All of a long list at once would hold up the host. */
  async #read(kept: StoredValue | undefined): Promise<Json> {
    const value = await this.#context.read(kept);
    if (kept && "ref" in kept) await inTurn(() => toCel(value));
    return value;
  }

  async #round(key: string): Promise<JsonObject> {
    const [repeated, round] = splitRound(key);
    if (round === undefined) return {};
    const outputOf = (at: number): Promise<Json> => this.#read(this.#context.step(roundKey(repeated, at))?.output);
    return { round, previous: await outputOf(round - 1), output: await outputOf(round) };
  }

  async #item(key: string): Promise<JsonObject> {
    const [id, index] = splitKey(key);
    if (index === undefined) return {};
    const list = (await this.#context.read(this.#context.step(id)?.input)) as Json[];
    return { item: list[index] ?? null, index };
  }
}
