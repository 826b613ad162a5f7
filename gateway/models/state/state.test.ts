import { text as readText } from "node:stream/consumers";
import { expect, test } from "vitest";
import { startFleet } from "../../../testkit/fleet.ts";
import { startPcx, TOKEN } from "../../../testkit/pcx.ts";
import { allOf, answer, anthropicAt, openAiAt } from "../../../testkit/providers.ts";
import { startUpstream } from "../../../testkit/upstream.ts";
import { MAX_STORED_IDS, RequestState } from "./request-state.ts";

const OTHERS_TOKEN = "other-token-0123456789abcdefghij";
const messages = [{ role: "user" as const, content: "Hello" }];

/** One account at a provider. What it makes has its name. */
async function startAccount(name: string, provider: "openai" | "anthropic") {
  const account = { isDown: false, requests: [] };
  const output = [
    { id: `rs_${name}`, type: "reasoning", summary: [], encrypted_content: `secret-${name}` },
    { id: `msg_${name}`, type: "message", role: "assistant", content: [{ type: "output_text", text: "Hi" }] },
  ];
  const upstream = await startUpstream(async (request, response) => {
    const asked = JSON.parse((await readText(request)) || "{}");
    account.requests.push({ ...asked, url: request.url });
    if (account.isDown) return response.writeHead(503).end("{}");
    if (provider === "anthropic") {
      const stored = { id: `msg_${name}`, type: "message", content: [], container: { id: `container_${name}` } };
      return asked.thread ? response.end(JSON.stringify(stored)) : answer(provider, request.url, asked, response);
    }
    const { previous_response_id, metadata } = asked;
    const made = { id: `resp_${name}`, object: "response", previous_response_id, metadata, output };
    if (!asked.stream) return response.setHeader("content-type", "application/json").end(JSON.stringify(made));
    const events = [
      { type: "response.created", response: { ...made, output: [] } },
      ...output.map((item) => ({ type: "response.output_item.added", item })),
      { type: "response.output_text.delta", item_id: output[1].id, delta: "Hi" },
      { type: "response.completed", response: made },
    ];
    response.setHeader("content-type", "text/event-stream");
    return response.end(events.map((event) => `data: ${JSON.stringify(event)}\n\n`).join(""));
  });
  return Object.assign(account, { connection: { ...upstream.connection, provider } });
}

test("a response's state stays with its connection and its caller, on every gateway", { timeout: 90_000 }, async () => {
  const [fleet, a, b] = await Promise.all([startFleet(), startAccount("a", "openai"), startAccount("b", "openai")]);
  const allow = ["POST /responses", "GET /responses/*", "GET /files/*"];
  const config = {
    connections: { a: a.connection, b: { ...b.connection, allow } },
    aliases: { smart: ["a/m", "b/m"] },
    callers: {
      ci: { token: TOKEN, connections: ["*"] },
      other: { token: OTHERS_TOKEN, connections: [{ name: "*", allow: ["POST /**"] }] },
    },
  };
  await fleet.host({ config });
  const gateways = await Promise.all([fleet.gateway(), fleet.gateway()]);
  const [one, two] = gateways.map(({ gateway }) => openAiAt(`${gateway}/v1`).responses);
  const other = openAiAt(`${gateways[1].gateway}/v1`, OTHERS_TOKEN).responses;
  const model = "smart";

  a.isDown = true;
  const first = await one.create({ model, input: "Hello", metadata: { id: "mine" } });
  const events = await allOf(one.create({ model, input: "Hello", stream: true }));
  const unstored = await one.create({ model, input: "Hello", store: false });
  a.isDown = false;
  a.requests.length = 0;
  expect(first).toMatchObject({ id: expect.stringMatching(/^resp_pcx1_/), metadata: { id: "mine" } });
  expect(unstored).toMatchObject({ id: "resp_b", output: [{}, { id: "msg_b" }] });
  const streamed = events.at(-1).response;
  expect([events[0].response.id, events[2].item.id, events[3].item_id]).toEqual([
    streamed.id,
    ...Array(2).fill(streamed.output[1].id),
  ]);

  const { id: _, ...reasoning } = unstored.output[0];
  const turns = [
    [{ previous_response_id: first.id }, { previous_response_id: "resp_b" }],
    [{ previous_response_id: streamed.id }, { previous_response_id: "resp_b" }],
    [{ input: [{ type: "item_reference", id: first.output[1].id }] }, { input: [{ id: "msg_b" }] }],
    [{ input: unstored.output }, { input: [{ id: "rs_b", encrypted_content: "secret-b" }, { id: "msg_b" }] }],
  ];
  for (const [asked, sent] of turns) {
    await two.create({ model, ...asked });
    expect(b.requests.at(-1)).toMatchObject(sent);
    await expect(other.create({ model, ...asked })).rejects.toThrow(/403.*was not given to caller other/);
  }
  await two.create({ model, input: [reasoning, { role: "user", content: reasoning.encrypted_content }] });
  expect(b.requests.at(-1).input).toMatchObject([{ encrypted_content: "secret-b" }, { content: "pcx1_b~secret-b" }]);
  expect((await two.create({ model, previous_response_id: first.id })).previous_response_id).toBe(first.id);
  await openAiAt(`${gateways[1].gateway}/c/b`).responses.retrieve(first.id);
  expect(b.requests.at(-1).url).toBe("/responses/resp_b");

  const file = { input: [{ role: "user", content: [{ type: "input_file", file_id: "file-1" }] }] };
  const unsealed = [
    file,
    { previous_response_id: "resp_b" },
    { input: [{ type: "reasoning", id: "rs_b", summary: [] }] },
  ];
  for (const asked of unsealed) {
    await two.create({ model, ...asked });
    expect(b.requests.at(-1)).toMatchObject(asked);
    await expect(other.create({ model, ...asked })).rejects.toThrow(/403.*no reply of the one API gave/);
  }
  for (const conversation of ["conv_1", { id: "conv_1" }])
    await expect(two.create({ model, conversation })).rejects.toThrow(/403.*conversations\/conv_1/);
  await expect(two.create({ model, previous_response_id: `${first.id.slice(0, -4)}AAAA` })).rejects.toThrow("403");
  await expect(two.create({ model: "a/m", previous_response_id: first.id })).rejects.toThrow(
    /400.*state at connection b/,
  );
  b.isDown = true;
  await expect(two.create({ model, input: [reasoning] })).rejects.toThrow("503");
  expect(a.requests).toEqual([]);

  const fromA = await two.create({ model, input: "Hello" });
  await expect(two.create({ model, input: [reasoning, ...fromA.output] })).rejects.toThrow(/400.*state from both/);
});

