import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { startAgents } from "../../testkit/agents.ts";
import { moduleWith } from "../../testkit/modules.ts";
import { clientOf, TOKEN } from "../../testkit/pcx.ts";
import { add, install, refusal, runToEnd, whenRunIs } from "../../testkit/workflows.ts";

const callers = {
  ci: { token: TOKEN },
  vera: { kind: "person", role: "viewer", token: `vera-${TOKEN}`, workflows: ["loop"] },
};

test("any person reads boards, agents and a run's outline, and gains no tool by it", async () => {
  const agents = { a: { model: "script/never" }, b: { model: "script/never" } };
  const pcx = await startAgents({ callers, agents }, { never: () => new Promise(() => {}) });
  const { owner } = pcx;
  const [viewer, service] = [clientOf(pcx, `vera-${TOKEN}`), clientOf(pcx, TOKEN)];
  expect((await viewer.whoami()).rights).toEqual({ tools: [], workflows: ["loop"], agents: [] });

  const board = "launch";
  await owner.tools.call("board.create", { name: board });
  for (const title of ["one", "two"]) await owner.tools.call("board.addTask", { board, title });
  await owner.tools.call("board.addDecision", { board, text: "Go" });
  const { items, next } = await viewer.boards.listTasks({ board, limit: 1 });
  expect((await viewer.boards.listTasks({ board, after: next })).items).toMatchObject([{ title: "two" }]);
  expect(await viewer.boards.getTask(items[0].id, { board })).toMatchObject({ task: { title: "one" }, comments: [] });
  expect((await viewer.boards.listDecisions({ board })).items).toMatchObject([{ text: "Go" }]);
  expect((await viewer.boards.list()).items).toMatchObject([{ name: board }]);
  await expect(viewer.tools.call("board.addTask", { board, title: "x" })).rejects.toMatchObject({ code: "not_found" });
  await expect(service.boards.list()).rejects.toMatchObject({ code: "denied" });

  expect(await viewer.agents.list({ after: "a" })).toMatchObject([{ name: "b" }]);
  expect(await viewer.agents.get("a")).toMatchObject({ definition: agents.a });
  await expect(service.agents.list()).rejects.toMatchObject({ code: "denied" });
  await expect(viewer.agents.start("a", { message: "Hi" })).rejects.toMatchObject({ code: "not_found" });
  const turn = await owner.agents.start("a", { message: "Hi" });
  expect(await owner.agents.read(turn, { wait: "10s" })).toMatchObject({
    status: "running",
    entries: [{ text: "Hi" }],
  });
  const again = owner.agents.start("a", { message: "Hi", conversation: turn.conversation });
  await expect(again).rejects.toMatchObject({ code: "conflict" });
  await expect(viewer.agents.read(turn)).rejects.toMatchObject({ code: "not_found" });
  await owner.agents.stop(turn);
  await expect.poll(async () => (await owner.agents.conversations("a")).items[0].status).toBe("cancelled");

  const each = { forEach: "[1, 0, 2]", value: "${{ 2 / int(item) }}", onError: "continue" };
  await install(owner, { name: "loop", steps: { each, wait: { needs: ["each"], signal: "go" } } });
  const dry = await runToEnd(viewer, "loop", {}, { dry: true });
  const { id } = await viewer.runs.start("loop");
  const { revision } = await whenRunIs(viewer, id, "waiting");
  expect((await viewer.runs.list({ dry: true })).items).toMatchObject([{ id: dry.id }]);
  const following = viewer.runs.outline(id, { after: revision, wait: "30s" });
  await viewer.runs.signal(id, { signal: "go" });
  expect((await following).revision).toBeGreaterThan(revision);
  await viewer.runs.wait(id);
  await owner.workflows.delete("loop");
  expect((await viewer.runs.outline(id)).steps).toMatchObject([
    { id: "each", items: { count: 3, begun: 3, ended: 3, failed: [1] } },
    { id: "wait", needs: ["each"], does: "go", status: "succeeded" },
  ]);
  expect(await viewer.runs.values(id)).toMatchObject({ inputs: {}, trigger: { kind: "asked" } });
  await expect(service.runs.outline(id)).rejects.toMatchObject({ code: "not_found" });

  for (const name of ["x", "y", "z"]) {
    const { approval } = await add(owner, { name, steps: { list: { tool: "memory.list" } } });
    await owner.approvals.reject(approval as string);
  }
  const closed = await viewer.approvals.list({ status: "closed", limit: 2 });
  closed.push(...(await viewer.approvals.list({ status: "closed", after: closed[1].id })));
  expect(closed.map(({ subject }) => subject)).toEqual(["z", "y", "x"]);
  expect(await viewer.workflows.list({ after: "x", limit: 1 })).toMatchObject([{ name: "y" }]);
  expect(await viewer.modules.list({ search: "MEM" })).toMatchObject([{ name: "memory" }]);
});

test("an admin saves the settings that the file leaves out, which stay sealed and go with their module", async () => {
  const path = moduleWith(
    `settings: { key: { type: "string", secret: true, required: true }, size: { type: "integer" }, zone: { type: "string" } }`,
    { Peek: ["read", "({ settings }) => settings"] },
  );
  const pcx = await startAgents({ callers, modules: { mine: { path, settings: { zone: "eu" } } } });
  const { modules, tools } = pcx.owner;
  const key = "sk-saved-through-the-api";
  const byViewer = clientOf(pcx, `vera-${TOKEN}`).modules.saveSettings("mine", { key });
  await expect(byViewer).rejects.toMatchObject({ code: "denied" });
  await expect(modules.saveSettings("mine", { zone: "us" })).rejects.toMatchObject(refusal("conflict", "pcx.yaml"));
  await expect(modules.saveSettings("mine", { size: 1.5 })).rejects.toMatchObject(refusal("invalid", "integer"));
  await expect(modules.saveSettings("memory", { size: 1 })).rejects.toMatchObject(refusal("invalid", "no settings"));
  expect(await modules.saveSettings("mine", { size: 3 })).toMatchObject({ status: "refused", fileSettings: ["zone"] });
  expect(await modules.saveSettings("mine", { key })).toMatchObject({ status: "ready", settings: { key: "(set)" } });
  expect(await tools.call("mine.peek")).toEqual({ key, size: 3, zone: "eu" });
  await modules.saveSettings("mine", { size: null });
  expect(await tools.call("mine.peek")).toEqual({ key, zone: "eu" });
  expect(readFileSync(join(pcx.folder, ".pcx/store/data.mdb"), "latin1")).not.toContain(key);

  const { changes } = await pcx.owner.apply({}, { dry: true });
  expect(changes).toContainEqual(expect.objectContaining({ action: "delete", kind: "module-settings" }));
});
