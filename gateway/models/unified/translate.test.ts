import { expect, test } from "vitest";
import { Manifest } from "../../../proto/config/manifest.ts";
import { check, describeValidationError } from "../../../proto/validation.ts";
import { WEATHER } from "../../../testkit/providers.ts";
import { compileConnection } from "../../policy/connection.ts";
import { askedIn } from "../asked.ts";
import { problemOf } from "../wire/problems.ts";
import { ChatRendering } from "./chat-reply.ts";
import { translate } from "./translate.ts";

const messages = [{ role: "user", content: "Hello" }];
const said = (content) => ({ role: "assistant", content });
const calling = (...ids) => ({
  role: "assistant",
  tool_calls: ids.map((id) => ({ id, function: { name: "weather", arguments: "{}" } })),
});
const result = (tool_call_id) => ({ role: "tool", tool_call_id, content: "dry" });
const shaped = (schema) => ({ response_format: { type: "json_schema", json_schema: { schema } } });

function sentTo(provider: string, request: object, url?: string) {
  const spec = Manifest.parse({ connections: { ai: { provider, url } } }).connections.ai;
  const connection = compileConnection({ workspace: "default", name: "ai", ...spec }, {});
  return JSON.parse(JSON.stringify(translate(connection, "chat", { model: "m", messages, ...request }).fields));
}

test.for([
  ["anthropic", { n: 2 }, "n: is not a known key"],
  ["anthropic", { seed: 1 }, "seed"],
  ["anthropic", { logprobs: true }, "logprobs"],
  ["anthropic", { response_format: { type: "json_object" } }, "response_format"],
  ["anthropic", { messages: [{ role: "user", content: [{ type: "input_audio" }] }] }, "messages[0].content[0]"],
  [
    "anthropic",
    { messages: [{ role: "user", content: [{ type: "image_url", image_url: { url: "file:///a" } }] }] },
    "URL",
  ],
  [
    "anthropic",
    { messages: [{ role: "assistant", tool_calls: [{ id: "c", function: { name: "f", arguments: "{" } }] }] },
    "call c",
  ],
  ["anthropic", { model: "claude-opus-5-5", tools: [WEATHER], tool_choice: "required" }, "tool_choice: auto"],
  ["anthropic", { model: "claude-sonnet-4-6", messages: [...messages, said("It is")] }, "end with a user's"],
  ["anthropic", { messages: [calling("a"), ...messages] }, "tool call a has no result"],
  ["anthropic", { messages: [...messages, result("a")] }, "tool result a answers no call"],
  ["anthropic", { messages: [{ role: "user", content: " " }] }, "no user message"],
  ["anthropic", { stop: ["\n"] }, "stop"],
  ["anthropic", { service_tier: "priority" }, "service_tier"],
  [
    "anthropic",
    { model: "claude-opus-5", ...shaped({ type: "object", additionalProperties: true }) },
    "additionalProperties",
  ],
  ["zai", { tool_choice: "required" }, "tool_choice"],
  ["zai", { frequency_penalty: 1 }, "frequency_penalty"],
  ["openai", { messages: "Hello" }, "no messages"],
] as const)("%s refuses %j", ([provider, request, word]) => {
  expect(() => sentTo(provider, request)).toThrow(word);
});

test.for([
  [
    "anthropic",
    { n: 1, seed: null, stop: "x", user: "u" },
    { max_tokens: 4096, stop_sequences: ["x"], metadata: { user_id: "u" } },
  ],
  [
    "anthropic",
    { tools: [WEATHER], tool_choice: "required", parallel_tool_calls: false },
    { tool_choice: { type: "any", disable_parallel_tool_use: true } },
  ],
  [
    "anthropic",
    { tools: [WEATHER], tool_choice: { type: "function", function: { name: "weather" } } },
    { tool_choice: { type: "tool", name: "weather" } },
  ],
  ["anthropic", { reasoning_effort: "high" }, { thinking: { type: "adaptive" }, output_config: { effort: "high" } }],
  [
    "anthropic",
    { model: "claude-sonnet-4-5-20250929", reasoning_effort: "high", max_tokens: 5000 },
    { thinking: { budget_tokens: 4000 } },
  ],
  ["openai", { max_tokens: 9 }, { max_completion_tokens: 9 }],
  ["openrouter", { reasoning_effort: "low" }, { reasoning: { effort: "low" }, provider: { require_parameters: true } }],
  [
    "zai",
    { n: 1, max_completion_tokens: 9, reasoning_effort: "none" },
    { max_tokens: 9, thinking: { type: "disabled" } },
  ],
] as const)("%s gets %j in its own words", ([provider, request, sent]) => {
  expect(sentTo(provider, request)).toMatchObject(sent);
});

