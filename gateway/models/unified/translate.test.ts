import { expect, test } from "vitest";
import { Manifest } from "../../../proto/manifest.ts";
import { check, describeMistake } from "../../../proto/mistakes.ts";
import { WEATHER } from "../../../testkit/providers.ts";
import { compileConnection } from "../../policy/connection.ts";
import { askedIn } from "../asked.ts";
import { problemOf } from "../wire/problems.ts";
import { ChatRendering } from "./chat-reply.ts";
import { translate } from "./translate.ts";

const messages = [{ role: "user", content: "Hello" }];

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
  const kinds = ["1302", "1308", "1310"].map((code) => problemOf({ code }, 429).kind);
  expect(kinds).toEqual(["rate_limited", "no_credit", "no_credit"]);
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
  const { mistakes } = check(Manifest, {
    connections,
    aliases: { c: ["gpt"] },
    callers: { d: { budget: { per: "day" } } },
  });
  expect(mistakes.map(describeMistake)).toEqual([
    "connections.a.provider: must be one of: openai, anthropic, openrouter, zai",
    "connections.b.budget: is for a model provider; add provider, or remove it",
    expect.stringMatching(/^aliases.c\[0\]: write CONNECTION\/MODEL/),
    "callers.d.budget: give tokens, usd or both",
  ]);
});
