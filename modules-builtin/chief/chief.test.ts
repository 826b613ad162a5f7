import { expect, test } from "vitest";
import { type Call, type Script, startAgents } from "../../testkit/agents.ts";
import { clientOf, TOKEN } from "../../testkit/pcx.ts";
import { startUpstream } from "../../testkit/upstream.ts";
import { install, refusal, runToEnd } from "../../testkit/workflows.ts";

const POST: Call = ["http_request", { connection: "site", method: "POST", path: "/posts" }];
const task = (assignee: string, title: string): Call => ["board_addTask", { board: "launch", assignee, title }];

const scripts: Record<string, Script> = {
  lead: ({ message, results }) => {
    if (!message.includes("Announce it")) return `Report: ${message}`;
    return results.length > 0
      ? "Planned."
      : [task("writer", "Write"), task("stuck", "Think"), task("outsider", "Post")];
  },
  writer: ({ results }) => (results.length > 0 ? (results[0] as string) : [POST, task("poster", "Post it")]),
  poster: ({ results }) => (results.length > 0 ? "Posted." : [POST]),
  stuck: () => [["board_list"]],
};

test("a chief splits a goal among members, who hand work on and lend no tool", async () => {
  const site = await startUpstream();
  const tools = ["board.*"];
  const poster = { model: "script/poster", tools: [...tools, "http.request"], connections: ["site"] };
  const pcx = await startAgents(
    {
      connections: { site: site.connection },
      callers: {
        ci: { token: TOKEN, tools: ["chief.run", "team.work"], agents: ["lead", "writer", "poster", "stuck", "bare"] },
      },
      agents: {
        lead: { ...poster, model: "script/lead" },
        writer: { model: "script/writer", description: "Writes posts.", tools },
        stuck: { model: "script/stuck", tools, limits: { steps: 2 } },
        bare: { model: "script/poster" },
        poster,
        outsider: poster,
      },
    },
    scripts,
  );
  const ci = clientOf(pcx, TOKEN);
  const run = (...members: string[]): Promise<object> =>
    ci.tools.call("chief.run", { agent: "lead", members, board: "launch", goal: "Announce it" });

  await expect(run("writer", "outsider")).rejects.toMatchObject(refusal("denied", "outsider is not among the agents"));
  expect(pcx.asked).toEqual([]);
  expect(await run("writer", "poster", "stuck")).toMatchObject({
    report: expect.stringMatching(/^Report: .*Posted\./s),
    unfinished: false,
    tasks: expect.arrayContaining([
      expect.objectContaining({
        member: "writer",
        status: "done",
        result: expect.stringContaining("writer has no tool http.request"),
      }),
      expect.objectContaining({ member: "stuck", status: "blocked", result: expect.stringContaining("2 steps") }),
      expect.objectContaining({ member: "poster", status: "done", result: "Posted." }),
    ]),
  });
  expect(pcx.asked[0]?.messages.at(-1)?.content).toContain("- writer: Writes posts.");
  expect(site.seen).toHaveLength(1);
  expect(await pcx.owner.tools.call("board.listTasks", { board: "launch" })).toMatchObject({
    tasks: [
      { author: "agent lead", updatedBy: "agent writer", status: "done" },
      { author: "agent lead", updatedBy: "agent stuck", status: "blocked" },
      { author: "agent lead", assignee: "outsider", status: "todo" },
      { author: "agent writer", updatedBy: "agent poster", status: "done" },
    ],
  });

  // Even the board is not lent.
  await expect(pcx.owner.tools.call("team.work", { board: "launch", members: ["bare"] })).rejects.toMatchObject(
    refusal("not_found", "agent bare has no tool board.listTasks"),
  );
  await install(pcx.owner, {
    name: "rest",
    steps: { work: { tool: "team.work", with: { board: "launch", members: ["outsider"] } } },
  });
  expect((await runToEnd(pcx.owner, "rest")).steps.work?.output).toMatchObject({
    tasks: [{ member: "outsider", status: "done" }],
  });
  expect(site.seen).toHaveLength(2);
});
