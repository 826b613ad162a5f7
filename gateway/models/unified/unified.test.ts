import { expect, test } from "vitest";
import { moduleWith } from "../../../testkit/modules.ts";
import { clientOf, startPcx, TOKEN } from "../../../testkit/pcx.ts";
import { ANSWER } from "../../../testkit/provider-wire.ts";
import { allOf, openAiAt, startProviders, TWO_CALLS, usageOf, WEATHER } from "../../../testkit/providers.ts";
import { install, runToEnd } from "../../../testkit/workflows.ts";

const messages = [{ role: "user" as const, content: "Hello" }];
const prices = { "*": { input: 3, cached: 0.3, output: 15 } };
const schema = { type: "object", properties: { city: { type: "string" } } };
const usage = { prompt_tokens: 3010, completion_tokens: 40, prompt_tokens_details: { cached_tokens: 3000 } };

test("one API gives every provider's answers, tool calls, reasoning and usage in one shape", async () => {
  const { mocks, connections } = await startProviders({ prices });
  const pcx = await startPcx({ connections, aliases: { smart: ["anthropic/large"] } });
  const client = openAiAt(`${pcx.gateway}/v1`);
  const { completions } = client.chat;
  for (const name of Object.keys(mocks)) {
    const asked = { model: `${name}/small`, messages, reasoning_effort: "low" as const };
    const cost = name === "openrouter" ? 0.25 : 0.00153;
    const thought = name === "openai" ? undefined : "Let me think.";
    const whole = await completions.create(asked);
    expect(whole).toMatchObject({
      object: "chat.completion",
      choices: [{ finish_reason: "stop" }],
      usage: { ...usage, cost },
    });
    expect([whole.choices[0].message.content, whole.choices[0].message.reasoning_content]).toEqual([ANSWER, thought]);

    const chunks = await allOf(completions.create({ ...asked, stream: true }));
    const joined = (field) => chunks.map(({ choices }) => choices[0].delta[field]).join("");
    expect([joined("content"), joined("reasoning_content")]).toEqual([ANSWER, thought ?? ""]);
    expect(new Set(chunks.map(({ object, usage }) => `${object} ${usage}`))).toEqual(
      new Set(["chat.completion.chunk undefined"]),
    );
    expect(chunks.at(-1).choices[0].finish_reason).toBe("stop");

    const withTools = { ...asked, tools: [WEATHER] };
    const calls = {
      choices: [{ finish_reason: "tool_calls", message: { tool_calls: TWO_CALLS } }],
      usage: { ...usage, cost },
    };
    expect(await completions.create(withTools)).toMatchObject(calls);
    const streamed = await completions
      .stream({ ...withTools, stream_options: { include_usage: true } })
      .finalChatCompletion();
    expect(streamed).toMatchObject(calls);

    const results = TWO_CALLS.map(({ id }) => ({ role: "tool", tool_call_id: id, content: "Sunny" }));
    await completions.create({ ...withTools, messages: [...messages, streamed.choices[0].message, ...results] });
  }
  expect(mocks.anthropic.requests.at(-1).messages).toMatchObject([
    { role: "user" },
    {
      content: [
        { thinking: "Let me think.", signature: "c2ln" },
        { text: ANSWER },
        { input: { city: "Oslo" } },
        { id: "call_2" },
      ],
    },
    { role: "user", content: [{ tool_use_id: "call_1" }, { tool_use_id: "call_2" }] },
  ]);
  await usageOf(pcx.owner, 20);

  const response_format = { type: "json_schema" as const, json_schema: { name: "place", schema } };
  const parsed = await completions.parse({ model: "smart", messages, response_format });
  expect(parsed.choices[0].message.parsed).toEqual({ city: "Oslo" });
  const refused = { status: 400, message: expect.stringContaining("zai cannot take a JSON schema") };
  await expect(completions.create({ model: "zai/small", messages, response_format })).rejects.toMatchObject(refused);
  for (const model of ["small", undefined])
    await expect(completions.create({ model, messages })).rejects.toMatchObject({ status: 400 });
  await expect(completions.create({ model: "none/small", messages })).rejects.toMatchObject({ status: 403 });
  expect((await pcx.ask("/v1/chat/completions", { method: "POST", body: "[" })).status).toBe(400);

  const listed = Object.keys(mocks)
    .sort()
    .flatMap((name) => [`${name}/small`, `${name}/large`]);
  expect((await client.models.list()).data.map(({ id }) => id)).toEqual(["smart", ...listed]);
});

