/** Answers that do not end normally, and reasoning that is signed. */
import { hash } from "node:crypto";
import { json } from "node:stream/consumers";
import { expect, test } from "vitest";
import { transcriptOf } from "../../testkit/agents.ts";
import { forThisFile } from "../../testkit/lifetime.ts";
import { startPcx } from "../../testkit/pcx.ts";
import { startUpstream } from "../../testkit/upstream.ts";
import { refusal } from "../../testkit/workflows.ts";

const HALF = { connection: "api", method: "POST", path: "/mail" };
const WHOLE = { ...HALF, body: "Dear Ada" };

/** Anthropic's answer at each step of a turn, by the turn's message. The last one repeats. */
const STEPS = {
  "cut once": [["max_tokens", HALF], ["tool_use", WHOLE], ["end_turn"]],
  "cut always": [["max_tokens", HALF]],
  "off schema": [["schema_enforcement_failed", HALF]],
  forbidden: [["refusal", HALF]],
  "send, then refuse": [["tool_use", WHOLE], ["refusal"]],
};

/** Signs each thinking block with the instructions, the tools and the block before it, and checks those sent back. */
function anthropic({ system, tools, messages }) {
  const sign = (previous = "") => hash("sha256", JSON.stringify([system, tools, previous]));
  const blocks = messages.flatMap(({ content }) => content);
  const signatures = blocks.flatMap(({ signature }) => signature ?? []);
  if (signatures.some((signature, at) => signature !== sign(signatures[at - 1])))
    return { type: "error", error: { type: "invalid_request_error", message: "Bound to a different conversation" } };

  const texts = messages
    .flatMap(({ role, content }) => (role === "user" ? content : []))
    .flatMap(({ text }) => text ?? []);
  const turn = blocks.slice(blocks.findLastIndex(({ text }) => text === texts.at(-1)));
  const script = STEPS[texts.some((text) => text.includes("forbidden")) ? "forbidden" : texts.at(-1)] ?? [["end_turn"]];
  const [stop_reason, input] = script[turn.filter(({ type }) => type === "tool_result").length] ?? script.at(-1);
  const content = [
    { type: "thinking", thinking: "Hmm.", signature: sign(signatures.at(-1)) },
    input
      ? { type: "tool_use", id: `toolu_${blocks.length}`, name: "http_request", input }
      : { type: "text", text: `I have ${signatures.length} thoughts.` },
  ];
  return { type: "message", content, stop_reason, usage: { input_tokens: 9, output_tokens: 1 } };
}

/** Gives the choices that the first message spells out, and then a plain answer. */
function compatible({ messages }) {
  const asked = messages.at(-1);
  const choices = asked.role === "user" ? JSON.parse(asked.content) : [{ message: { content: asked.content } }];
  return { choices, usage: { prompt_tokens: 9, completion_tokens: 1 } };
}

const pcx = forThisFile(async () => {
  const api = await startUpstream();
  const provider = async (name, answer) => {
    const { connection } = await startUpstream(async (request, response) => {
      const reply = answer(await json(request));
      response.writeHead(reply.error ? 400 : 200, { "content-type": "application/json" }).end(JSON.stringify(reply));
    });
    return { ...connection, provider: name, auth: { token: "sk-scripted-0123456789" } };
  };
  const connections = {
    api: api.connection,
    claude: await provider("anthropic", anthropic),
    other: await provider("openrouter", compatible),
  };
  const rights = { tools: ["http.request", "board.*"], connections: ["api"] };
  const agents = { claude: { model: "claude/m", ...rights }, other: { model: "other/m", ...rights } };
  return { ...(await startPcx({ connections, agents })), api };
});

const ask = (agent, message, conversation?) => pcx.owner.tools.call("agent.ask", { agent, message, conversation });

/** With the number of requests that reached the upstream meanwhile. */
async function outcomeOf(asking) {
  const before = pcx.api.seen.length;
  const outcome = await asking.catch(({ code, message }) => ({ code, message }));
  return { ...outcome, sent: pcx.api.seen.length - before };
}

test("no call of an answer that was cut short is made, and the model is told", async () => {
  expect(await outcomeOf(ask("claude", "cut once", "cut"))).toMatchObject({ steps: 3, sent: 1 });
  const { entries } = await transcriptOf(pcx.owner, "claude", "cut");
  expect(entries.filter(({ role }) => role === "tool")).toMatchObject([
    { failed: true, text: expect.stringMatching(/was cut off.*This call was not made/) },
    { failed: false },
  ]);

  expect(await outcomeOf(ask("claude", "cut always", "cut"))).toEqual({
    ...refusal("too_large", "maxTokens"),
    sent: 0,
  });
  expect((await transcriptOf(pcx.owner, "claude", "cut")).entries).toHaveLength(entries.length + 1 + 3 * 2);
  expect(await outcomeOf(ask("claude", "off schema", "cut"))).toEqual({
    ...refusal("upstream_failed", "schema_enforcement_failed"),
    sent: 0,
  });
  expect(await ask("claude", "hello", "cut")).toMatchObject({ steps: 1 });
});

