/** Built-in events as triggers. Runs cause two of them, so this is also where loops are cut. */
import { isTriggerFor, workflowsHearing } from "../../../mesh/events.ts";
import type { State } from "../../../mesh/mesh.ts";
import type { Documents } from "../../../proto/config/documents.ts";
import type { BuiltInEvent, EventName } from "../../../proto/events.ts";
import { readHead } from "../runs/journal.ts";
import type { TriggerEvent } from "./fire.ts";

/**
 * By event: it starts no workflow if it comes from the work of a run that one of these events started. So a failed run
 * may lead to a question, and a question to a run, but nothing leads back.
 */
const NOT_AFTER: Partial<Record<EventName, readonly EventName[]>> = {
  "run.failed": ["run.failed", "approval.requested"],
  "approval.requested": ["approval.requested"],
};

/** It stands for the caller of a run that the event starts, and so of all that this run calls, starts and asks. */
function callerOf(name: EventName): string {
  return `(${name})`;
}

/** One for each workflow that the event should start. */
export async function triggersOf(event: BuiltInEvent, documents: Documents, state: State): Promise<TriggerEvent[]> {
  const { id, name, workspace, payload, run } = event;
  const cause = run === undefined ? undefined : await readHead(state, run);
  const authors = [cause?.author, ...("askedBy" in payload ? payload.askedBy : [])];
  if (NOT_AFTER[name]?.some((earlier) => authors.includes(callerOf(earlier)))) return [];
  return workflowsHearing(documents, event).map((workflow) => ({
    workspace,
    name: workflow,
    matches: isTriggerFor(name),
    facts: { kind: "event", event: name, payload },
    key: id,
    caller: callerOf(name),
    // A module's event starts runs in its own name, so a loop through one is only ended by this count.
    nesting: cause && cause.nesting + 1,
  }));
}