test("an alias falls back in order, only before the first byte, and an SDK does not repeat the list", async () => {
  const { mocks, connections } = await startProviders({ prices, limits: { concurrency: 1, queue: "0s" } });
  const slow = { ...connections.openai, limits: { timeout: "300ms" } };
  const aliases = {
    steady: ["openai/limited", "openai/down", "anthropic/broke", "anthropic/error-first", "gone/small", "zai/small"],
    late: ["openai/error-late", "zai/small"],
    picky: ["openai/picky", "zai/small"],
    lost: ["openai/down", "anthropic/limited"],
    patient: ["slow/silent", "zai/small"],
  };
  const pcx = await startPcx({ connections: { ...connections, slow }, aliases });
  const { completions } = openAiAt(`${pcx.gateway}/v1`, TOKEN, 2).chat;
  const asked = () => Object.values(mocks).flatMap(({ requests }) => requests.splice(0).map(({ model }) => model));

  const { data, response } = await completions.create({ model: "steady", messages, stream: true }).withResponse();
  expect((await allOf(Promise.resolve(data))).map(({ choices }) => choices[0].delta.content).join("")).toBe(ANSWER);
  expect(response.headers.get("pcx-model")).toBe("zai/small");
  expect(asked()).toEqual(["limited", "down", "broke", "error-first", "small"]);
  // Anthropic had counted the input before it failed.
  const [billed, answered] = await usageOf(pcx.owner, 2);
  expect(billed).toMatchObject({ model: "error-first", outcome: "failed", cachedTokens: 3000 });
  expect(answered).toMatchObject({
    alias: "steady",
    connection: "zai",
    requestId: response.headers.get("pcx-request-id"),
  });
  expect(answered.tried).toEqual([
    "openai/limited: rate_limited",
    "openai/down: provider_error",
    "anthropic/broke: no_credit",
    "anthropic/error-first: provider_error",
    "gone/small: denied",
  ]);

  await expect(allOf(completions.create({ model: "late", messages, stream: true }))).rejects.toThrow("Overloaded");
  await expect(completions.create({ model: "picky", messages })).rejects.toMatchObject({ status: 400 });
  await expect(completions.create({ model: "lost", messages })).rejects.toThrow(
    /429 openai\/down gave an error.*is rate limited/,
  );
  expect(asked()).toEqual(["error-late", "picky", "down", "limited"]);
  expect((await completions.create({ model: "patient", messages })).choices[0].message.content).toBe(ANSWER);
  expect((await usageOf(pcx.owner, 7)).slice(-2)).toMatchObject([
    { error: "timeout", estimated: true },
    { outcome: "succeeded" },
  ]);
  expect((await pcx.owner.status()).processes[0].load.open).toBe(0);
});

test("the tools serve every provider, and a module needs the models grant", async () => {
  const { mocks, connections } = await startProviders({ prices });
  const relay = (grants) =>
    moduleWith(`grants: ${grants}, uses: ["models", "http"]`, {
      Ask: [
        "external",
        'async (ctx) => ({ id: (await ctx.host.call("models.chat", { model: "zai/small", prompt: "Hi" })).text })',
      ],
      Post: [
        "external",
        `async (ctx) => { await ctx.host.call("http.request", { connection: "zai", method: "POST", path: "/chat/completions", body: { model: "small" } }); }`,
      ],
    });
  const pcx = await startPcx({
    connections,
    callers: { ci: { token: TOKEN, connections: ["*"], tools: ["*"] } },
    modules: {
      granted: { path: relay("{ models: true }"), grants: { models: true }, connections: ["zai"] },
      plain: { path: relay("{}"), connections: ["zai"] },
    },
  });
  const { tools } = clientOf(pcx, TOKEN);
  const counted = { inputTokens: 10, cachedTokens: 3000, outputTokens: 40, cost: 0.00153 };
  const asked = { system: "Be brief.", prompt: "Where?", images: ["data:image/png;base64,AAAA"], schema };
  for (const model of ["openai/small", "anthropic/small"]) {
    expect(await tools.call("models.chat", { model, ...asked })).toMatchObject({
      json: { city: "Oslo" },
      model,
      usage: counted,
    });
    expect(await tools.call("models.chat", { model, prompt: "Hi", tools: [WEATHER.function] })).toMatchObject({
      toolCalls: [{ id: "call_1", arguments: { city: "Oslo" } }, { arguments: { city: "Lima" } }],
      finishReason: "tool_calls",
    });
  }
  expect(mocks.anthropic.requests[0]).toMatchObject({
    system: [{ text: "Be brief." }],
    messages: [{ content: [{ text: "Where?" }, { type: "image", source: { media_type: "image/png", data: "AAAA" } }] }],
    output_config: { format: { schema } },
  });
  const embedded = await tools.call("models.embed", { model: "openai/small", input: ["a", "bcd"] });
  expect(embedded).toMatchObject({
    embeddings: [{ values: [1, 0.5] }, { values: [3, 0.5] }],
    usage: { inputTokens: 8 },
  });
  expect((await tools.call("models.list")).models).toContain("zai/large");

  const codeOf = (tool, input = {}) =>
    tools.call(tool, input).then(
      () => "ok",
      ({ code }) => code,
    );
  expect(await codeOf("models.embed", { model: "anthropic/small", input: ["a"] })).toBe("invalid");
  expect(await codeOf("models.chat", { model: "zai/limited", prompt: "Hi" })).toBe("rate_limited");
  await expect(tools.call("models.chat", { model: "zai/broke", prompt: "Hi" })).rejects.toThrow("has no credit left");

  expect(await tools.call("granted.ask")).toEqual({ id: ANSWER });
  expect(await codeOf("granted.post")).toBe("ok");
  await expect(tools.call("plain.ask")).rejects.toThrow("needs the models grant");
  expect(await codeOf("plain.post")).toBe("denied");
  expect((await usageOf(pcx.owner, 9)).slice(-2)).toMatchObject(
    Array(2).fill({ caller: "ci", sender: "module granted" }),
  );
});

test("a workflow's calls are summed under its name, and a refusal reaches its step", async () => {
  const { connections } = await startProviders({ prices, budget: { tokens: 1, per: "month" } });
  const { owner } = await startPcx({ connections, aliases: { smart: ["anthropic/small"] } });
  await install(owner, {
    name: "digest",
    steps: { ask: { tool: "models.chat", with: { model: "smart", prompt: "Hi" } } },
  });
  expect((await runToEnd(owner, "digest")).steps.ask).toMatchObject({ status: "succeeded", output: { text: ANSWER } });
  const { error, log } = (await runToEnd(owner, "digest")).steps.ask;
  expect(error).toMatchObject({
    code: "denied",
    detail: expect.stringContaining("connection anthropic has spent its budget"),
  });
  expect(JSON.stringify(log)).toContain(error.detail);
  await expect
    .poll(() => owner.usage({ by: "workflow" }))
    .toMatchObject([{ workflow: "digest", calls: 1, cost: 0.00153 }]);
});