test("Anthropic can take over a conversation that another provider began", () => {
  const call = { id: "functions.weather:0", function: { name: "weather", arguments: "{}" } };
  const turns = [
    { role: "assistant", content: "\n\n", tool_calls: [call] },
    { role: "tool", tool_call_id: call.id, content: " dry" },
  ];
  const id = "functions_2eweather_3a0";
  expect(sentTo("anthropic", { messages: turns }).messages).toEqual([
    { role: "assistant", content: [{ type: "tool_use", id, name: "weather", input: {} }] },
    { role: "user", content: [{ type: "tool_result", tool_use_id: id, content: [{ type: "text", text: " dry" }] }] },
  ]);
});

test("ids of tool calls that repeat are made distinct, and results keep their calls and go first", () => {
  const history = [calling("call_0"), ...messages, result("call_0"), calling("call_0", "call_0", "")];
  const turns = sentTo("anthropic", { messages: [...history, ...["", "call_0", "call_0"].map(result)] }).messages;
  expect(turns.map(({ content }) => content.map((block) => block.id ?? block.tool_use_id ?? block.text))).toEqual([
    ["call_0"],
    ["call_0", "Hello"],
    ["call_0_1", "call_0_2", "call"],
    ["call", "call_0_1", "call_0_2"],
  ]);
});

const sampled = { temperature: 1.5, top_p: 0.5, top_k: 9 };
const lowest = { output_config: { effort: "low" } };
const none = { reasoning_effort: "none" };

test.for([
  ["claude-opus-5", none, { thinking: { type: "disabled" } }],
  ["claude-haiku-5-5", none, { thinking: { type: "disabled" } }],
  ["claude-sonnet-5-5", none, { thinking: { type: "between_tools" } }],
  ["claude-sonnet-5-6", none, lowest],
  ["claude-opus-5-5", none, lowest],
  ["claude-fable-5", none, lowest],
  ["claude-mythos-preview", none, lowest],
  ["claude-opus-4-20250514", sampled, { temperature: 1, top_p: 0.5, top_k: 9 }],
  ["claude-haiku-4-5", sampled, { temperature: 1, top_k: 9 }],
  ["claude-opus-4-7", sampled, {}],
  ["claude-haiku-4-5", { ...sampled, reasoning_effort: "low" }, { thinking: { type: "enabled", budget_tokens: 2048 } }],
  ["claude-haiku-4-5", { reasoning_effort: "low", max_tokens: 1024 }, {}],
  ["claude-haiku-4-5", { reasoning_effort: "low", tools: [WEATHER], tool_choice: "required" }, {}],
  [
    "claude-opus-4-6",
    { reasoning_effort: "xhigh", thinking: { type: "adaptive" } },
    { thinking: { type: "adaptive" }, output_config: { effort: "high" } },
  ],
])("%s, asked for %j, gets only settings that it takes", ([model, request, settings]) => {
  const { thinking, output_config, temperature, top_p, top_k } = sentTo("anthropic", { model, ...request });
  expect({ thinking, output_config, temperature, top_p, top_k }).toEqual(settings);
});

test("the start of an answer loses its final white space, which Anthropic refuses", () => {
  const turns = sentTo("anthropic", { model: "claude-haiku-4-5", messages: [...messages, said("It is ")] }).messages;
  expect(turns[1].content).toEqual([{ type: "text", text: "It is" }]);
});

test("a schema is closed and has its bounds described, for the models that need that", () => {
  const schema = { type: "object", properties: { maximum: { type: "array", items: { type: "integer", minimum: 1 } } } };
  const sent = (model) => sentTo("anthropic", { model, ...shaped(schema) }).output_config.format.schema;
  expect(sent("claude-opus-5-5")).toEqual({
    type: "object",
    additionalProperties: false,
    properties: { maximum: { type: "array", items: { type: "integer", description: '{"minimum":1}' } } },
  });
  expect(sent("claude-opus-5-6")).toEqual(schema);
});