test("Claude's thinking goes back to the connection that signed it, and to no other", async () => {
  const [a, b] = await Promise.all([startAccount("a", "anthropic"), startAccount("b", "anthropic")]);
  const pcx = await startPcx({ connections: { a: a.connection, b: b.connection }, aliases: { smart: ["a/m", "b/m"] } });
  const [claude, { chat }] = [anthropicAt(pcx.gateway).messages, openAiAt(`${pcx.gateway}/v1`)];
  const asked = { model: "smart", messages, max_tokens: 100, thinking: { type: "adaptive" as const } };
  const after = (...replies) => ({
    ...asked,
    messages: [...messages, ...replies.flatMap(({ role, content }) => [{ role, content }, ...messages])],
  });
  const signaturesAt = ({ requests }) =>
    requests
      .at(-1)
      .messages.filter(({ role }) => role === "assistant")
      .map(({ content }) => content[0].signature);

  a.isDown = true;
  const fromB = [await claude.create(asked), await claude.stream(asked).finalMessage()];
  const chatted = (await chat.completions.create(asked)).choices[0].message;
  const thread = await claude.create({ ...asked, thread: { type: "create" } });
  a.isDown = false;
  a.requests.length = 0;
  await claude.create(after(...fromB));
  expect(signaturesAt(b)).toEqual(["c2ln", "c2ln"]);
  await chat.completions.create({ ...asked, messages: [...messages, chatted, ...messages] });
  expect(signaturesAt(b)).toEqual(["c2ln"]);
  await claude.create({
    ...asked,
    thread: { type: "continue", previous_message_id: thread.id },
    container: thread.container.id,
  });
  expect(b.requests.at(-1)).toMatchObject({ thread: { previous_message_id: "msg_b" }, container: "container_b" });
  expect(a.requests).toEqual([]);

  b.isDown = true;
  await expect(claude.create({ ...asked, container: thread.container.id })).rejects.toThrow("503");
  const fromA = await claude.create(after(fromB[0]));
  expect(a.requests).toHaveLength(1);
  expect(signaturesAt(a)).toEqual([undefined]);
  b.isDown = false;
  await claude.create(after(fromB[0], fromA));
  expect(signaturesAt(a)).toEqual([undefined, "c2ln"]);
});

test("only the places that a provider reads count as state, up to a limit", () => {
  const stateOf = (request: object) => new RequestState(request, () => expect.unreachable());
  const own = { file_id: "file-1", encrypted_content: "pcx1_a~x" };
  const content = [{ type: "tool_use", id: "toolu_1", input: own }];
  const state = stateOf({ metadata: own, novel: own, tools: [{ input_schema: own }], messages: [{ content }] });
  expect([state.unsealed.size, state.makers.size]).toEqual([0, 0]);

  const naming = (length: number) => ({ tools: [{ vector_store_ids: Array.from({ length }, (_, at) => `vs_${at}`) }] });
  expect(stateOf(naming(MAX_STORED_IDS)).unsealed.size).toBe(MAX_STORED_IDS);
  expect(() => stateOf(naming(MAX_STORED_IDS + 1))).toThrow("over 10000 stored objects");
});
