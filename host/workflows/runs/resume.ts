import { PcxError } from "../../../proto/failure.ts";
import { adviceAmong } from "../language/shapes.ts";
import type { LoadedWorkflow } from "../versions/library.ts";
import type { CommandTo } from "./commands.ts";
import type { Journal } from "./journal.ts";
import { note } from "./scope.ts";
import { isFailure, type RunEvent, splitKey, splitRound } from "./state.ts";
import { textOfValue } from "./values.ts";

/** The events that make a failed run pending again. What succeeded stays as it is. */
export async function resumption(
  journal: Journal,
  { file }: LoadedWorkflow,
  command: CommandTo<"resume">,
  retentionMs: number,
): Promise<RunEvent[]> {
  const { id, by, outputs, round } = command;
  const { steps, run, head, changedAt } = journal.state;
  const refuse = (why: string): PcxError =>
    new PcxError("conflict", `${head.id} ${why}, so it cannot be resumed; start a new run`);
  if (!isFailure(run.status))
    throw new PcxError("conflict", `${head.id} is ${run.status}, and only a run that failed can be resumed`);
  if (head.dry) throw refuse("is a dry run");
  if (Date.now() - changedAt > retentionMs) throw refuse("is due to be removed");

  // The steps after one that was allowed to fail have already run on that failure.
  const failed = [...steps].filter(
    ([key, { status }]) => isFailure(status) && file.steps[splitKey(key)[0]]?.onError !== "continue",
  );
  const settable = failed.filter(([, { items }]) => items === undefined).map(([key]) => key);
  const stray = Object.keys(outputs).find((key) => !settable.includes(key));
  if (stray)
    throw new PcxError(
      "invalid",
      `${stray} is not a step that failed; ${adviceAmong(stray, settable, "failed steps")}`,
    );
  for (const [key, output] of Object.entries(outputs)) {
    const last = journal.state.roundsOf(key).at(-1);
    if (last && !Array.isArray(output))
      throw new PcxError(
        "invalid",
        `${key} repeats, so its output is a list; give one, or name a round such as ${last}`,
      );
  }

  const at = Date.now();
  const events: RunEvent[] = [...steps].flatMap(([step, { blocked }]) =>
    blocked ? { at, step, set: { status: "pending" } } : [],
  );
  for (const [step] of failed) {
    const [repeated] = splitRound(step);
    // A step that is taken as done makes no more rounds.
    if (repeated !== step && (Object.hasOwn(outputs, repeated) || steps.get(repeated)?.output)) continue;
    const value = Object.hasOwn(outputs, step) ? outputs[step] : undefined;
    const output =
      value === undefined
        ? undefined
        : await journal.values.keep(value, textOfValue(value, `the output of step ${step}`));
    const log = [note(output ? `taken as done, on the word of ${by}` : `resumed by ${by}`)];
    events.push({ at, step, set: output ? { status: "succeeded", output } : { status: "pending" }, log });
  }
  return [...events, { at, run: { status: "pending", round: round ?? run.round }, resumed: id }];
}
