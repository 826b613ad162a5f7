// The makers' own programs, started as the guide starts them, against providers that follow a script.
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import { expect } from "vitest";
import { makeCertificate } from "../../testkit/certificates.ts";
import { startDns } from "../../testkit/dns.ts";
import { SYSTEM_PATH } from "../../testkit/exec.ts";
import { blockIn, commandsIn, ROOT } from "../../testkit/manual.ts";
import { testInNamespace } from "../../testkit/namespaces.ts";
import { launch, launchPcx, ownerOf, PCX, readRecords, whenReady } from "../../testkit/pcx.ts";
import { scratchFolder } from "../../testkit/scratch.ts";
import { startUpstream } from "../../testkit/upstream.ts";

/** It exists only on the loopback interface of the test's own namespace. */
const PUBLIC = "11.0.0.1";
const PROVIDERS = ["api.anthropic.com", "api.openai.com"];
const GUIDE = "docs/guides/coding-agent.md";
const KEYS = {
  ANTHROPIC_API_KEY: "sk-ant-real-0123456789",
  OPENAI_API_KEY: "sk-real-0123456789",
  GITHUB_TOKEN: "unused",
};
const TASK = 'echo "hello from $GH_TOKEN" | tee hello.txt';
const RESULT = "hello from pcx-placeholder";
const DONE = "The file is written.";
const USAGE = { input_tokens: 1000, output_tokens: 10 };

function messageEvents({ model, tools = [] }, hasResult: boolean) {
  const calls = !hasResult && tools.some(({ name }) => name === "Bash");
  const [block, delta] = calls
    ? [
        { type: "tool_use", id: "toolu_1", name: "Bash", input: {} },
        { type: "input_json_delta", partial_json: JSON.stringify({ command: TASK }) },
      ]
    : [
        { type: "text", text: "" },
        { type: "text_delta", text: DONE },
      ];
  return [
    {
      type: "message_start",
      message: { id: "msg_1", type: "message", role: "assistant", model, content: [], usage: USAGE },
    },
    { type: "content_block_start", index: 0, content_block: block },
    { type: "content_block_delta", index: 0, delta },
    { type: "content_block_stop", index: 0 },
    { type: "message_delta", delta: { stop_reason: calls ? "tool_use" : "end_turn" }, usage: USAGE },
    { type: "message_stop" },
  ];
}

function responseEvents({ model }, hasResult: boolean) {
  const item = hasResult
    ? { type: "message", id: "msg_1", role: "assistant", content: [{ type: "output_text", text: DONE }] }
    : { type: "function_call", call_id: "call_1", name: "exec_command", arguments: JSON.stringify({ cmd: TASK }) };
  const response = { id: "resp_1", model, output: [item], usage: { ...USAGE, total_tokens: 1010 } };
  return [
    { type: "response.created", response: { id: response.id } },
    { type: "response.output_item.done", output_index: 0, item },
    { type: "response.completed", response },
  ];
}

/** Asks for the task until a request holds its output, and then says that it is done. */
async function answer(request, response) {
  const events = { "/v1/messages": messageEvents, "/v1/responses": responseEvents }[request.url.split("?")[0]];
  if (!events || request.method !== "POST") return response.writeHead(404).end();
  const asked = await json(request);
  response.writeHead(200, { "content-type": "text/event-stream" });
  for (const event of events(asked, JSON.stringify(asked).includes(RESULT)))
    response.write(`event: ${event.type}\ndata: ${JSON.stringify(event)}\n\n`);
  response.end();
}

async function finishesTheTask(agent: string, keyHeader: Record<string, string>) {
  const [folder, home] = [scratchFolder(), scratchFolder()];
  const cwd = join(folder, "project");
  mkdirSync(cwd);
  const tls = makeCertificate(PROVIDERS);
  writeFileSync(join(folder, "ca.pem"), tls.ca);
  const provider = await startUpstream(answer, { host: PUBLIC, port: 443, tls });
  const dns = await startDns(Object.fromEntries(PROVIDERS.map((name) => [name, [PUBLIC]])));
  const config = `${blockIn(GUIDE, "Describe what it may reach", "yaml")}dns: { servers: ["${dns.address}"] }\n`;
  writeFileSync(join(folder, "pcx.yaml"), config);
  await whenReady(launchPcx(["up", "--json"], { cwd: folder, env: { ...KEYS, NODE_EXTRA_CA_CERTS: "ca.pem" } }));

  const line = commandsIn(GUIDE, "Start the agent").find((command) => command.includes(`-- ${agent} `));
  const shell = ["-i", `HOME=${home}`, `PATH=${join(ROOT, ".tools/coding-agents/bin")}:${SYSTEM_PATH}`, "sh", "-c"];
  const run = () => launch("env", [...shell, line.replace("pcx", PCX)], { cwd }).exited;
  const outcome = await run();
  expect(outcome, outcome.stderr).toMatchObject({ code: 0, stdout: expect.stringContaining(DONE) });
  expect(readFileSync(join(cwd, "hello.txt"), "utf8")).toBe(`${RESULT}\n`);
  // A WebSocket is given up at the first refusal.
  expect(outcome.stderr).not.toContain("Reconnecting");
  const calls = () => provider.seen.filter(({ method }) => method === "POST");
  expect(calls().length).toBeGreaterThanOrEqual(2);
  for (const { headers } of calls()) expect(headers).toMatchObject(keyHeader);
  const owner = ownerOf(folder);
  await expect.poll(() => readRecords(owner, { usage: true, caller: "coder" })).toHaveLength(calls().length);

  // What it has spent is now over the budget.
  const spent = calls().length;
  writeFileSync(join(folder, "pcx.yaml"), config.replace("5000000", "2000"));
  await expect.poll(async () => (await owner.callers.get("coder")).budget).toMatchObject({ tokens: 2000 });
  const refused = await run();
  expect(refused.code).not.toBe(0);
  expect(refused.stdout + refused.stderr).toMatch(/budget|429/);
  expect(calls()).toHaveLength(spent);
}

testInNamespace("Claude Code finishes a task with a tool call, and stops at the budget", [PUBLIC], () =>
  finishesTheTask("claude", { "x-api-key": KEYS.ANTHROPIC_API_KEY }),
);

testInNamespace("Codex finishes a task with a tool call, and stops at the budget", [PUBLIC], () =>
  finishesTheTask("codex", { authorization: `Bearer ${KEYS.OPENAI_API_KEY}` }),
);
