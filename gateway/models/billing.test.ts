import { buffer } from "node:stream/consumers";
import zlib from "node:zlib";
import { expect, test } from "vitest";
import { stringifyJson } from "../../proto/json.ts";
import { startPcx, TOKEN } from "../../testkit/pcx.ts";
import { ANSWER, chatEvents, chatReply, messageReply, responseEvents } from "../../testkit/provider-wire.ts";
import { allOf, anthropicAt, openAiAt, usageOf } from "../../testkit/providers.ts";
import { startUpstream } from "../../testkit/upstream.ts";

const messages = [{ role: "user" as const, content: "Hello" }];
const prices = { small: { input: 1, output: 5 }, large: { input: 5, output: 25 } };

/** `answer` gives a reply, a list of events, or a status and a reply. A stream with `open` does not end. */
async function startServer(answer) {
  const bodies = [];
  const upstream = await startUpstream(async (request, response) => {
    const body = await buffer(request);
    bodies.push(body);
    const { status = 200, reply = {}, events, open } = answer(request.url, body[0] === 0x7b ? JSON.parse(body) : {});
    response.writeHead(status, { "content-type": events ? "text/event-stream" : "application/json" });
    response[open ? "write" : "end"](events?.join("") ?? stringifyJson(reply));
  });
  return { ...upstream, bodies, connection: { ...upstream.connection, provider: "openai", prices } };
}

test("an advisor's tokens spend the budget, and are summed under its own model", async () => {
  const iterations = [
    { type: "message", model: "small", input_tokens: 400, output_tokens: 100 },
    { type: "advisor_message", model: "large", input_tokens: 100_000, output_tokens: 2000 },
  ];
  const usage = { input_tokens: 400, output_tokens: 100, iterations };
  const { connection } = await startServer((_, asked) => ({ reply: { ...messageReply(asked), usage } }));
  const budget = { usd: 0.05, per: "month" };
  const pcx = await startPcx({ connections: { ai: { ...connection, provider: "anthropic", budget } } });
  const tools = [{ type: "advisor_20260301", name: "advisor", model: "large" }];
  const ask = (more) =>
    anthropicAt(`${pcx.gateway}/c/ai`).beta.messages.create({
      model: "small",
      max_tokens: 9,
      messages,
      tools,
      ...more,
    });
  await expect(ask({ speed: "fast" })).rejects.toThrow("multipliers.fast of small has no price");
  await ask();
  await expect(ask()).rejects.toThrow("has spent its budget of $0.05");
  await expect
    .poll(() => pcx.owner.usage({ by: "model" }))
    .toMatchObject([
      { model: "large", calls: 0, inputTokens: 100_000, cost: 0.55 },
      { model: "small", calls: 1, inputTokens: 400, cost: 0.0009 },
    ]);
});

test("every call that may cost leaves a record, and stored objects need an allow rule", async () => {
  const { connection, seen } = await startServer((url, asked) => ({
    status: url === "/images/edits" ? 400 : 200,
    reply: chatReply(asked, "openai"),
  }));
  const pcx = await startPcx({
    connections: {
      ai: connection,
      azure: { ...connection, models: ["small"], budget: { usd: 1, per: "day" } },
      open: { ...connection, allow: ["POST /batches", "GET /files"] },
    },
  });
  const post = async (path, body = {}) => (await pcx.ask(path, { method: "POST", body: JSON.stringify(body) })).status;
  expect(await post("/c/azure/openai/deployments/small/chat/completions?api-version=1", { messages })).toBe(200);
  expect(await post("/c/azure/openai/deployments/large/chat/completions", { model: "small", messages })).toBe(403);
  for (const path of ["ai/images/generations", "ai/audio/speech", "open/batches", "ai/moderations", "ai/images/edits"])
    await post(`/c/${path}`, { model: "small" });
  const unknown = { cost: null, outcome: "succeeded" };
  expect(await usageOf(pcx.owner, 5)).toMatchObject([
    { model: "small", outputTokens: 40, cost: 0.00321 },
    ...[{ ...unknown, model: "small" }, unknown, { ...unknown, connection: "open" }],
    { cost: 0, outcome: "failed" },
  ]);
  await expect.poll(() => pcx.owner.usage({ by: "" })).toMatchObject([{ calls: 5, unpriced: 3, cost: 0.00321 }]);

  seen.length = 0;
  for (const [url, status, verdict] of [
    ["/c/ai/files", 403, "denied"],
    ["/c/open/files", 200, "allowed"],
    ["/c/ai/models", 200, "allowed"],
  ]) {
    expect((await pcx.ask(url)).status, url).toBe(status);
    expect(await pcx.owner.explain({ url, caller: "ci" })).toMatchObject({ verdict });
  }
  await expect(openAiAt(`${pcx.gateway}/c/ai`).files.delete("f")).rejects.toThrow("give connection ai an allow list");
  expect(seen.map(({ url }) => url)).toEqual(["/files", "/models"]);
});

test("a server that refuses stream_options gets the request as the caller wrote it", async () => {
  const { connection, bodies } = await startServer((_, asked) =>
    asked.stream_options || asked.model === "wrong"
      ? { status: 422, reply: { error: { message: `Refused: ${Object.keys(asked).at(-1)}` } } }
      : { events: chatEvents(asked, "zai") },
  );
  const pcx = await startPcx({ connections: { ai: connection } });
  const ask = (path, model) =>
    allOf(openAiAt(pcx.gateway + path).chat.completions.create({ model, messages, stream: true }));
  for (const chunks of [await ask("/c/ai", "small"), await ask("/v1", "ai/small")])
    expect(chunks.map(({ choices }) => choices[0].delta.content).join("")).toBe(ANSWER);
  await expect(ask("/c/ai", "wrong")).rejects.toThrow(/422 Refused: stream$/);
  expect(bodies).toHaveLength(6);
  expect(await usageOf(pcx.owner, 3)).toMatchObject([{ outputTokens: 40 }, { outputTokens: 40 }, { cost: 0 }]);
});

