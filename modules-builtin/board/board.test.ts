import { expect, test } from "vitest";
import { clientOf, ownerOf, startPcx, TOKEN } from "../../testkit/pcx.ts";

test("a board holds tasks, comments and decisions, each signed by whoever sent it", async () => {
  const pcx = await startPcx({
    callers: { ci: { token: TOKEN, kind: "agent", tools: ["board.*"] } },
    workspaces: { other: {} },
  });
  const { call } = clientOf(pcx, TOKEN).tools;
  const board = "launch";
  await expect(call("board.addTask", { board, title: "x" })).rejects.toMatchObject({ code: "not_found" });
  await call("board.create", { name: board });
  await expect(call("board.create", { name: board })).rejects.toMatchObject({ code: "conflict" });
  await expect(call("board.create", { name: "a/b" })).rejects.toThrow('"name"');

  const first = await call("board.addTask", { board, title: "Write the page" });
  await call("board.addTask", { board, title: "Ship it", assignee: "ci" });
  const task = first.id;
  await pcx.owner.tools.call("board.comment", { board, task, text: "Keep it short." });
  await call("board.updateTask", { board, task, status: "Done", commit: "0123abc" });
  await call("board.addDecision", { board, task, text: "One page is enough." });
  await expect(call("board.updateTask", { board, task, status: "finished" })).rejects.toThrow('"status" is one of');

  expect(await call("board.getTask", { board, task })).toMatchObject({
    task: { title: "Write the page", status: "done", commit: "0123abc", author: "ci" },
    comments: [{ text: "Keep it short.", author: "owner" }],
  });
  const titles = async (filter) =>
    (await call("board.listTasks", { board, ...filter })).tasks.map(({ title }) => title);
  expect(await titles({})).toEqual(["Write the page", "Ship it"]);
  expect(await titles({ status: "todo", assignee: "ci" })).toEqual(["Ship it"]);
  expect(await titles({ after: (await call("board.listTasks", { board, limit: 1 })).next })).toEqual(["Ship it"]);
  expect((await call("board.listDecisions", { board })).decisions).toMatchObject([
    { text: "One page is enough.", task },
  ]);

  // Of those who claim one revision, one wins; changes that name none all land.
  const { revision } = (await call("board.getTask", { board, task })).task;
  const claims = ["a", "b", "c"].map((assignee) =>
    call("board.updateTask", { board, task, assignee, ifRevision: revision }),
  );
  expect((await Promise.allSettled(claims)).filter(({ status }) => status === "fulfilled")).toHaveLength(1);
  await Promise.all(
    [{ title: "T" }, { description: "D" }].map((change) => call("board.updateTask", { board, task, ...change })),
  );
  expect((await call("board.getTask", { board, task })).task).toMatchObject({ title: "T", description: "D" });

  expect((await pcx.owner.tools.call("board.list")).boards).toHaveLength(1);
  expect((await ownerOf(pcx.folder, "other").tools.call("board.list")).boards).toEqual([]);
});
