import {
  ConverseCommand,
  ConverseStreamCommand,
  InvokeModelCommand,
  InvokeModelWithResponseStreamCommand,
} from "@aws-sdk/client-bedrock-runtime";
import { AzureOpenAI } from "openai";
import { ProxyAgent, request } from "undici";
import { expect, test } from "vitest";
import { Manifest } from "../../../proto/config/manifest.ts";
import { check, describeValidationError } from "../../../proto/validation.ts";
import { startPcx, TOKEN } from "../../../testkit/pcx.ts";
import { AWS_KEYS, bedrockAt, bedrockRuntimeAt, startClouds, vertexAt } from "../../../testkit/provider-clouds.ts";
import { ANSWER } from "../../../testkit/provider-wire.ts";
import { allOf, anthropicAt, openAiAt, PROVIDER_KEY, startProviders, usageOf } from "../../../testkit/providers.ts";

const messages = [{ role: "user" as const, content: "Hello" }];
const prices = { "*": { input: 3, cached: 0.3, output: 15 } };
const used = { inputTokens: 10, cachedTokens: 3000, outputTokens: 40, cost: 0.00153, estimated: false };
const said = { content: [{ type: "text", text: ANSWER }], usage: { output_tokens: 40 } };
const ask = (model: string) => ({ model, messages, max_tokens: 100 });
const ARN = "arn:aws:bedrock:us-east-1:123456789012:inference-profile/us.anthropic.claude-sonnet-4-5-v1:0";

function declared(connection: object) {
  const { value, errors } = check(Manifest, { connections: { ai: connection } });
  return value?.connections.ai ?? errors.map(describeValidationError).join("; ");
}

test("a cloud's connection needs only its region and its key", () => {
  expect(declared({ provider: "Bedrock", region: "EU-West-1", auth: AWS_KEYS })).toMatchObject({
    url: "https://bedrock-runtime.eu-west-1.amazonaws.com",
    auth: { type: "aws", service: "bedrock", region: "eu-west-1" },
  });
  expect(declared({ provider: "bedrock", auth: { type: "aws", region: "us-west-2", ...AWS_KEYS } })).toMatchObject({
    url: "https://bedrock-runtime.us-west-2.amazonaws.com",
  });
  expect(declared({ provider: "bedrock", region: "us-east-1", auth: { token: "k" } }).auth.type).toBe("bearer");
  for (const region of ["global", "eu", "us-east5"])
    expect(declared({ provider: "vertex", region, project: "acme" }).url).toBe(vertexAt("", TOKEN, { region }).baseURL);

  const role = { roleArn: "arn:aws:iam::123456789012:role/pcx", tokenFile: "/run/token" };
  expect(declared({ provider: "bedrock", region: "us-east-1", auth: role }).auth).toMatchObject({
    type: "aws",
    ...role,
  });
  expect(declared({ provider: "vertex", region: "eu", project: "acme", auth: { key: "{}" } })).toContain(
    "service account",
  );

  expect(declared({ provider: "azure" })).toContain("url");
  expect(declared({ provider: "bedrock" })).toMatch(/^[^;]*region: is required for bedrock$/);
  expect(declared({ provider: "vertex", region: "global" })).toContain("project: is required for vertex");
  expect(declared({ provider: "bedrock", region: "evil.example/" })).toContain("write a region");
  expect(declared({ provider: "openai", region: "eu" })).toContain("is for provider bedrock or vertex");
  expect(declared({ provider: "bedrock", region: "a", auth: { ...AWS_KEYS, region: "b" } })).toContain("differs");
});

