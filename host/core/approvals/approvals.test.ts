import { expect, test } from "vitest";
import { startEmbeddedMesh, startReplica } from "../../../testkit/mesh.ts";
import { MAX_COUNTED_APPROVALS, WaitingApprovals } from "../../observability/waiting-approvals.ts";
import { Store } from "../store/store.ts";
import { Approvals, MAX_ORDERED } from "./approvals.ts";

/** The question with the last id is the oldest. */
async function withQuestions(count: number) {
  const mesh = await startEmbeddedMesh();
  const store = new Store(mesh, await startReplica({ mesh }));
  const questions = Array.from({ length: count }, (_, at) => ({
    id: `q_${String(at).padStart(5, "0")}`,
    workspace: "default",
    kind: "step",
    status: "pending",
    askedAt: new Date(count - at).toISOString(),
  }));
  const approvals = new Approvals(store);
  const pending = async (_, { after = "", limit }) => questions.filter(({ id }) => id > after).slice(0, limit);
  approvals.addQuestions({ prefix: "q_", pending });
  return { store, approvals, questions };
}

test("the oldest of 5,000 questions is listed first, and one more is still listed by id", async () => {
  for (const count of [MAX_ORDERED, MAX_ORDERED + 1]) {
    const { approvals, questions } = await withQuestions(count);
    const [first] = await approvals.list("default", { order: "oldest" });
    expect(first.id).toBe(questions[MAX_ORDERED - 1].id);
    expect(await approvals.list("default", { after: questions.at(-2).id })).toMatchObject([questions.at(-1)]);
  }
});

test("the metrics count a workspace's waiting approvals up to 1,000", async () => {
  const counts = [];
  for (const count of [MAX_COUNTED_APPROVALS - 1, MAX_COUNTED_APPROVALS + 1]) {
    const { store, approvals } = await withQuestions(count);
    const waiting = new WaitingApprovals(store, approvals);
    await waiting.refresh();
    counts.push(waiting.last[0].count);
  }
  expect(counts).toEqual([MAX_COUNTED_APPROVALS - 1, MAX_COUNTED_APPROVALS]);
});
