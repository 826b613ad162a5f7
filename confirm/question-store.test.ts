import { join } from "node:path";
import { expect, test, vi } from "vitest";
import { createKeyFile, Keyring } from "../access/keyring.ts";
import { Documents } from "../proto/config/documents.ts";
import { DAY } from "../proto/units.ts";
import { startEmbeddedMesh } from "../testkit/mesh.ts";
import { scratchFolder } from "../testkit/scratch.ts";
import { QuestionStore } from "./question-store.ts";

async function setUp() {
  const { state } = await startEmbeddedMesh();
  const key = join(scratchFolder(), "key");
  createKeyFile(key);
  const store = new QuestionStore(state, new Documents({ get: () => undefined, entries: () => [] }), new Keyring(key));
  return {
    state,
    store,
    ask(identity: string) {
      const content = { caller: "ci", body: Buffer.from(identity) };
      return store.ask({ workspace: "default", kind: "request", subject: "api", summary: identity, content, identity });
    },
    answer: (question, change) => store.update(question, (stored) => ({ ...stored, ...change })),
    listed: async () => (await store.pending("default", { limit: 100 })).map(({ id }) => id),
    marks: async () => (await state.list("confirmations", { prefix: "waiting/", limit: 100 })).length,
  };
}

test("asking and listing read no more for the questions that have been answered", async () => {
  const { state, ask, answer, listed, marks } = await setUp();
  const [gets, lists] = [vi.spyOn(state, "get"), vi.spyOn(state, "list")];
  async function valuesRead(identity: string): Promise<number> {
    vi.clearAllMocks();
    const question = await ask(identity);
    expect(await listed()).toEqual([question.id]);
    const count = gets.mock.calls.length + lists.mock.settledResults.flatMap(({ value }) => value).length;
    await answer(question, { status: "rejected" });
    await expect.poll(marks, { interval: 5 }).toBe(0);
    return count;
  }
  const first = await valuesRead("first");
  for (let count = 0; count < 10; count++) expect(await valuesRead(`later ${count}`)).toBe(first);
});

test("a repeat that is asked before the last mark is deleted stays listed", async () => {
  const { state, ask, answer, listed } = await setUp();
  const remove = state.delete;
  const deletes = vi.spyOn(state, "delete").mockResolvedValue();
  await answer(await ask("pay"), { status: "approved", usedAt: new Date().toISOString() });
  expect(await listed()).toEqual([]);
  const repeat = await ask("pay");
  await expect(remove(...deletes.mock.calls[0])).rejects.toMatchObject({ code: "conflict" });
  expect(await listed()).toEqual([repeat.id]);
});

test("the sweep takes the mark of a question that has expired, and no other", async ({ onTestFinished }) => {
  const { store, ask, listed, marks } = await setUp();
  await ask("old");
  const now = Date.now;
  const clock = vi.spyOn(Date, "now").mockImplementation(() => now() + DAY);
  onTestFinished(() => clock.mockRestore());
  const fresh = await ask("fresh");
  expect(await marks()).toBe(2);
  await store.sweep(0);
  expect([await marks(), await listed()]).toEqual([1, [fresh.id]]);
});
