import { type BuiltInEvent, eventId } from "../../../proto/events.ts";
import type { Program } from "../language/program.ts";
import { isFailure, type RunState } from "./state.ts";

/** Without the error's detail, which may quote a request or its reply. Undefined unless a real run has failed. */
export function failureEvent({ head, run, steps, changedAt }: RunState, program: Program): BuiltInEvent | undefined {
  if (head.dry || !isFailure(run.status)) return undefined;
  const { id, workspace, workflow, parent } = head;
  const name = "run.failed";
  const at = new Date(changedAt).toISOString();
  const step = [...program.steps.values()].find(
    (each) => steps.get(each.id)?.status === run.status && each.spec.onError !== "continue",
  );
  const where = { step: step?.id ?? "", parent: parent?.run ?? "" };
  const payload = { id, workflow, status: run.status, code: run.error?.code ?? "internal", ...where };
  return { id: eventId(at, name, id), name, workspace, at, payload, run: id };
}