test("hints are carried over or left out", () => {
  const hints = {
    metadata: { user_id: "u", team: "a" },
    prompt_cache_key: "k",
    service_tier: "auto",
    modalities: ["text"],
  };
  const image = { type: "image_url", image_url: { url: "data:image/jpg;base64,AAAA", detail: "high" } };
  const named = [
    { role: "system", name: "rules", content: "Be brief." },
    { role: "user", name: "Kim", content: [{ type: "text", text: "Look" }, image] },
    { ...said("A cat"), name: "bot" },
    ...messages,
  ];
  const text = (text) => ({ type: "text", text });
  expect(sentTo("anthropic", { ...hints, messages: named })).toEqual({
    model: "m",
    max_tokens: 4096,
    metadata: { user_id: "u" },
    system: [text("Be brief.")],
    messages: [
      {
        role: "user",
        content: [
          text("Kim: Look"),
          { type: "image", source: { type: "base64", media_type: "image/jpeg", data: "AAAA" } },
        ],
      },
      { role: "assistant", content: [text("A cat")] },
      { role: "user", content: [text("Hello")] },
    ],
  });
  expect(sentTo("zai", hints)).toEqual({ model: "m", messages, user_id: "u" });
});

test("OpenAI's regions get the new name for max_tokens, and other servers the old", () => {
  expect(sentTo("openai", { max_tokens: 9 }, "https://eu.api.openai.com/v1").max_completion_tokens).toBe(9);
  expect(sentTo("openai", { max_tokens: 9 }, "https://models.example/v1").max_tokens).toBe(9);
});

test("OpenRouter is not asked for a host that names parallel tool calls, unless they are turned off", () => {
  const sent = [true, false].map((asked) => sentTo("openrouter", { parallel_tool_calls: asked }).parallel_tool_calls);
  expect(sent).toEqual([undefined, false]);
});

test("a stream keeps OpenAI's moderation, and gives Z.AI's reasons for stopping in OpenAI's words", () => {
  const shown = (chunk) => new ChatRendering(askedIn({ stream: true })).event({}, chunk);
  const stopped = (reason) => shown({ choices: [{ delta: {}, finish_reason: reason }] });
  expect(stopped("sensitive")).toContain('"finish_reason":"content_filter"');
  expect(stopped("model_context_window_exceeded")).toContain('"finish_reason":"length"');
  expect(shown({ choices: [], moderation: { input: {} } })).toContain('"moderation"');
  expect(shown({ choices: [], moderation: null })).toBe("");
});

test("Z.AI's spent allowance is no rate limit, and OpenRouter's errors keep their cause", () => {
  const spent = [1308, 1309, 1310, 1316, 1317, 1318, 1319, 1320, 1321];
  const kindsOf = (codes) => [...new Set(codes.map((code) => problemOf({ code: String(code) }, 429).kind))];
  expect([kindsOf([1302, 1305, 1312, 1313]), kindsOf(spent)]).toEqual([["rate_limited"], ["no_credit"]]);
  const wrapped = { message: "Provider returned error", metadata: { raw: "the image is too large" } };
  expect(problemOf(wrapped, 400).message).toBe("Provider returned error: the image is too large");
});

test("a provider stands for a URL and a place for the key, and mistakes are named", () => {
  expect(
    Manifest.parse({ connections: { ai: { provider: "Anthropic", auth: { token: "k" } } } }).connections.ai,
  ).toEqual({
    provider: "anthropic",
    url: "https://api.anthropic.com",
    auth: { type: "header", name: "x-api-key", token: "k" },
  });
  const connections = { a: { provider: "antropic" }, b: { url: "https://b.test", budget: { usd: 1, per: "day" } } };
  const { errors } = check(Manifest, {
    connections,
    aliases: { c: ["gpt"] },
    callers: { d: { budget: { per: "day" } } },
  });
  expect(errors.map(describeValidationError)).toEqual([
    "connections.a.provider: must be one of: openai, anthropic, openrouter, zai, gemini, azure, bedrock, vertex",
    "connections.b.budget: is for a model provider; add provider, or remove it",
    expect.stringMatching(/^aliases.c\[0\]: write CONNECTION\/MODEL/),
    "callers.d.budget: give tokens, usd or both",
  ]);
});