test("pcx sends each cloud what that cloud's own SDK sends, less what the cloud refuses", async () => {
  const { clouds, connections } = await startClouds();
  const apiVersion = "2025-04-01-preview";
  const dated = { ...connections.azure, apiVersion };
  const tuned = { ...connections.bedrock, drop: ["novel", "tools.novel", "novel-*"], keep: ["speed", "fast-mode-*"] };
  const pcx = await startPcx({ connections: { ...connections, dated, tuned } });
  const [anthropic, openAi] = [anthropicAt(pcx.gateway), openAiAt(`${pcx.gateway}/v1`)];
  const lastAt = (cloud: string) => {
    const { method, url, headers } = clouds[cloud].seen.at(-1);
    const body = JSON.parse(clouds[cloud].bodies.at(-1));
    const counted = body.input?.invokeModel && JSON.parse(atob(body.input.invokeModel.body));
    const meant = Object.entries(headers).filter(([name]) => /^(anthropic-.*|content-type|accept|api-key)$/.test(name));
    return { method, url, headers: Object.fromEntries(meant), body: counted ?? body };
  };
  async function expectSame(cloud: string, [own, model], [viaPcx, connection], calls) {
    for (const call of calls) {
      await call(own, model);
      const expected = lastAt(cloud);
      await call(viaPcx, `${connection}/${model}`);
      expect(clouds[cloud].seen.at(-1).headers.via).toBe("1.1 pcx");
      expect(lastAt(cloud)).toEqual(expected);
    }
  }

  const betas = ["context-1m-2025-08-07", "novel-2099-01-01"];
  const thinking = { type: "enabled", budget_tokens: 2000 };
  const toClaude = [
    (sdk, model) => sdk.messages.create({ ...ask(model), novel: { key: 1 } }),
    (sdk, model) => allOf(sdk.beta.messages.create({ ...ask(model), stream: true, betas })),
    (sdk, model) => sdk.messages.countTokens({ model, messages }),
    (sdk, model) => sdk.messages.countTokens({ model, messages, thinking }),
  ];
  await expectSame("bedrock", [bedrockAt(clouds.bedrock.url, AWS_KEYS), ARN], [anthropic, "bedrock"], toClaude);
  const vertex = vertexAt(clouds.vertex.connection.url, PROVIDER_KEY);
  await expectSame("vertex", [vertex, "claude-sonnet-4-5@20250929"], [anthropic, "vertex"], toClaude);

  const toChat = [
    (sdk, model) => sdk.chat.completions.create({ model, messages, novel: 1 }),
    (sdk, model) =>
      allOf(sdk.chat.completions.create({ model, messages, stream: true, stream_options: { include_usage: true } })),
    (sdk, model) => sdk.embeddings.create({ model, input: ["a"], encoding_format: "float" }),
  ];
  const toAzure = [
    ...toChat,
    (sdk, model) => sdk.responses.create({ model, input: "Hello", novel: 1 }),
    (sdk, model) => allOf(sdk.responses.create({ model, input: "Hello", stream: true })),
  ];
  const azureAt = (path: string, more = {}) =>
    new AzureOpenAI({ baseURL: clouds.azure.url + path, apiKey: PROVIDER_KEY, apiVersion, maxRetries: 0, ...more });
  await expectSame("azure", [azureAt("/openai"), "small"], [openAi, "dated"], toAzure);
  const v1 = openAiAt(`${clouds.azure.url}/openai/v1`).withOptions({ defaultHeaders: { "api-key": PROVIDER_KEY } });
  await expectSame("azure", [v1, "small"], [openAi, "azure"], toAzure);
  await expectSame(
    "gemini",
    [openAiAt(clouds.gemini.connection.url, PROVIDER_KEY), "small"],
    [openAi, "gemini"],
    toChat,
  );

  const refused = {
    ...{ speed: "fast", service_tier: "auto", novel: 1, tools: [{ name: "a", novel: 1 }] },
    system: [{ type: "text", text: "Be brief.", cache_control: { type: "ephemeral", scope: "global" } }],
    betas: [...betas, "fast-mode-2026-02-01", "prompt-caching-scope-2026-01-05", "advanced-tool-use-2025-11-20"],
  };
  const system = [{ type: "text", text: "Be brief.", cache_control: { type: "ephemeral" } }];
  const plain = { messages, max_tokens: 100, system, anthropic_version: "bedrock-2023-05-31" };
  const search = "tool-search-tool-2025-10-19";
  const asOfOld = { headers: { "anthropic-version": "2023-06-01" } };
  await anthropic.beta.messages.create({ ...ask("bedrock/small"), ...refused }, asOfOld);
  expect(lastAt("bedrock").body).toEqual({
    ...plain,
    novel: 1,
    tools: refused.tools,
    anthropic_beta: [...betas, search],
  });
  await anthropic.beta.messages.create({ ...ask("tuned/small"), ...refused }, asOfOld);
  const anthropic_beta = [betas[0], "fast-mode-2026-02-01", search];
  expect(lastAt("bedrock").body).toEqual({ ...plain, speed: "fast", tools: [{ name: "a" }], anthropic_beta });
  await openAi.chat.completions.create({ model: "gemini/small", messages, store: true });
  expect(lastAt("gemini").body).toEqual({ model: "small", messages });
  expect((await openAi.models.list()).data.map(({ id }) => id)).toEqual(["gemini/small"]);

  // A URL that is only the region's default follows the region, and the key is not taken along.
  await pcx.owner.connections.create({ name: "moved", provider: "bedrock", region: "us-east-1", auth: AWS_KEYS });
  await expect(pcx.owner.connections.update("moved", { region: "eu-west-1" })).rejects.toThrow("give auth");
  const moved = await pcx.owner.connections.update("moved", { region: "eu-west-1", auth: AWS_KEYS });
  expect(moved.url).toBe("https://bedrock-runtime.eu-west-1.amazonaws.com");
});

