import { expect, test } from "vitest";
import { totalOf } from "../../../proto/models/usage.ts";
import { askedIn } from "../asked.ts";
import { DIALECTS, newReading } from "../wire/dialects.ts";
import { billOf } from "./bill.ts";
import { estimateRuns } from "./estimate.ts";
import { unpricedIn } from "./prices.ts";

const M = 1_000_000;
const small = { input: 1, output: 5 };
const large = { input: 5, output: 25 };

/** A list of events is a stream. */
function billFor(api, reply, { request = {}, price = {}, unseenMs = 0 } = {}) {
  const fields = { model: "small", stream: Array.isArray(reply), ...request };
  const asked = askedIn(fields, { api });
  const reading = newReading();
  if (fields.stream) for (const event of reply) DIALECTS[api].readEvent(reading, event);
  else if (reply) DIALECTS[api].readWhole(reading, reply);
  const body = Buffer.from(JSON.stringify(fields));
  const runs = reading.counted ? (reading.runs ?? [reading.tokens]) : estimateRuns({ body, asked, reading, unseenMs });
  return billOf({ small: { ...small, ...price }, large }, asked, reading, runs);
}

const used = (input_tokens, output_tokens, more = {}) => ({ input_tokens, output_tokens, ...more });
const started = (usage) => ({ type: "message_start", message: { model: "small", usage } });
const ADVISED = { tools: [{ type: "advisor_20260301", model: "large" }] };

test("an advisor, a declined attempt and a compaction are each booked at their own model's price", () => {
  const advice = used(100_000, 2000, { type: "advisor_message", model: "large-20260101" });
  const iterations = [used(200, 50, { type: "message" }), advice, used(200, 50, { type: "message", model: "small" })];
  const usage = used(400, 100, { iterations });
  for (const reply of [{ model: "small", usage }, [started(used(200, 1)), { type: "message_delta", usage }]]) {
    expect(billFor("messages", reply, { request: ADVISED })).toMatchObject({
      model: "small",
      cost: 0.5509,
      tokens: { inputTokens: 100_400, outputTokens: 2100 },
      parts: [
        { model: "small", inputTokens: 400, cost: 0.0009 },
        { model: "large", inputTokens: 100_000, cost: 0.55 },
      ],
    });
  }

  const attempts = [
    used(M, 0, { type: "message", model: "large" }),
    used(M, M, { type: "fallback_message", model: "small" }),
  ];
  const request = { model: "large", fallbacks: [{ model: "small" }] };
  const fellBack = billFor("messages", { model: "small", usage: used(M, M, { iterations: attempts }) }, { request });
  expect(fellBack).toMatchObject({ model: "small", cost: 11 });
  const compacted = used(M, 0, { iterations: [used(2 * M, 0, { type: "compaction" })] });
  expect(billFor("messages", { usage: compacted })).toMatchObject({ cost: 3, parts: undefined });
  const unnamed = used(M, 0, { iterations: [used(M, 0, { type: "advisor_message", model: "other" })] });
  expect(billFor("messages", { usage: unnamed })).toMatchObject({ cost: 1, unpriced: ["other"] });
});

const written = { cache_creation_input_tokens: 2 * M, cache_creation: { ephemeral_1h_input_tokens: M } };
const longContext = { above: M, input: 2, output: 7.5 };
const audio = { prompt_tokens_details: { audio_tokens: M }, completion_tokens_details: { audio_tokens: M } };
const searched = { output: [{ type: "web_search_call" }, { type: "image_generation_call" }], usage: used(M, 0) };

test.for([
  ["cache writes, at the documented multiples", "messages", { usage: used(0, 0, written) }, {}, 3.25],
  ["cache writes, as stated", "messages", { usage: used(0, 0, written) }, { cacheWrite: 3, cacheWrite1h: 4 }, 7],
  [
    "an hour's write in a stream",
    "messages",
    [started(used(0, 0, written)), { type: "message_delta", usage: { output_tokens: 0 } }],
    {},
    3.25,
  ],
  [
    "fast, in the US",
    "messages",
    { usage: used(M, M, { speed: "fast", inference_geo: "us" }) },
    { multipliers: { fast: 2 } },
    13.2,
  ],
  ["fast, with no price", "messages", { usage: used(M, M, { speed: "fast" }) }, {}, 6, ["multipliers.fast"]],
  ["a service tier", "responses", { service_tier: "flex", usage: used(M, M) }, { multipliers: { flex: 0.5 } }, 3],
  ["a prompt at the threshold", "messages", { usage: used(M, M) }, { longContext }, 6],
  [
    "a prompt past it",
    "messages",
    { usage: used(M, M, { cache_read_input_tokens: M }) },
    { longContext, cached: 0.1 },
    9.7,
  ],
  ["audio", "chat", { usage: used(2 * M, 2 * M, audio) }, { audioInput: 40, audioOutput: 80 }, 126],
  ["audio, with no price", "chat", { usage: used(M, M, audio) }, {}, 6, ["audioInput", "audioOutput"]],
  [
    "searches",
    "messages",
    { usage: used(M, 0, { server_tool_use: { web_search_requests: 3, web_fetch_requests: 9 } }) },
    {},
    1.03,
  ],
  ["a tool with no price", "responses", searched, {}, 1.01, ["tools.image_generation"]],
  ["tools with prices", "responses", searched, { tools: { web_search: 0, image_generation: 0.2 } }, 1.2],
  ["xAI's own figure", "chat", { usage: used(M, M, { cost_in_usd_ticks: 5e9 }) }, {}, 0.5],
  ["Perplexity's own figure", "chat", { usage: used(M, M, { cost: { total_cost: 0.5 } }) }, {}, 0.5],
])("the cost of %s", ([, api, reply, price, cost, unpriced]) => {
  const bill = billFor(api, reply, { price });
  expect([bill.cost, bill.unpriced, bill.estimated]).toEqual([cost, unpriced, false]);
});