test("a compressed request is judged, and goes on as it came", async () => {
  const { connection, bodies } = await startServer(() => ({ reply: chatReply({ model: "small" }, "openai") }));
  const pcx = await startPcx({
    connections: { ai: { ...connection, models: ["small"], budget: { usd: 1, per: "day" } } },
  });
  const post = (path, coding, body) =>
    fetch(pcx.gateway + path, {
      method: "POST",
      body,
      headers: { authorization: `Bearer ${TOKEN}`, "content-encoding": coding },
    });
  const json = (model) => JSON.stringify({ model, messages });
  const path = "/c/ai/chat/completions";
  const codings = { gzip: zlib.gzipSync, br: zlib.brotliCompressSync, zstd: zlib.zstdCompressSync };
  for (const [coding, encode] of Object.entries(codings)) {
    if (!encode) {
      expect(await (await post(path, coding, "x")).text()).toContain(`cannot decode ${coding}`);
      continue;
    }
    expect((await post(path, coding, encode(json("small")))).status).toBe(200);
    expect(bodies.pop()).toEqual(encode(json("small")));
    expect(await (await post(path, coding, encode(json("large")))).text()).toContain("ai/large is not among");
    expect((await post("/v1/chat/completions", coding, encode(json("ai/small")))).status).toBe(200);
  }
  expect(await (await post(path, "gzip", json("small"))).text()).toContain("not valid gzip");
  expect((await post(path, "gzip", zlib.gzipSync(Buffer.alloc(64 * 2 ** 20 + 1)))).status).toBe(413);
});

test("a stream that is left is booked with the provider's count of its stored input, or else with a high guess", async () => {
  const { connection, bodies } = await startServer((url, asked) => {
    if (url === "/responses") return { events: responseEvents(asked).slice(0, 2), open: true };
    return url === "/responses/input_tokens" && asked.model === "small"
      ? { reply: { input_tokens: 200_000 } }
      : { status: 404 };
  });
  const pcx = await startPcx({ connections: { ai: connection } });
  const asked = { input: "Go on", previous_response_id: "resp_0" };
  for (const [at, model] of ["small", "large"].entries()) {
    for await (const { delta } of await openAiAt(`${pcx.gateway}/c/ai`).responses.create({
      ...asked,
      model,
      stream: true,
    }))
      if (delta) break;
    await usageOf(pcx.owner, at + 1);
  }
  expect(await usageOf(pcx.owner, 2)).toMatchObject([
    { outcome: "abandoned", estimated: true, inputTokens: 200_000 },
    { outcome: "abandoned", estimated: true, inputTokens: 1_000_000 },
  ]);
  expect(JSON.parse(bodies[1])).toEqual({ ...asked, model: "small" });
});

test.for(["identity", "gzip"])("embeddings in %s go on as they were written, with pcx's usage", async (coding) => {
  const data = '"data": [{"embedding": [0.1234567890123456789, 1.0e-05]}]';
  const reply = Buffer.from(`{${data}, "usage": {"total_tokens": 9, "fee": 0.1000000000000000001}}`);
  const upstream = await startUpstream((_, response) =>
    response.setHeader("content-encoding", coding).end(coding === "gzip" ? zlib.gzipSync(reply) : reply),
  );
  const pcx = await startPcx({ connections: { gpt: { ...upstream.connection, provider: "openai", prices } } });
  const text = await openAiAt(`${pcx.gateway}/v1`)
    .embeddings.create({ model: "gpt/small", input: "a", encoding_format: "float" })
    .asResponse()
    .then((response) => response.text());
  expect(text).toContain(data);
  expect(text).toContain('"fee":0.1000000000000000001');
  expect(JSON.parse(text)).toMatchObject({ object: "list", usage: { prompt_tokens: 9, cost: 0.000009 } });
});

test("numbers keep their digits in translated calls, both ways, whole and streamed", async () => {
  const id = 7615917337495251239n;
  const { connection, bodies } = await startServer((url, { stream }) => {
    const content = [{ type: "tool_use", id: "c", name: "order", input: { id } }];
    if (url === "/v1/messages") return { reply: { ...messageReply({ model: "small" }), content } };
    const reply = { choices: [{ finish_reason: "stop" }], seed: id };
    return stream ? { events: [`data: ${stringifyJson(reply)}\n\n`] } : { reply };
  });
  const pcx = await startPcx({ connections: { gpt: connection, claude: { ...connection, provider: "anthropic" } } });
  const schema = { type: "object", properties: { id: { const: id } } };
  const asked = {
    messages: [
      { role: "assistant", tool_calls: [{ id: "c", function: { name: "order", arguments: `{"id":${id}}` } }] },
      { role: "tool", tool_call_id: "c", content: "sent" },
    ],
    tools: [{ type: "function", function: { name: "order", parameters: schema } }],
    response_format: { type: "json_schema", json_schema: { schema } },
  };
  for (const more of [
    { model: "claude/claude-opus-5" },
    { model: "gpt/small" },
    { model: "gpt/small", stream: true },
  ]) {
    const body = stringifyJson({ ...asked, ...more }).replace("{", '{"temperature":0.69999999999999996,');
    const headers = { authorization: `Bearer ${TOKEN}` };
    const reply = await fetch(`${pcx.gateway}/v1/chat/completions`, { method: "POST", headers, body });
    expect(await reply.text()).toContain(`:${id}`);
    expect(String(bodies.pop()).split(`:${id}`)).toHaveLength(4);
  }
});
