import { closeSync, openSync } from "node:fs";
import { expect, test } from "vitest";
import { KiB } from "../proto/units.ts";
import { keyed, many, testLimits, text } from "../testkit/limits.ts";
import { startEmbeddedMesh } from "../testkit/mesh.ts";
import { callTool, folderWith } from "../testkit/module-calls.ts";
import { Message } from "./agent/index.ts";
import { listFolder } from "./files/folders.ts";
import { mailOf } from "./mail/request.ts";
import { createMemoryModule } from "./memory/index.ts";
import { createModulesModule } from "./modules/index.ts";
import { readFolder } from "./skills/folder.ts";
import { Members, Team } from "./team/team.ts";

const EMPTY = { cc: [], bcc: [], replyTo: [], subject: "", attachments: [], headers: {} };
const FILE = { filename: "a", content: "", contentType: "", cid: "" };
const mail = (fields) => mailOf({ ...EMPTY, to: ["a@a.test"], ...fields });
const skill = (others, description = "Helps.") =>
  readFolder([{ path: "SKILL.md", content: `---\nname: a\ndescription: ${description}\n---` }, ...others]);
const memory = async (tool, input) =>
  callTool(createMemoryModule((await startEmbeddedMesh()).state).inProcess(), tool, input);

/** The installs that begin are left open until all have been asked for. */
async function installAtOnce(count: number): Promise<void> {
  let finish = (): void => {};
  const finished = new Promise((resolve) => (finish = () => resolve({})));
  const module = createModulesModule({ test: () => finished });
  const calls = many(count, () => callTool(module, "test"));
  finish();
  await Promise.all(calls);
}

testLimits([
  ["a mail's addresses", 500, (n) => mail({ to: many(n, (at) => `${at}@a.test`) }), "over 500 addresses"],
  ["a mail's attachments", 100, (n) => mail({ attachments: many(n, () => FILE) }), "over 100 files"],
  ["a mail's headers", 50, (n) => mail({ headers: keyed(n, "1", "x-") }), "over 50 headers"],
  ["a subject's characters", 900, (n) => mail({ subject: text(n) }), "over 900 characters"],
  [
    "the characters of an attachment's name",
    255,
    (n) => mail({ attachments: [{ ...FILE, filename: text(n) }] }),
    "over 255",
  ],
  ["an address's bytes", 254, (n) => mail({ to: [`${text(n - 197)}@${`${text(63)}.`.repeat(3)}test`] }), '"to[0]" is'],
  ["a memory key's bytes", 512, (n) => memory("get", { key: text(n) }), "1 to 512 bytes"],
  ["a memory value's bytes", 512 * KiB, (n) => memory("put", { key: "k", value: text(n - 2) }), "limit"],
  ["a page's documents", 1000, (limit) => memory("list", { limit }), "at most 1000"],
  ["a search's words", 32, (n) => memory("search", { query: "a ".repeat(n) }), "1 to 32 words"],
  ["a skill's files", 200, (n) => skill(many(n - 1, (at) => ({ path: `${at}` }))), "at most 200 files"],
  ["the bytes of a skill's file", 256 * KiB, (n) => skill([{ path: "a", content: text(n) }]), "over 256 KB"],
  ["the characters of a skill's description", 1024, (n) => skill([], text(n)), "up to 1024"],
  ["the characters of a message to an agent", 60_000, (n) => Message.parse(text(n)), "too_big"],
  ["a team's members", 20, (n) => Members.parse(many(n, (at) => `m${at}`)), "too_big"],
  ["open installs", 32, installAtOnce, "32 installs are open"],
]);

test("a directory is listed 10,000 entries at a time", () => {
  const folder = openSync(folderWith({ a: "", ...keyed(10_000, "") }), "r");
  const [all, rest] = [listFolder(folder, ""), listFolder(folder, "a")];
  closeSync(folder);
  expect([all.entries.length, all.truncated, rest.entries.length, rest.truncated]).toEqual([
    10_000,
    true,
    10_000,
    false,
  ]);
});

test("a search of memory reads 10,000 documents, and then says where to go on", async () => {
  const { state } = await startEmbeddedMesh();
  const keys = many(10_001, (at) => `${100_000 + at}`);
  await Promise.all(keys.map((key) => state.put("memory", `default/caller/tester/${key}`, Buffer.from("0"))));
  const search = (after) => callTool(createMemoryModule(state).inProcess(), "search", { query: "110000", after });
  expect(await search("")).toEqual({ documents: [], next: "109999" });
  expect(await search(keys[0])).toEqual({ documents: [expect.objectContaining({ key: "110000" })] });
});

test.for([
  [100, false],
  [101, true],
])("of %i tasks a team does 100, and unfinished is %s", async ([count, unfinished]) => {
  const tasks = many(count, (at) => ({ id: `${at}`, title: "Do it", status: "todo" }));
  const board = {
    "board.listTasks": () => ({ tasks: tasks.filter(({ status }) => status === "todo") }),
    "board.updateTask": ({ task, status }) => Object.assign(tasks[task], { status }),
    "board.getTask": ({ task }) => ({ task: tasks[task] }),
    "board.comment": () => ({}),
  };
  const port = {
    get: async (name) => ({ name }),
    ask: async () => ({ text: "Done." }),
    callAs: async (_, tool, input) => board[tool](input),
  };
  const team = await Team.gather(port, "b", ["a"]);
  expect([(await team.work()).length, team.unfinished]).toEqual([100, unfinished]);
});
