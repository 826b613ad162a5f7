import { messageOf } from "../../../proto/failure.ts";
import type { Json, JsonObject } from "../../../proto/module/json.ts";
import type { StepLogLine } from "../../../proto/workflow/api.ts";
import type { Expression } from "../language/expression.ts";
import type { Reads } from "../language/program.ts";
import type { Evaluate } from "../language/template.ts";
import type { Drive } from "./drive.ts";
import { isoOf, itemKey, splitKey } from "./state.ts";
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
  readonly #drive: Drive;
  /** Of steps that have ended, so each stays the same and is converted for CEL once. */
  readonly #seen = new Map<string, Promise<JsonObject>>();
  #shared: Promise<JsonObject> | undefined;

  constructor(drive: Drive) {
    this.#drive = drive;
  }

  /** `key` is that of the item, for a forEach. */
  async evaluate<T>(reads: Reads, key: string, work: (evaluate: Evaluate) => T): Promise<Evaluated<T>> {
    this.#shared ??= this.#readShared();
    const steps = await Promise.all([...reads.keys()].map(async (id) => [id, await this.#step(id)]));
    const scope = { ...(await this.#shared), steps: Object.fromEntries(steps), ...(await this.#item(key)) };
    const guesses: StepLogLine[] = [];
    const evaluate: Evaluate = (expression) => {
      try {
        return expression.evaluate(scope);
      } catch (error) {
        if (!this.#needsRealReply(expression, key)) throw error;
        if (guesses.length < 10) guesses.push(note(`a real reply is needed here: ${messageOf(error)}`));
        return `\${{ ${expression.text} }}`;
      }
    };
    return { value: await inTurn(() => work(evaluate)), guesses };
  }

  isSimulated(id: string | undefined): boolean {
    return this.#drive.step(id ?? "")?.status === "simulated";
  }

  #needsRealReply({ references }: Expression, key: string): boolean {
    const reads = this.#drive.version.program.steps.get(splitKey(key)[0])?.reads.keys() ?? [];
    const itemIsSimulated = [...reads].some((id) => this.isSimulated(id));
    return references.some(
      ([name, id]) => (name === "steps" && this.isSimulated(id)) || (name === "item" && itemIsSimulated),
    );
  }

  async #readShared(): Promise<JsonObject> {
    const { head, inputs, trigger } = this.#drive.journal.state;
    const { id, workflow, startedBy, dry } = head;
    const run = { id, workflow, startedBy, dry, startedAt: isoOf(head.startedAt) as string };
    return { run, inputs: await this.#drive.read(inputs), trigger: await this.#drive.read(trigger) };
  }

  #step(id: string): Promise<JsonObject> {
    const seen = this.#seen.get(id) ?? this.#readStep(id);
    this.#seen.set(id, seen);
    return seen;
  }

  async #readStep(id: string): Promise<JsonObject> {
    const drive = this.#drive;
    const { status = "pending", output, error, items } = drive.step(id) ?? {};
    const outputs: Json[] = [];
    for (let index = 0; !output && index < (items ?? 0); index++)
      outputs.push(await drive.read(drive.step(itemKey(id, index))?.output));
    return {
      status,
      output: output || items === undefined ? await drive.read(output) : outputs,
      error: error ? { ...error } : null,
    };
  }

  async #item(key: string): Promise<JsonObject> {
    const [id, index] = splitKey(key);
    if (index === undefined) return {};
    const list = (await this.#drive.read(this.#drive.step(id)?.input)) as Json[];
    return { item: list[index] ?? null, index };
  }
}
