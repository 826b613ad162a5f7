import { expect, test } from "vitest";
import { endpointOf } from "../policy/provider-endpoints.ts";
import { askedIn } from "./asked.ts";
import { judgeRequest } from "./judge.ts";
import { outlineOf } from "./outline.ts";
import { readRequestBody } from "./request-body.ts";

const LIST = { sendersModels: ["small*"], hasBudget: false };
const BUDGET = { sendersModels: undefined, hasBudget: true };

function refusalOf(rule, path: string, request: object | string, features?: string[]) {
  const text = typeof request === "string" ? request : JSON.stringify({ model: "small", ...request });
  const body = readRequestBody(Buffer.from(text));
  const endpoint = endpointOf(["POST"], path);
  const terms = { request: `POST ${path}`, sender: "caller ci", connection: "ai", provider: { features }, ...rule };
  return judgeRequest(terms, endpoint, body, outlineOf(body.fields ?? {}), askedIn(body.fields, endpoint))?.detail;
}

const CHAT = "/chat/completions";
const image = { type: "image_generation" };
const addition = (definition) => ({ type: "tool_addition", tool: { type: "tool_definition", definition } });
const added = (definition) => ({ messages: [{ role: "system", content: [addition(definition)] }] });
const advisor = (model) => ({ type: "advisor_20260301", name: "advisor", model });

test.for([
  ["openrouter:advisor", CHAT, { tools: [{ type: "openrouter:advisor", parameters: { model: "small" } }] }],
  ["preset", CHAT, { preset: "dear" }],
  ["preset", CHAT, { model: "small@preset/dear" }],
  ["plugins", CHAT, { plugins: [{ id: "fusion" }] }],
  ["plugins", CHAT, { models: ["small:online"] }],
  ["modalities", CHAT, { modalities: ["image"] }],
  ["web_search_options", CHAT, { web_search_options: {} }],
  ["google_search", CHAT, { tools: [{ google_search: {} }] }],
  ["image_generation", "/responses", { tools: [image] }],
  ["image_generation", "/responses", { input: [{ type: "additional_tools", tools: [image] }] }],
  [
    "image_generation",
    "/responses",
    { input: [{ type: "tool_search_output", tools: [{ type: "namespace", tools: [image] }] }] },
  ],
  ["shell", "/responses", { tools: [{ type: "shell", environment: { type: "container_auto" } }] }],
  ["prompt", "/responses", { prompt: { id: "pmpt_1" } }],
  ["multi_agent", "/responses", { multi_agent: { enabled: true } }],
  ["code_execution", "/v1/messages", added({ type: "code_execution_20260521" })],
  ["fallbacks", "/v1/messages", { fallbacks: "default" }],
])("%s at %s is refused by name under a list or a budget, unless the connection allows it", ([name, path, request]) => {
  for (const rule of [LIST, BUDGET]) {
    expect(refusalOf(rule, path, request)).toContain(
      `what ${name} runs or costs; leave it out, or add it to the features`,
    );
    expect(refusalOf(rule, path, request, [name])).toBeUndefined();
  }
  expect(refusalOf({}, path, request)).toBeUndefined();
});

test.for([
  ["/v1/messages", (model) => added(advisor(model))],
  [
    "/v1/messages",
    (model) => ({ messages: [{ content: [{ type: "compaction", tool_changes: [addition(advisor(model))] }] }] }),
  ],
  ["/v1/messages", (model) => ({ fallbacks: [{ model: "small", tools: [advisor(model)] }] })],
  [CHAT, (model) => ({ fallbacks: [model] })],
  [CHAT, (model) => ({ tools: [{ type: "openrouter:subagent", parameters: { model } }] })],
  [CHAT, (model) => ({ tools: [{ type: "openrouter:fusion", parameters: { analysis_models: [model] } }] })],
  ["/responses", (model) => ({ input: [{ type: "additional_tools", tools: [{ ...image, model }] }] })],
])(
  "a model that is named deep in a request to %s is held to the list, whatever features are allowed",
  ([path, naming]) => {
    expect(refusalOf(LIST, path, naming("large"), ["*"])).toContain("ai/large is not among the models of caller ci");
    expect(refusalOf(LIST, path, naming("small"), ["*"])).toBeUndefined();
  },
);

test("a request that two parsers could read differently is refused, and a schema may have any keys", () => {
  const twice = '{"model":"small","tools":[{"type":"image_generation","typ\\u0065":"function"}]}';
  expect(refusalOf(LIST, "/responses", twice)).toContain("the key type twice");
  expect(refusalOf(LIST, "/responses", { tools: [{ type: "function", Type: "image_generation" }] })).toContain("Type");
  expect(refusalOf(LIST, "/responses", { input: [{ Tools: [image] }] })).toContain("Tools");
  const parameters = { properties: { Type: {}, type: {}, model: { const: "large" }, tools: [image] } };
  expect(refusalOf(LIST, "/responses", { tools: [{ type: "function", parameters }] })).toBeUndefined();
});

test("a request may name 100 models", () => {
  const naming = (count) => ({ models: Array.from({ length: count - 1 }, (_, at) => `small-${at}`) });
  expect(refusalOf(LIST, CHAT, naming(100))).toBeUndefined();
  expect(refusalOf(LIST, CHAT, naming(101))).toContain("over 100 models");
});

// The shapes of what Claude Code 2.1.358 and Codex 0.177.3 send.
const claudeCode = {
  messages: [
    { role: "user", content: [{ type: "text", text: "hi" }] },
    { role: "system", content: [addition({ name: "Read", input_schema: {} })], output_config: { effort: "medium" } },
  ],
  system: [{ type: "text", text: "…", cache_control: { type: "ephemeral" } }],
  tools: [
    { name: "Bash", input_schema: {} },
    { type: "web_search_20250305", name: "web_search" },
  ],
  metadata: { user_id: "{}" },
  max_tokens: 128_000,
  thinking: { type: "adaptive", display: "omitted" },
  context_management: { edits: [{ type: "clear_thinking_20251015", keep: "all" }] },
  safeguards: [{ type: "dangerous_tool_use" }],
  output_config: { effort: "medium" },
  stream: true,
};
const namespace = { type: "namespace", tools: [{ type: "custom" }, { type: "function" }] };
const codex = {
  input: [
    { type: "additional_tools", tools: [namespace] },
    { type: "configuration_update", reasoning: {} },
  ],
  instructions: "…",
  tools: [{ type: "function" }, namespace, { type: "web_search", external_web_access: false }],
  tool_choice: "auto",
  parallel_tool_calls: true,
  reasoning: { effort: "low", context: "all_turns" },
  store: false,
  include: ["reasoning.encrypted_content"],
  prompt_cache_key: "k",
  text: { verbosity: "low" },
  client_metadata: { session_id: "s" },
  stream: true,
};

test("what Claude Code and Codex send passes under a list and under a budget", () => {
  for (const rule of [LIST, BUDGET]) {
    expect(refusalOf(rule, "/v1/messages", claudeCode)).toBeUndefined();
    expect(refusalOf(rule, "/responses", codex)).toBeUndefined();
  }
});

test("a request may name 100 models under a list, and not one more", () => {
  const naming = (count) => ({ models: Array.from({ length: count - 1 }, (_, at) => `small-${at}`) });
  expect(refusalOf(LIST, CHAT, naming(100))).toBeUndefined();
  expect(refusalOf(LIST, CHAT, naming(101))).toContain("it names over 100 models");
});
