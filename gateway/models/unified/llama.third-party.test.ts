import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "vitest";
import { ROOT } from "../../../testkit/manual.ts";
import { testInNamespace } from "../../../testkit/namespaces.ts";
import { launch, startPcx } from "../../../testkit/pcx.ts";
import { bedrockAt, vertexAt } from "../../../testkit/provider-clouds.ts";
import { allOf, anthropicAt, openAiAt, PROVIDER_KEY, usageOf } from "../../../testkit/providers.ts";
import { scratchFolder } from "../../../testkit/scratch.ts";
import { tinyModel } from "../../../testkit/tiny-model.ts";
import { LOOPBACK } from "../../../testkit/upstream.ts";

/** The namespace is the test's own, so the first port is free, and nothing listens on the second. */
const [LLAMA, DOWN] = ["http://127.0.0.1:8080/v1", "http://127.0.0.1:8081/v1"];
const TOKENS = 4;
const SAID = " tea".repeat(TOKENS).trim();

testInNamespace("llama.cpp answers each API through an alias, and its own counts are recorded", [], async () => {
  const home = scratchFolder();
  writeFileSync(join(home, "tiny.gguf"), tinyModel());
  const program = join(ROOT, ".tools/llama-cpp/bin/llama-server");
  const options = ["--model", "tiny.gguf", "--chat-template", "chatml", "--threads", "1", "--api-key", PROVIDER_KEY];
  const server = launch("env", ["-i", `HOME=${home}`, program, ...options], { cwd: home });
  const at = (url: string, provider: string) => ({ provider, url, private: LOOPBACK, auth: { token: PROVIDER_KEY } });
  const pcx = await startPcx({
    connections: {
      ...{ down: at(DOWN, "openai"), "claude-down": at(DOWN, "anthropic") },
      ...{ llama: at(LLAMA, "openai"), "llama-messages": at(LLAMA, "anthropic") },
    },
    aliases: { local: ["down/tiny", "claude-down/tiny", "llama/tiny", "llama-messages/tiny"] },
  });
  const health = () => fetch(`${LLAMA}/health`).then(({ status }) => status, server.stderr);
  await expect.poll(health, { timeout: 40_000 }).toBe(200);

  const root = `${pcx.gateway}/v1`;
  const { chat, responses } = openAiAt(root);
  const asked = { model: "local", messages: [{ role: "user" as const, content: "Hello" }], max_tokens: TOKENS };
  const prompts: number[] = [];
  const withUsage = { ...asked, stream_options: { include_usage: true } };
  for (const reply of [
    await chat.completions.create(asked),
    await chat.completions.stream(withUsage).finalChatCompletion(),
  ]) {
    expect(reply.choices[0].message.content.trim()).toBe(SAID);
    prompts.push(reply.usage.prompt_tokens);
  }
  const input = { model: "local", input: "Hello", max_output_tokens: TOKENS };
  const events = await allOf(responses.create({ ...input, stream: true }));
  for (const reply of [events.at(-1).response, await responses.create(input)]) {
    expect(reply.output[0].content[0].text.trim()).toBe(SAID);
    prompts.push(reply.usage.input_tokens);
  }
  for (const { messages } of [anthropicAt(pcx.gateway), bedrockAt(root), vertexAt(root)]) {
    const counted = await messages.countTokens({ model: "local", messages: asked.messages });
    for (const reply of [await messages.create(asked), await messages.stream(asked).finalMessage()]) {
      expect(reply.content[0].text.trim()).toBe(SAID);
      prompts.push(counted.input_tokens);
    }
  }

  const records = await usageOf(pcx.owner, prompts.length);
  const answered = {
    outputTokens: TOKENS,
    estimated: false,
    tried: expect.arrayContaining([expect.stringContaining("down/tiny")]),
  };
  expect(records).toMatchObject(prompts.map(() => answered));
  expect(records.map(({ inputTokens, cachedTokens }) => inputTokens + cachedTokens)).toEqual(prompts);
  expect(Math.min(...prompts)).toBeGreaterThan("Hello".length);
});
