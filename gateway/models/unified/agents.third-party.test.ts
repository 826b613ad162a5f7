// Claude Code and Codex, set up as the guide says, while Anthropic and OpenAI are down.
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { text as readText } from "node:stream/consumers";
import { expect } from "vitest";
import { makeCertificate } from "../../../testkit/certificates.ts";
import { startDns } from "../../../testkit/dns.ts";
import { SYSTEM_PATH } from "../../../testkit/exec.ts";
import { blockIn, ROOT } from "../../../testkit/manual.ts";
import { testInNamespace } from "../../../testkit/namespaces.ts";
import { launch, launchPcx, ownerOf, TOKEN, whenReady } from "../../../testkit/pcx.ts";
import { AWS_KEYS, bedrockChunk, isSignedForBedrock, sendFrames } from "../../../testkit/provider-clouds.ts";
import {
  DONE,
  REASONING,
  scriptedMessage,
  scriptedResponse,
  sendEvents,
  USAGE,
} from "../../../testkit/provider-script.ts";
import { PROVIDER_KEY, usageOf } from "../../../testkit/providers.ts";
import { scratchFolder } from "../../../testkit/scratch.ts";
import { startUpstream } from "../../../testkit/upstream.ts";

/** It exists only on the loopback interface of the test's own namespace. */
const PUBLIC = "11.0.0.1";
const [BEDROCK, AZURE] = ["bedrock-runtime.us-east-1.amazonaws.com", "acme.openai.azure.com"];
const HOSTS = ["api.anthropic.com", "api.openai.com", BEDROCK, AZURE];
const GUIDE = "docs/guides/model-fallback.md";
const TASK = { command: "echo $((6 * 7)) teas | tee hello.txt", output: "42 teas" };
const VARIABLES = {
  ...{ ANTHROPIC_API_KEY: PROVIDER_KEY, OPENAI_API_KEY: PROVIDER_KEY, AZURE_OPENAI_API_KEY: PROVIDER_KEY },
  ...{ AWS_ACCESS_KEY_ID: AWS_KEYS.accessKeyId, AWS_SECRET_ACCESS_KEY: AWS_KEYS.secretAccessKey },
  ...{ DEV_TOKEN: TOKEN, NODE_EXTRA_CA_CERTS: "ca.pem" },
};

async function finishesAtTheCloud(heading: string, connection: string, tried: string) {
  const [folder, home, cwd] = [scratchFolder(), scratchFolder(), scratchFolder()];
  const tls = makeCertificate(HOSTS);
  const answered: string[] = [];
  async function answer(request, response) {
    const { host, "api-key": key } = request.headers;
    const body = await readText(request);
    if (host === BEDROCK && isSignedForBedrock(request, body))
      sendFrames(
        response,
        scriptedMessage({ model: "claude-sonnet-4-5", ...JSON.parse(body) }, TASK).map(bedrockChunk),
      );
    else if (host === AZURE && key === PROVIDER_KEY) sendEvents(response, scriptedResponse(JSON.parse(body), TASK));
    else return response.writeHead(503).end("{}");
    return answered.push(body);
  }
  await startUpstream(answer, { host: PUBLIC, port: 443, tls });
  const dns = await startDns(Object.fromEntries(HOSTS.map((name) => [name, [PUBLIC]])));
  writeFileSync(join(folder, "ca.pem"), tls.ca);
  writeFileSync(
    join(folder, "pcx.yaml"),
    `${blockIn(GUIDE, "Name the models", "yaml")}dns: { servers: ["${dns.address}"] }\n`,
  );
  await whenReady(launchPcx(["up", "--json"], { cwd: folder, env: VARIABLES }));

  mkdirSync(join(home, ".codex"));
  writeFileSync(join(home, ".codex/config.toml"), blockIn(GUIDE, "Start Codex", "toml"));
  const settings = [
    `HOME=${home}`,
    `PATH=${join(ROOT, ".tools/coding-agents/bin")}:${SYSTEM_PATH}`,
    `DEV_TOKEN=${TOKEN}`,
  ];
  const outcome = await launch("env", ["-i", ...settings, "sh", "-c", blockIn(GUIDE, heading, "sh")], { cwd }).exited;
  expect(outcome, outcome.stderr + outcome.stdout).toMatchObject({ code: 0, stdout: expect.stringContaining(DONE) });
  expect(readFileSync(join(cwd, "hello.txt"), "utf8")).toBe(`${TASK.output}\n`);
  expect(answered.find((body) => body.includes(TASK.output))).toContain(`"${REASONING}"`);
  expect(answered.join()).not.toContain("pcx1_");

  const records = await usageOf(ownerOf(folder), answered.length);
  const used = { connection, inputTokens: USAGE.input_tokens, outputTokens: USAGE.output_tokens, estimated: false };
  expect(records).toMatchObject(answered.map(() => used));
  // The turn that brought the reasoning back went straight to the connection that made it.
  expect([records[0].tried, records.at(-1).tried]).toEqual([[`${tried}: provider_error`], undefined]);
}

testInNamespace("Claude Code finishes a task on Bedrock while Anthropic is down", [PUBLIC], () =>
  finishesAtTheCloud("Start Claude Code", "aws", "claude/claude-sonnet-4-5"),
);

testInNamespace("Codex finishes a task on Azure while OpenAI is down", [PUBLIC], () =>
  finishesAtTheCloud("Start Codex", "azure", "openai/gpt-5"),
);
