/** The questions of decision steps. A run's journal has each with its answer; the pending ones are also listed. */
import { decodeJson, encodeJson } from "../../../mesh/format.ts";
import type { State } from "../../../mesh/mesh.ts";
import type { Approval } from "../../../proto/api/approvals.ts";
import { Journal } from "./journal.ts";
import { isRunId } from "./state.ts";

export const QUESTION_PREFIX = "ask_";

export function questionId(runId: string, step: number, item: number | undefined): string {
  return [runId.replace("run_", QUESTION_PREFIX), step, item ?? []].flat().join("-");
}

export async function postQuestion(store: State, question: Approval): Promise<void> {
  const key = `question/${question.workspace}/${question.id}`;
  await (question.status === "pending" ? store.put("runs", key, encodeJson(question)) : store.delete("runs", key));
}

export async function pendingQuestions(
  store: State,
  workspace: string,
  page: { after?: string | undefined; limit: number },
): Promise<Approval[]> {
  const prefix = `question/${workspace}/`;
  const found = await store.list("runs", { prefix, after: page.after && prefix + page.after, limit: page.limit });
  return found.map(({ value }) => decodeJson(value));
}

export async function findQuestion(store: State, workspace: string, id: string): Promise<Approval | undefined> {
  const runId = (id.split("-", 1)[0] as string).replace(QUESTION_PREFIX, "run_");
  if (!isRunId(runId)) return undefined;
  // The list spares a long run's journal. An answer goes to the run, which has the last word.
  const listed = await store.get("runs", `question/${workspace}/${id}`);
  if (listed) return decodeJson(listed.value);
  const journal = new Journal(store, runId);
  if (!(await journal.catchUp()) || journal.state.head.workspace !== workspace) return undefined;
  const { status, question } = [...journal.state.steps.values()].find((step) => step.question?.id === id) ?? {};
  return question?.status === "pending" && status !== "waiting" ? { ...question, status: "superseded" } : question;
}