test("each official SDK works through an alias whose first target is down, streamed and not, with the right usage", async () => {
  const [makers, { connections }] = await Promise.all([startProviders({ prices }), startClouds({ prices })]);
  const aliases = {
    "at-anthropic": ["bedrock/down", "vertex/limited", "openai/small", "anthropic/small"],
    "at-bedrock": ["anthropic/down", "bedrock/small"],
    "at-vertex": ["anthropic/down", "vertex/small"],
    "at-azure": ["openai/down", "azure/small"],
    "at-gemini": ["azure/down", "gemini/small"],
    throttled: ["bedrock/error-first", "vertex/small"],
    late: ["bedrock/error-late", "vertex/small"],
    lost: ["bedrock/down", "vertex/limited"],
  };
  const callers = {
    ci: { token: TOKEN, connections: ["*"], models: Object.keys(aliases), budget: { usd: 10, per: "day" } },
  };
  const pcx = await startPcx({ connections: { ...makers.connections, ...connections }, aliases, callers });
  const root = `${pcx.gateway}/v1`;
  const [sdks, openAi] = [[anthropicAt(pcx.gateway), bedrockAt(root), vertexAt(root)], openAiAt(root)];
  const expected = [];
  const answeredTwice = (connection: string) =>
    expected.push(...[false, true].map((streamed) => ({ ...used, connection, alias: `at-${connection}`, streamed })));

  for (const sdk of sdks) {
    for (const connection of ["anthropic", "bedrock", "vertex"]) {
      const model = `at-${connection}`;
      expect(await sdk.messages.create(ask(model))).toMatchObject(said);
      expect(await sdk.messages.stream(ask(model)).finalMessage()).toMatchObject(said);
      expect(await sdk.messages.countTokens({ model, messages })).toEqual({ input_tokens: 3010 });
      answeredTwice(connection);
    }
  }
  for (const connection of ["bedrock", "vertex", "azure", "gemini"]) {
    const asked = { model: `at-${connection}`, messages };
    const chat = { choices: [{ message: { content: ANSWER } }] };
    expect(await openAi.chat.completions.create(asked)).toMatchObject(chat);
    expect(await openAi.chat.completions.stream(asked).finalChatCompletion()).toMatchObject(chat);
    answeredTwice(connection);
  }
  expect((await openAi.responses.create({ model: "at-azure", input: "Hello" })).output_text).toBe(ANSWER);
  const events = await allOf(openAi.responses.create({ model: "at-azure", input: "Hello", stream: true }));
  expect(events.map(({ delta }) => delta).join("")).toBe(ANSWER);
  answeredTwice("azure");

  const aws = bedrockRuntimeAt(root);
  const body = JSON.stringify({ anthropic_version: "bedrock-2023-05-31", messages, max_tokens: 100 });
  const whole = await aws.send(new InvokeModelCommand({ modelId: "at-vertex", body }));
  expect(JSON.parse(whole.body.transformToString())).toMatchObject(said);
  const stream = await aws.send(new InvokeModelWithResponseStreamCommand({ modelId: "at-vertex", body }));
  const chunks = await allOf(Promise.resolve(stream.body));
  expect(chunks.map(({ chunk }) => JSON.parse(Buffer.from(chunk.bytes).toString()).delta?.text).join("")).toBe(ANSWER);
  answeredTwice("vertex");
  expect(await usageOf(pcx.owner, expected.length)).toMatchObject(expected);

  for (const sdk of sdks) {
    expect(await sdk.messages.stream(ask("throttled")).finalMessage()).toMatchObject(said);
    await expect(sdk.messages.stream(ask("late")).finalMessage()).rejects.toThrow("Too many tokens");
    await expect(sdk.messages.create(ask("lost"))).rejects.toThrow(/429.*unable to process.*limited: Quota exceeded"?/);
    await expect(sdk.messages.create(ask("bedrock/small"))).rejects.toThrow(/403.*not among the models of caller ci/);
  }
  const thrown = (modelId: string) => aws.send(new InvokeModelCommand({ modelId, body })).catch(({ name }) => name);
  expect([await thrown("lost"), await thrown("bedrock/small")]).toEqual([
    "ThrottlingException",
    "AccessDeniedException",
  ]);
  const denied = await sdks[0].messages.create(ask("bedrock/small")).catch((error) => error);
  expect(denied.error).toMatchObject({ type: "error", error: { type: "permission_error" } });
  expect(await pcx.owner.explain({ caller: "ci", method: "POST", url: "/v1/messages" })).toMatchObject({
    verdict: "allowed",
  });
});

test("a cloud's own SDK is metered and judged on its connection, and in an intercepted tunnel", async () => {
  const { clouds, connections } = await startClouds({ prices });
  const models = ["small", "short", "garbled", `bedrock/${ARN}`];
  const callers = { ci: { token: TOKEN, connections: ["*"], models, budget: { usd: 10, per: "day" } } };
  const pcx = await startPcx({ connections, callers });
  const at = (name: string) => `${pcx.gateway}/c/${name}`;
  const notListed = /403.*large is not among the models/;

  for (const [sdk, model] of [
    [bedrockAt(at("bedrock")), ARN],
    [vertexAt(at("vertex")), "small"],
  ] as const) {
    expect(await sdk.messages.create(ask(model))).toMatchObject(said);
    expect(await sdk.messages.stream(ask(model)).finalMessage()).toMatchObject(said);
    expect(await sdk.messages.countTokens({ model, messages })).toEqual({ input_tokens: 3010 });
    await expect(sdk.messages.create(ask("large"))).rejects.toThrow(notListed);
  }
  await expect(vertexAt(at("vertex"), TOKEN, { project: "other" }).messages.create(ask("small"))).rejects.toThrow(
    "serves only",
  );

  const azure = new AzureOpenAI({ baseURL: `${at("azure")}/openai`, apiKey: TOKEN, apiVersion: "2024-10-21" });
  await azure.chat.completions.create({ model: "small", messages });
  await allOf(azure.chat.completions.create({ model: "small", messages, stream: true }));
  await expect(azure.chat.completions.create({ model: "large", messages })).rejects.toThrow(notListed);
  await allOf(openAiAt(at("gemini")).chat.completions.create({ model: "small", messages, stream: true }));

  const aws = bedrockRuntimeAt(at("bedrock"));
  const toolConfig = { tools: [{ toolSpec: { name: "weather", inputSchema: { json: {} } } }] };
  const turn = { modelId: "small", messages: [{ role: "user" as const, content: [{ text: "Hello" }] }], toolConfig };
  expect((await aws.send(new ConverseCommand(turn))).output.message.content).toEqual([{ text: ANSWER }]);
  expect(await allOf(aws.send(new ConverseStreamCommand(turn)).then(({ stream }) => stream))).toHaveLength(4);
  await expect(aws.send(new ConverseCommand({ ...turn, modelId: "large" }))).rejects.toThrow("not among the models");
  const grounded = { ...turn, toolConfig: { tools: [{ systemTool: { name: "nova_grounding" } }] } };
  await expect(aws.send(new ConverseCommand(grounded))).rejects.toThrow("what systemTool runs or costs");
  const ofAnotherMaker = new InvokeModelCommand({ modelId: "small", body: '{"prompt":"Hello"}' });
  await expect(aws.send(ofAnotherMaker)).rejects.toThrow("will not say how many tokens");

  const dispatcher = new ProxyAgent({ uri: pcx.gateway, token: `Bearer ${TOKEN}` });
  const body = JSON.stringify({ anthropic_version: "bedrock-2023-05-31", messages });
  const tunnelled = async (model: string) =>
    (await request(`${clouds.bedrock.url}/model/${model}/invoke`, { method: "POST", body, dispatcher })).statusCode;
  expect([await tunnelled("small"), await tunnelled("large")]).toEqual([200, 403]);
  await dispatcher.destroy();

  const records = await usageOf(pcx.owner, 10);
  expect(records).toMatchObject(Array(10).fill({ ...used, outcome: "succeeded" }));
  expect(records[1]).toMatchObject({ provider: "bedrock", model: ARN, streamed: true });

  for (const model of ["short", "garbled"])
    await expect(bedrockAt(at("bedrock")).messages.stream(ask(model)).finalMessage()).rejects.toThrow();
  expect((await usageOf(pcx.owner, 12)).slice(-2)).toMatchObject(Array(2).fill({ outcome: "failed", estimated: true }));
});