test("a mode that was asked for counts, unless the reply says that another was given", () => {
  const options = { request: { service_tier: "priority" }, price: { multipliers: { priority: 2 } } };
  expect(billFor("chat", { usage: used(M, 0) }, options).cost).toBe(2);
  expect(billFor("chat", { usage: used(M, 0), service_tier: "default" }, options).cost).toBe(1);
});

test("what a request asks for and has no price is named", () => {
  const prices = { small, fast: { ...small, multipliers: { fast: 2 } }, large };
  const unpriced = (request) => unpricedIn(prices, askedIn({ model: "small", ...request }));
  expect(unpriced({ speed: "fast" })).toBe("multipliers.fast of small");
  expect(unpriced({ fallbacks: [{ model: "large", speed: "fast" }], model: "fast" })).toBe("multipliers.fast of large");
  expect(unpriced({ service_tier: "constructor" })).toBe("multipliers.constructor of small");
  expect(unpriced({ modalities: ["audio"] })).toBe("audioOutput of small");
  expect(unpriced({ messages: [{ content: [{ type: "input_audio" }] }] })).toBe("audioInput of small");
  expect(unpriced({ tools: [{ type: "advisor_20260301", model: "other" }] })).toBe("other");
  expect(unpriced({ model: "fast", speed: "fast", service_tier: "auto", ...ADVISED })).toBeUndefined();
});

const counts = { prompt_tokens: 120, completion_tokens: 7 };
const stop = { finish_reason: "stop" };

test.for([
  [
    "OpenRouter",
    { usage: { ...counts, prompt_tokens_details: { cached_tokens: 110, cache_write_tokens: 110 } } },
    [0, 110, 10],
  ],
  ["DeepSeek", { usage: { ...counts, prompt_cache_hit_tokens: 110 } }, [10, 110, 0]],
  ["Moonshot", { choices: [{ ...stop, usage: { ...counts, cached_tokens: 110 } }] }, [10, 110, 0]],
  ["Groq", { x_groq: { usage: counts } }, [120, 0, 0]],
  ["llama.cpp", { timings: { prompt_n: 10, cache_n: 110, predicted_n: 7 } }, [10, 110, 0]],
  ["LiteLLM", { usage: { ...counts, cache_read_input_tokens: 100, cache_creation_input_tokens: 15 } }, [5, 100, 15]],
  ["a server that counts its cache apart", { usage: used(10, 7, { cache_read_input_tokens: 110 }) }, [10, 110, 0]],
])("usage is read as %s sends it", ([, chunk, [inputTokens, cachedTokens, cacheWriteTokens]]) => {
  const tokens = { inputTokens, cachedTokens, cacheWriteTokens, outputTokens: 7 };
  expect(billFor("chat", [{ choices: [stop], ...chunk }])).toMatchObject({ tokens, estimated: false });
});

test("embeddings with only a total are counted", () => {
  expect(billFor("embeddings", { usage: { total_tokens: 9 } }).tokens).toMatchObject({
    inputTokens: 9,
    outputTokens: 0,
  });
});

test("an estimate counts hidden reasoning, every choice, and input that is not in the request", () => {
  const word = [{ choices: [{ delta: { content: "東京" } }] }];
  const output = (request) => billFor("chat", word, { request, unseenMs: 3000 }).tokens.outputTokens;
  expect([output({}), output({ n: 2 }), output({ max_tokens: 50 })]).toEqual([753, 1503, 50]);
  expect(billFor("chat", undefined).tokens.outputTokens).toBe(4096);

  const input = (request) => totalOf(billFor("responses", [], { request }).tokens);
  const holding = (part) => input({ input: [{ role: "user", content: [part] }] });
  expect(input({ input: "x".repeat(3000) })).toBe(1521);
  expect(input({ previous_response_id: "resp_1" })).toBe(M);
  expect(holding({ type: "input_file", file_id: "file_1" })).toBeGreaterThan(100_000);
  expect(holding({ image_url: `data:image/png;base64,${"A".repeat(20 * M)}` })).toBeCloseTo(5000, -3);
  expect(holding({ file_data: `data:application/pdf;base64,JVBER${"A".repeat(M)}` })).toBeCloseTo(100_000, -3);
});

test("a stream that is left once its advisor has been asked still pays for the advisor", () => {
  const asks = { type: "content_block_start", content_block: { type: "server_tool_use", name: "advisor" } };
  const cost = (...events) => billFor("messages", [started(used(M, 0)), ...events], { request: ADVISED }).cost;
  expect([cost(), cost(asks)]).toEqual([1, 6]);
});

test("an estimate takes the highest output limit, and never less than was seen", () => {
  const outputOf = (reply, request) => billFor("chat", reply, { request }).tokens.outputTokens;
  expect(outputOf(undefined, {})).toBe(4096);
  expect(outputOf(undefined, { max_completion_tokens: 1, max_tokens: 30_000 })).toBe(30_000);
  const seen = [{ choices: [{ delta: { content: "x".repeat(4000) } }] }];
  expect(outputOf(seen, { max_tokens: 1 })).toBeGreaterThanOrEqual(1000);
});

test("an estimate prices the input of a request with audio as audio", () => {
  const costOf = (type) =>
    billFor("chat", [], { request: { messages: [{ content: [{ type }] }] }, price: { audioInput: 100 } }).cost;
  expect(costOf("input_audio")).toBeGreaterThan(50 * costOf("input_words"));
});
