import { expect, test } from "vitest";
import { jsonLines, startPcx, TOKEN } from "../../testkit/pcx.ts";
import { ANSWER, chatEvents, messageEvents } from "../../testkit/provider-wire.ts";
import {
  allOf,
  anthropicAt,
  openAiAt,
  PROVIDER_KEY,
  startProviders,
  TWO_CALLS,
  usageOf,
  WEATHER,
} from "../../testkit/providers.ts";

const messages = [{ role: "user" as const, content: "Hello" }];
const counted = { inputTokens: 10, cachedTokens: 3000, outputTokens: 40, estimated: false, outcome: "succeeded" };
const prices = { "*": { input: 1, output: 1 }, "sm*": { input: 3, cached: 0.3, output: 15 } };

test("each provider's own API works with its SDK, whole, streamed and with tools, and each call is counted once", async () => {
  const { mocks, connections } = await startProviders({ prices });
  const pcx = await startPcx({ connections: { ...connections, zai: mocks.zai.connection } });
  for (const name of ["openai", "openrouter", "zai"]) {
    const { completions } = openAiAt(`${pcx.gateway}/c/${name}`).chat;
    expect((await completions.create({ model: "small", messages })).choices[0].message.content).toBe(ANSWER);
    const streamed = await completions.stream({ model: "small", messages, tools: [WEATHER] }).finalMessage();
    expect(streamed.tool_calls).toMatchObject(TWO_CALLS);
  }
  const claude = anthropicAt(`${pcx.gateway}/c/anthropic`).messages;
  const asked = {
    model: "small",
    max_tokens: 100,
    messages,
    tools: [{ name: "weather", input_schema: { type: "object" } }],
  };
  const whole = await claude.create(asked);
  expect(whole.content).toMatchObject([{ text: ANSWER }, { input: { city: "Oslo" } }, { input: { city: "Lima" } }]);
  expect((await claude.stream(asked).finalMessage()).content).toMatchObject(whole.content);

  const openai = openAiAt(pcx.gateway, `${TOKEN}@openai`);
  expect((await openai.responses.create({ model: "small", input: "Hello" })).output_text).toBe(ANSWER);
  const events = await allOf(openai.responses.create({ model: "small", input: "Hi", stream: true }));
  expect(events.map(({ delta }) => delta).join("")).toBe(ANSWER);
  await openai.embeddings.create({ model: "small", input: ["a"], encoding_format: "float" });
  expect((await openai.models.list()).data).toHaveLength(2);

  const priced = { ...counted, cost: 0.00153, firstTokenMs: expect.any(Number), caller: "ci", model: "small" };
  const both = (more) => [false, true].map((streamed) => ({ ...priced, streamed, ...more }));
  expect(await usageOf(pcx.owner, 11)).toMatchObject([
    ...both({ connection: "openai" }),
    ...both({ connection: "openrouter", cost: 0.25 }),
    ...both({ connection: "zai", cost: null }),
    ...both({ connection: "anthropic" }),
    ...both({ connection: "openai" }),
    { inputTokens: 8, outputTokens: 0, cost: 0.000024 },
  ]);
  expect(JSON.stringify(Object.values(mocks).map(({ seen }) => seen))).not.toContain(TOKEN);

  await pcx.cli(
    ["connection", "create", "made", "--provider", "anthropic", "--url", mocks.anthropic.url, "--auth", "key"],
    { input: PROVIDER_KEY },
  );
  expect(await pcx.owner.connections.get("made")).toMatchObject({ provider: "anthropic", auth: { name: "x-api-key" } });

  const sums = jsonLines((await pcx.cli(["usage", "--json", "--by", "connection"])).stdout);
  expect(sums).toMatchObject([
    { connection: "anthropic", calls: 2, inputTokens: 20, cachedTokens: 6000, outputTokens: 80, cost: 0.00306 },
    { connection: "openai", calls: 5 },
    { connection: "openrouter", cost: 0.5 },
    { connection: "zai", cost: null, unpriced: 2 },
  ]);
  expect((await pcx.cli(["usage"])).stdout).toMatch(/\d{4}-\d\d-\d\d +ci +zai +small +2 +0 +0 +2 .* unknown/);
});

