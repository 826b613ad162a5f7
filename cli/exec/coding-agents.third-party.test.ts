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
import { DONE, scriptedMessage, scriptedResponse, sendEvents } from "../../testkit/provider-script.ts";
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
const RESULT = "hello from pcx-placeholder";
const TASK = { command: 'echo "hello from $GH_TOKEN" | tee hello.txt', output: RESULT };

async function answer(request, response) {
  const script = { "/v1/messages": scriptedMessage, "/v1/responses": scriptedResponse }[request.url.split("?")[0]];
  if (!script || request.method !== "POST") return response.writeHead(404).end();
  sendEvents(response, script(await json(request), TASK));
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
