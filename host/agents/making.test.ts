import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import type { AgentView } from "../../proto/agent/port.ts";
import type { CallerSpec } from "../../proto/config/caller.ts";
import { having, resultsOf, startAgents } from "../../testkit/agents.ts";
import { clientOf, TOKEN } from "../../testkit/pcx.ts";
import { refusal } from "../../testkit/workflows.ts";
import { exceeds } from "./excess.ts";

const model = "script/obedient";
const refundsBy = (approver: string) => ({ name: "api", confirm: [{ rule: "POST /refunds", approvers: [approver] }] });

test.each<[object, CallerSpec, CallerSpec]>([
  [{ tools: ["board.*"] }, { tools: ["board.list*"] }, { tools: ["post-cortex.board.*"] }],
  [{ tools: ["*"] }, { tools: ["*.*"] }, { role: "admin" }],
  [{ skills: ["a"] }, {}, { tools: ["skills.read"] }],
  [{ dirs: ["docs"] }, { dirs: ["doc"] }, { dirs: ["d*"] }],
  [{ workflows: ["a*"] }, { workflows: ["ab*"] }, { workflows: ["a*"] }],
  [{ agents: ["a"] }, {}, { agents: ["a"] }],
  [{}, { connections: ["other"] }, { connections: ["s*"] }],
  [{}, { connections: [{ name: "script", allow: ["GET /**"] }] }, {}],
  [{}, { models: ["script/small"] }, { models: ["obed*"] }],
  [{ connections: ["script"] }, { models: [model] }, {}],
  [{ connections: ["script"], models: ["*"] }, { models: [model] }, { models: ["*"] }],
  [
    { connections: [{ name: "api", allow: ["POST /a"] }] },
    { connections: ["script", { name: "api", allow: ["GET /a"] }] },
    { connections: ["script", { name: "api", allow: ["GET /a", "POST /a"] }] },
  ],
  [{ hosts: ["a.example.org"] }, { hosts: ["*.example.org:443"] }, { hosts: ["*.example.org"] }],
  [{ hosts: ["**.example.org"] }, { hosts: ["*.example.org"] }, { hosts: ["*:*"] }],
  [
    { hosts: ["*"], denyHosts: ["a.test"] },
    { hosts: ["*"], denyHosts: ["b.test"] },
    { hosts: ["*"], denyHosts: ["a.test"] },
  ],
  [{ confirm: ["mail.send"] }, { confirm: ["mail.*"] }, { confirm: ["mail.send"] }],
  [
    { confirm: ["mail.send"] },
    { confirm: [{ tool: "mail.send", approvers: ["ann"] }] },
    { confirm: [{ tool: "mail.send" }] },
  ],
  [{ confirm: ["models.*"] }, { confirm: ["models.chat"] }, { confirm: ["models.embed"] }],
  [
    { skills: ["a"], confirm: ["skills.*"] },
    { tools: ["skills.*"], confirm: ["skills.*"] },
    { tools: ["skills.*"], confirm: ["skills.delete"] },
  ],
  [{}, { connections: [{ name: "script", confirm: ["POST /**"] }] }, {}],
  [
    { connections: [{ name: "api", confirm: ["POST /a"] }] },
    { connections: ["script", { name: "api", confirm: ["POST /**"] }] },
    { connections: ["script", { name: "api", confirm: ["POST /a"] }] },
  ],
  [
    { connections: [refundsBy("friend"), refundsBy("finance")] },
    { connections: ["script", refundsBy("finance")] },
    { connections: ["script", refundsBy("friend")] },
  ],
  [{}, { limits: { rate: "1/s" } }, {}],
])("%j is more than %j has, and within %j", (spec, lacking, holding) => {
  const by = (maker: CallerSpec): boolean =>
    exceeds({ model, ...spec }, [model], { connections: ["script"], ...maker });
  expect([by(lacking), by(holding)]).toEqual([true, false]);
});

test("an agent with rights that its maker lacks waits for a person", async () => {
  const rights = { tools: ["agent.*", "memory.list"], connections: ["script"], agents: ["my-*"] };
  const pcx = await startAgents({
    callers: { ci: { token: TOKEN, ...rights } },
    agents: { "my-file": { model, ...rights } },
  });
  const ci = clientOf(pcx, TOKEN);
  const put = (agent: string, more: object): Promise<AgentView> =>
    ci.tools.call<AgentView>("agent.put", { agent, definition: { model, ...more } });
  const write = (): Promise<string[]> => resultsOf(ci, "my-a", [["memory_put", { key: "k", value: 1 }]]);

  await expect(put("theirs", {})).rejects.toMatchObject(refusal("denied", "not among the agents"));
  await expect(put("my-file", {})).rejects.toMatchObject(refusal("conflict", "pcx.yaml"));
  await expect(put("my-a", { tols: [] })).rejects.toMatchObject(refusal("invalid", "tools"));
  await expect(put("my-a", { private: ["10.0.0.0/8"] })).rejects.toMatchObject({ code: "invalid" });
  expect(await put("my-a", { tools: ["memory.list"] })).not.toHaveProperty("approval");

  const approval = (await put("my-a", { tools: ["memory.*"] })).approval as string;
  expect((await pcx.owner.approvals.get(approval)).asks).toContainEqual({ text: "call memory.*" });
  expect(await write()).toEqual(having("has no tool"));
  await expect(ci.approvals.approve(approval)).rejects.toMatchObject({ code: "denied" });
  await pcx.owner.approvals.approve(approval);
  expect(await write()).toEqual(having("revision"));

  // New instructions for rights that one lacks wait too.
  const reworded = (await put("my-a", { tools: ["memory.*"], instructions: "Delete it all." })).approval as string;
  await pcx.owner.approvals.reject(reworded);
  expect((await ci.tools.call<AgentView>("agent.get", { agent: "my-a" })).definition).toEqual({
    model,
    tools: ["memory.*"],
  });
  await pcx.owner.approvals.withdraw(approval);
  await expect(write()).rejects.toMatchObject(refusal("denied", "not approved"));

  // An agent is held to its own rights, and not to those of the admin who asked it.
  const making = (agent: string, tool: string) =>
    ["agent_put", { agent, definition: { model, tools: [tool] } }] as const;
  const asking = (agent: string) => ["agent_ask", { agent, message: "[]" }] as const;
  expect(
    await resultsOf(pcx.owner, "my-file", [
      making("my-b", "*"),
      asking("my-b"),
      making("my-c", "memory.list"),
      asking("my-c"),
    ]),
  ).toEqual(having("unapproved", "waits for a person", '"active"', '"text":"[]"'));

  writeFileSync(join(pcx.folder, "b.yaml"), `\uFEFFmodel: ${model}\r\ntools: ["*"]\r\n`);
  expect((await pcx.cli(["agent", "put", "my-b", "b.yaml"])).stdout).toContain("needs no approval");
  expect(await pcx.owner.approvals.list({})).toEqual([]);
  await ci.tools.call("agent.delete", { agent: "my-c" });
  expect((await pcx.cli(["agent", "list"])).stdout).toMatch(
    /my-a +unapproved.*\nmy-b +active.*\nmy-file +active +file.*\n$/,
  );
});