test("bytes pass unchanged both ways, but for the usage that pcx asks for and drops", async () => {
  const { mocks, connections } = await startProviders();
  const pcx = await startPcx({ connections });
  const post = async (path, body) => {
    const headers = { authorization: `Bearer ${TOKEN}`, "anthropic-version": "2023-06-01" };
    return (await fetch(pcx.gateway + path, { method: "POST", headers, body })).text();
  };
  const body = (more = "") =>
    `{ "model": "small", "seed": 12345678901234567890, "note": "${"é}".repeat(50_000)}",${more} "stream": true }`;
  const plain = { model: "small" };
  expect(await post("/c/anthropic/v1/messages", body())).toBe(messageEvents(plain).join(""));
  expect(await post("/c/openrouter/chat/completions", body())).toBe(chatEvents(plain, "openrouter").join(""));
  expect([...mocks.anthropic.bodies, ...mocks.openrouter.bodies]).toEqual([body(), body()]);

  const options = (include_usage) => `"stream_options":${JSON.stringify({ include_usage })},`;
  const withUsage = chatEvents({ ...plain, stream_options: { include_usage: true } }, "openai").join("");
  expect(await post("/c/openai/chat/completions", body())).toBe(chatEvents(plain, "openai").join(""));
  expect(await post("/c/openai/chat/completions", body(options(false)))).toBe(chatEvents(plain, "openai").join(""));
  expect(await post("/c/openai/chat/completions", body(options(true)))).toBe(withUsage);
  const added = body().replace(/}$/, ',"stream_options":{"include_usage":true}}');
  expect(mocks.openai.bodies).toEqual([added, body(options(true)), body(options(true))]);
  expect(await usageOf(pcx.owner, 5)).toMatchObject(Array(5).fill(counted));
  expect(mocks.openai.seen[0].headers.authorization).toBe(`Bearer ${PROVIDER_KEY}`);
});

test("a broken reply is an error for the caller and in the record, on both routes, and is never free", async () => {
  const { mocks, connections } = await startProviders({ prices });
  const pcx = await startPcx({ connections });
  const chatAt = (path, prefix) => (model, stream) =>
    openAiAt(pcx.gateway + path).chat.completions.create({ model: prefix + model, messages, stream });
  const claude = anthropicAt(`${pcx.gateway}/c/anthropic`).messages;
  const routes = [
    chatAt("/c/openai", ""),
    (model, stream) => claude.create({ model, messages, max_tokens: 100, stream }),
    chatAt("/v1", "openrouter/"),
    chatAt("/v1", "anthropic/"),
  ];
  async function hear(streaming) {
    const heard = { text: "", error: undefined };
    try {
      for await (const event of await streaming)
        heard.text += event.choices?.[0].delta.content ?? event.delta?.text ?? "";
    } catch (error) {
      heard.error = error.message;
    }
    return heard;
  }
  for (const ask of routes) {
    expect(await hear(ask("small", true))).toEqual({ text: ANSWER, error: undefined });
    expect(await hear(ask("error-late", true))).toEqual({
      text: "Grüße",
      error: expect.stringContaining("Overloaded"),
    });
    for (const model of ["short", "garbled", "cut"]) expect((await hear(ask(model, true))).error, model).toBeDefined();
    for (const model of ["garbled", "error-late"])
      await expect(ask(model, false)).rejects.toMatchObject({ status: 502 });
    for await (const event of await ask("endless", true)) if (JSON.stringify(event).includes("Grüße")) break;
  }

  const records = await usageOf(pcx.owner, 32);
  for (const record of records) {
    const { model, streamed, outcome, estimated, cost } = record;
    expect(outcome, model).toBe({ small: "succeeded", endless: "abandoned" }[model] ?? "failed");
    if (model !== "small" && (streamed || model === "garbled"))
      expect([estimated, cost > 0], model).toEqual([true, true]);
  }
  const abandoned = records.find(({ model, provider }) => model === "endless" && provider === "anthropic");
  expect(abandoned).toMatchObject({ inputTokens: 10, cachedTokens: 3000 });
  expect(abandoned.outputTokens).toBeGreaterThanOrEqual(4);
  expect((await pcx.records()).filter(({ code }) => code === "upstream_failed")).toHaveLength(24);
  expect(mocks.anthropic.requests).toHaveLength(16);
});

test("spent credit is told from a rate limit, and an SDK retries only the limit", async () => {
  const { mocks, connections } = await startProviders();
  const pcx = await startPcx({ connections });
  const outcomeOf = (baseUrl, model) =>
    openAiAt(baseUrl, TOKEN, 1)
      .chat.completions.create({ model, messages })
      .catch(({ status, code }) => [status, code]);
  for (const [name, { requests }] of Object.entries(mocks)) {
    expect(await outcomeOf(`${pcx.gateway}/v1`, `${name}/limited`)).toEqual([429, "rate_limited"]);
    expect(await outcomeOf(`${pcx.gateway}/v1`, `${name}/broke`)).toEqual([402, "no_credit"]);
    expect(requests.splice(0).map(({ model }) => model)).toEqual(["limited", "limited", "broke"]);
  }
  expect(await outcomeOf(`${pcx.gateway}/c/openai`, "limited")).toEqual([429, "rate_limit_exceeded"]);
  expect(await outcomeOf(`${pcx.gateway}/c/openai`, "broke")).toEqual([429, "credit_balance_exhausted"]);
  const each = ["rate_limited", "rate_limited", "no_credit"].map((error) => ({ error, outcome: "failed", cost: 0 }));
  expect(await usageOf(pcx.owner, 15)).toMatchObject(Array(5).fill(each).flat());
});