test("a refusal fails the turn and blocks the task, and the conversation goes on", async () => {
  const refused = refusal("denied", "refused to answer");
  expect(await outcomeOf(ask("claude", "forbidden", "no"))).toEqual({ ...refused, sent: 0 });
  expect(await transcriptOf(pcx.owner, "claude", "no")).toMatchObject({ status: "failed" });
  expect(await ask("claude", "hello", "no")).toMatchObject({ text: "I have 0 thoughts." });
  // The model must remember a call that it made before it refused.
  expect(await outcomeOf(ask("claude", "send, then refuse", "no"))).toEqual({ ...refused, sent: 1 });
  expect(await ask("claude", "hello", "no")).toMatchObject({ text: "I have 2 thoughts." });

  const { call } = pcx.owner.tools;
  await call("board.create", { name: "b" });
  for (const title of ["forbidden", "fine"]) await call("board.addTask", { board: "b", title, assignee: "claude" });
  expect((await call("team.work", { board: "b", members: ["claude"] })).tasks).toMatchObject([
    { title: "forbidden", status: "blocked", result: expect.stringContaining("refused to answer") },
    { title: "fine", status: "done" },
  ]);
});

const tool_calls = [{ id: "call_0", function: { name: "http_request", arguments: JSON.stringify(WHOLE) } }];

test.each([
  [{ finish_reason: "tool_calls" }, undefined],
  [{ finish_reason: "stop" }, undefined],
  [{ finish_reason: "eos" }, undefined],
  [{ finish_reason: null }, undefined],
  [{ finish_reason: "length" }, "too_large"],
  [{ finish_reason: "tool_calls", native_finish_reason: "max_tokens" }, "too_large"],
  [{ finish_reason: "content_filter" }, "denied"],
  [{ finish_reason: "sensitive" }, "denied"],
  [{ finish_reason: "stop", native_finish_reason: "refusal" }, "denied"],
  [{ finish_reason: "stop", message: { content: null, refusal: "I cannot." } }, "denied"],
  [{ finish_reason: "insufficient_system_resource" }, "upstream_failed"],
  [undefined, "upstream_failed"],
])("a call in the answer %j fails models.chat as %s, and only then is not made", async (choice, code) => {
  const prompt = JSON.stringify(choice ? [{ message: { content: null, tool_calls }, ...choice }] : []);
  const chat = await outcomeOf(pcx.owner.tools.call("models.chat", { model: "other/m", prompt }));
  expect(chat).toMatchObject(code ? { code } : { toolCalls: [{ arguments: WHOLE }] });
  const turn = await outcomeOf(ask("other", prompt));
  // The model is told of a cut, and here answers at its next step.
  expect([turn.code, turn.sent]).toEqual([code === "too_large" ? undefined : code, code ? 0 : 1]);
});

test("models.chat gives text that was cut short, and with rawToolCalls any answer", async () => {
  const chat = (choice, more?) =>
    pcx.owner.tools.call("models.chat", { model: "other/m", prompt: JSON.stringify([choice]), ...more });
  const cut = { finish_reason: "length", message: { content: "12" } };
  expect(await chat(cut)).toMatchObject({ text: "12", finishReason: "length" });
  await expect(chat(cut, { schema: { type: "integer" } })).rejects.toMatchObject({ code: "too_large" });
  const refused = { finish_reason: "stop", message: { refusal: "I cannot." } };
  await expect(chat(refused)).rejects.toThrow(/I cannot\..*set rawToolCalls/);
  expect(await chat(refused, { rawToolCalls: true })).toMatchObject({
    text: "I cannot.",
    finishReason: "content_filter",
  });
});

test("a conversation goes on after its agent is edited, and keeps its reasoning until then", async () => {
  const thoughtsAfter = async (more) => {
    await pcx.owner.tools.call("agent.put", { agent: "edited", definition: { model: "claude/m", ...more } });
    const texts = [await ask("edited", "hello", "c"), await ask("edited", "hello", "c")].map(({ text }) => text);
    return texts.map((text) => Number(/\d+/.exec(text)));
  };
  expect(await thoughtsAfter({ instructions: "Be brief." })).toEqual([0, 1]);
  expect(await thoughtsAfter({ instructions: "Be brief.", description: "The model never sees this." })).toEqual([2, 3]);
  expect(await thoughtsAfter({ instructions: "Be kind." })).toEqual([0, 1]);
  expect(await thoughtsAfter({ instructions: "Be kind.", tools: ["memory.get"] })).toEqual([0, 1]);
  expect(await thoughtsAfter({ instructions: "Be brief." })).toEqual([0, 1]);
});
