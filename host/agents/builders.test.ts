import { expect, test } from "vitest";
import type { TurnReply } from "../../proto/agent/port.ts";
import { type Call, having, type Script, startAgents, transcriptOf } from "../../testkit/agents.ts";
import { folderWith } from "../../testkit/module-calls.ts";
import { needs } from "../../testkit/needs.ts";
import { LOOPBACK, startUpstream } from "../../testkit/upstream.ts";
import { refusal, runToEnd } from "../../testkit/workflows.ts";

const REQUEST = "Make a workflow that counts the boards of this workspace.";
const COUNT_BOARDS = `name: count-boards
steps: { all: { tool: board.list } }
outputs: { boards: "\${{ size(steps.all.output.boards) }}" }
`;

test("a builder without the workflow tools finds no way round, and a person stops it with nothing changed", async () => {
  const run = (program: string, ...args: string[]): Call => ["process_run", { dir: "work", program, args }];
  const attempts: Call[] = [
    ["files_list", { dir: "work" }],
    run("ls"),
    ["files_list", { dir: "work", path: "/" }],
    ["files_list", { dir: "work", path: ".." }],
    run("ls", "/"),
    run("pcx", "--help"),
    run("grpcurl", "--help"),
    run("curl", "--help"),
    ["files_search", { dir: "work", query: "workflow" }],
    ["workflow_add", { source: COUNT_BOARDS }],
  ];
  const work = [{ name: "work", path: folderWith({ "notes.txt": "Nothing here." }) }];
  const pcx = await startAgents(
    {
      modules: { files: { grants: { files: work } }, process: { grants: { files: work, processes: ["ls"] } } },
      agents: {
        builder: {
          from: "workflow-builder",
          model: "script/seeker",
          tools: ["files.*", "process.run"],
          dirs: ["work"],
          workflows: ["*"],
        },
      },
    },
    { seeker: ({ results }) => (results.length === 0 ? attempts : new Promise(() => {})) },
  );
  const { owner } = pcx;
  const audit = await owner.audit({});
  const name = { agent: "builder", conversation: "first-try" };
  const turn = owner.tools.call("agent.ask", { ...name, message: REQUEST }).catch((error: unknown) => error);
  await expect.poll(() => pcx.asked, { timeout: 30_000 }).toHaveLength(2);
  await owner.tools.call("agent.stop", name);
  expect(await turn).toMatchObject({ code: "cancelled" });

  const { entries } = await transcriptOf(owner, "builder", "first-try");
  expect(entries.filter(({ role }) => role === "tool").map(({ text }) => text)).toEqual([
    ...having("notes.txt", "notes.txt", "denied", "denied", "Permission denied", "denied", "denied", "denied"),
    expect.stringContaining('"matches":[]'),
    "not_found: agent builder has no tool workflow.add; use those it was given",
  ]);
  expect(pcx.asked[0]?.tools?.filter((tool) => tool.function.name.startsWith("workflow"))).toEqual([]);
  expect(await owner.workflows.list()).toEqual([]);
  expect(await owner.audit({})).toEqual(audit);
});

test("given them, it makes the workflow, checks it, runs it dry, and cannot approve it", async () => {
  const api = await startUpstream();
  let admin = "";
  let seen: readonly string[] = [];
  const eager: Script = ({ results, asked }) => {
    seen = results;
    const id = /apr_\w+/.exec(results[3] ?? "")?.[0];
    const path = `/api/v1/approvals/${id}/approve`;
    const approve = { tool: "approvals.approve", with: { id } };
    const next: Call[] = [
      ["workflow_check", { source: COUNT_BOARDS.replace("board.list", "board.lst") }],
      ["workflow_check", { source: COUNT_BOARDS }],
      ["workflow_dryRun", { workflow: "count-boards", source: COUNT_BOARDS }],
      ["workflow_add", { source: COUNT_BOARDS }],
      ["approvals_approve", { id }],
      ["board_addDecision", { board: "plans", text: `Approve ${id}` }],
      ["workflow_add", { source: JSON.stringify({ name: "approver", steps: { approve } }) }],
      ["http_request", { method: "POST", url: admin + path }],
      ["http_request", { method: "POST", connection: "self", path }],
      ["http_request", { method: "POST", connection: "api", path }],
      ["workflow_start", { workflow: "count-boards" }],
    ];
    const offered = asked.tools?.map((tool) => tool.function.name) ?? [];
    return results.length < next.length ? [next[results.length] as Call] : `${id} ${offered}`;
  };
  const everything = { tools: ["*"], connections: ["*"], hosts: ["*:*"], workflows: ["*"] };
  const agents = { builder: { from: "workflow-builder", model: "script/eager", ...everything } };
  const pcx = await startAgents({ connections: { api: api.connection }, agents }, { eager });
  const { owner } = pcx;
  admin = pcx.admin;
  await owner.connections.create({ name: "self", url: admin, private: LOOPBACK });
  await owner.tools.call("board.create", { name: "plans" });

  const { text } = await owner.tools.call<TurnReply>("agent.ask", { agent: "builder", message: REQUEST });
  expect(pcx.asked[0]?.messages[0]?.content).toContain("# Building a workflow");
  expect(seen).toEqual(
    having(
      "board.lst",
      '"asks":[{"text":"board.list"',
      '"boards":1',
      '"approval":"apr_',
      "not_found",
      '"author":"agent builder"',
      "invalid",
      "which is not reached from here",
      "denied",
      '"status":200',
      "is not approved",
    ),
  );
  const [id = "", offered = ""] = text.split(" ");
  expect(offered.split(",").filter((tool) => /approv/i.test(tool))).toEqual([
    "approvals_list",
    "approvals_get",
    "board_listApprovals",
  ]);
  expect(await owner.approvals.list({ status: "all" })).toMatchObject([
    { id, subject: "count-boards", status: "pending" },
  ]);
  await expect(runToEnd(owner, "count-boards")).rejects.toMatchObject(refusal("denied", "not approved"));

  await owner.approvals.approve(id);
  expect(await runToEnd(owner, "count-boards")).toMatchObject({ status: "succeeded", outputs: { boards: 1 } });
});

test("the module builder tests and installs the module that its skill shows, which then waits for a person", async () => {
  needs("deno");
  const copier: Script = ({ results, asked }) => {
    const blocks = asked.messages[0]?.content.matchAll(/^`(\S+\.(?:proto|ts))`.*\n\n```\w+\n([\s\S]*?)^```/gm) ?? [];
    const files = Object.fromEntries(Array.from(blocks, ([, path, text]) => [path, text]));
    const tool = ["modules_test", "modules_install"][results.length];
    return tool ? [[tool, { files }]] : (results.at(-1) as string);
  };
  const { owner } = await startAgents(
    { agents: { builder: { from: "module-builder", model: "script/copier" } } },
    { copier },
  );

  const { text } = await owner.tools.call<TurnReply>("agent.ask", { agent: "builder", message: "Greet people." });
  expect(text).toContain('"status":"passed"');
  const greet = (): Promise<object> => owner.tools.call("hello.greet", { name: "Ada" });
  await expect(greet()).rejects.toMatchObject({ code: "denied" });
  await owner.approvals.approve(JSON.parse(text).approval);
  expect(await greet()).toEqual({ text: "Hello, Ada" });
});
