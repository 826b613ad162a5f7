import fc from "fast-check";
import { expect, test } from "vitest";
import { Manifest } from "../../../proto/config/manifest.ts";
import { storedAlias } from "../../../proto/models/alias.ts";
import { check } from "../../../proto/validation.ts";
import { metricAt } from "../../../testkit/fleet.ts";
import { startPcx } from "../../../testkit/pcx.ts";
import { ANSWER, chatReply, messageEvents, messageReply } from "../../../testkit/provider-wire.ts";
import { allOf, anthropicAt, openAiAt, startProviders } from "../../../testkit/providers.ts";
import { startUpstream } from "../../../testkit/upstream.ts";
import { rewritten } from "../wire/json.ts";
import { conversationOf, inOrder } from "./spread.ts";
import { targetsOf } from "./targets.ts";

const messages = [{ role: "user" as const, content: "Hello" }];
const ask = (model: string) => ({ model, messages, max_tokens: 100 });

test("Messages and Responses pass as they were written, and fail in their own shapes", async () => {
  const { mocks, connections } = await startProviders();
  const tooLong = {
    type: "response.failed",
    response: { error: { code: "context_length_exceeded", message: "Long" } },
  };
  const full = await startUpstream((_, response) =>
    response
      .writeHead(200, { "content-type": "text/event-stream" })
      .end([{ type: "response.created" }, tooLong].map((event) => `data: ${JSON.stringify(event)}\n\n`).join("")),
  );
  const aliases = {
    mixed: ["zai/small", "anthropic/error-first", "anthropic/small", "openai/error-first", "openai/small"],
    chatty: ["zai/small"],
    picky: ["anthropic/picky", "anthropic/small", "openai/picky", "openai/small"],
    late: ["anthropic/error-late", "anthropic/small"],
    full: ["full/small", "openai/small"],
  };
  const pcx = await startPcx({
    connections: { ...connections, full: { ...full.connection, provider: "openai" } },
    aliases,
  });
  const [anthropic, openAi] = [anthropicAt(pcx.gateway), openAiAt(`${pcx.gateway}/v1`)];

  const rest = '"novel":{ "id": 12345678901234567890, "ratio": 1.50, "text": "\\u00e9" },"stream":true}';
  const headers = { "anthropic-beta": "novel-2099-01-01", "openai-beta": "novel=v1", "openai-organization": "other" };
  const post = (path: string, body: string, more = {}) =>
    pcx.ask(path, { method: "POST", body, headers: { ...headers, ...more } });
  const streamed = await post("/v1/messages?beta=true", `{"model":"mixed",${rest}`);
  expect(streamed.text).toBe(messageEvents({ model: "small" }).toSpliced(1, 1).join(""));
  expect(streamed.headers["pcx-model"]).toBe("anthropic/small");
  expect((await post("/v1/responses", `{"model":"mixed",${rest}`)).headers["pcx-model"]).toBe("openai/small");
  for (const { bodies } of [mocks.anthropic, mocks.openai]) expect(bodies.at(-1)).toBe(`{"model":"small",${rest}`);
  expect(mocks.anthropic.seen.at(-1).headers).toMatchObject({ "anthropic-beta": "novel-2099-01-01" });
  expect(mocks.openai.seen.at(-1).headers["openai-beta"]).toBe("novel=v1");
  expect(mocks.openai.seen.at(-1).headers).not.toHaveProperty("openai-organization");
  expect(mocks.zai.seen).toEqual([]);
  const thought = { ...ask("anthropic/small"), thinking: { type: "adaptive" } };
  expect(await anthropic.messages.create(thought)).toEqual(messageReply({ ...thought, model: "small" }));

  const errorOf = (call: Promise<unknown>) => call.catch(({ status, error }) => ({ status, ...error }));
  const anthropics = (status: number, type: string, message: unknown) => ({
    status,
    type: "error",
    error: { type, message },
  });
  const saying = (words: string) => expect.stringContaining(words);
  for (const [model, expected] of [
    [
      "chatty",
      anthropics(400, "invalid_request_error", saying("chatty has no model whose provider speaks /v1/messages")),
    ],
    ["picky", anthropics(400, "invalid_request_error", "Bad messages")],
    ["anthropic/limited", anthropics(429, "rate_limit_error", saying("Slow down"))],
    ["anthropic/down", anthropics(529, "overloaded_error", saying("Overloaded"))],
    ["anthropic/garbled", anthropics(502, "api_error", saying("not a reply of its API"))],
    ["none/small", anthropics(403, "permission_error", saying("none"))],
  ] as const)
    expect(await errorOf(anthropic.messages.create(ask(model))), model).toMatchObject(expected);
  const stranger = anthropicAt(pcx.gateway, "not-a-token").messages.create(ask("mixed"));
  expect(await errorOf(stranger)).toMatchObject(anthropics(401, "authentication_error", saying("no valid pcx token")));
  await expect(anthropic.messages.stream(ask("late")).finalMessage()).rejects.toThrow("overloaded_error");

  const respond = (model: string) => errorOf(openAi.responses.create({ model, input: "Hello" }));
  expect(await respond("chatty")).toMatchObject({
    status: 400,
    type: "invalid_request_error",
    message: saying("/v1/responses"),
  });
  expect(await respond("picky")).toMatchObject({ status: 400, type: "invalid_request_error", message: "Bad messages" });
  expect(await respond("openai/broke")).toMatchObject({ status: 402, code: "no_credit" });
  // Codex shortens its conversation on seeing this event.
  expect((await allOf(openAi.responses.create({ model: "full", input: "Hello", stream: true }))).at(-1)).toEqual(
    tooLong,
  );
  expect((await post("/v1/responses", '{"model":"mixed","store":true,"store":false}')).text).toContain(
    "key store twice",
  );
  const upgrade = {
    connection: "upgrade",
    upgrade: "websocket",
    "sec-websocket-version": "13",
    "sec-websocket-key": "a".repeat(24),
  };
  expect((await pcx.ask("/v1/responses", { headers: upgrade })).status).toBe(426);
});

test("an alias spreads conversations by weight, and passes over a rate-limited target until its Retry-After", async () => {
  const { connections } = await startProviders();
  let retryAfter: string | undefined = "3600";
  const busy = await startUpstream((_, response) =>
    retryAfter === undefined
      ? response.end(JSON.stringify(chatReply({ model: "small" }, "openai")))
      : response.writeHead(429, { "retry-after": retryAfter }).end("{}"),
  );
  const aliases = {
    spread: ["openai/down", { "openai/small": 1, "zai/small": 1, "openrouter/small": 0 }],
    long: ["busy/long", "openai/small"],
    needy: ["busy/long", "openai/down"],
    brief: ["busy/brief", "openai/small"],
  };
  const pcx = await startPcx({
    connections: { ...connections, busy: { ...busy.connection, provider: "openai" } },
    aliases,
  });
  const { completions } = openAiAt(`${pcx.gateway}/v1`).chat;
  const answerer = async (model: string, turns = messages) =>
    (await completions.create({ model, messages: turns }).withResponse()).response.headers.get("pcx-model");

  const chosen = new Set();
  for (let topic = 0; topic < 12; topic++) {
    const opening = [{ role: "user" as const, content: `Topic ${topic}` }];
    const first = await answerer("spread", opening);
    expect(await answerer("spread", [...opening, { role: "assistant", content: ANSWER }, ...messages])).toBe(first);
    chosen.add(first);
  }
  expect(chosen).toEqual(new Set(["openai/small", "zai/small"]));

  expect([await answerer("long"), await answerer("long")]).toEqual(["openai/small", "openai/small"]);
  expect(busy.seen).toHaveLength(1);
  await expect.poll(() => metricAt(pcx.metrics, "pcx_model_fallbacks_total")).toBe(24 + 2);
  retryAfter = "0.2";
  expect(await answerer("brief")).toBe("openai/small");
  retryAfter = undefined;
  await expect.poll(() => answerer("brief")).toBe("busy/brief");
  expect([await answerer("long"), await answerer("needy")]).toEqual(["openai/small", "busy/long"]);
});

const anyone = { models: undefined, has: () => true };
const firstFor = (alias: object[], conversation: string) =>
  inOrder(targetsOf(anyone, "a", storedAlias(alias)), conversation)[0].connection;

test("each target gets its share of conversations, and removing one moves only its own", () => {
  const conversations = Array.from({ length: 3000 }, (_, at) => `conversation ${at}`);
  const before = conversations.map((each) => firstFor([{ "a/m": 6, "b/m": 3, "c/m": 1 }, { "d/m": 1000 }], each));
  const shares = ["a", "b", "c", "d"].map((name) => before.filter((each) => each === name).length / before.length);
  expect(shares).toEqual([0.6, 0.3, 0.1].map((share) => expect.closeTo(share, 1)).concat(0));
  const after = conversations.map((each) => firstFor([{ "a/m": 6, "c/m": 1 }], each));
  expect(after.filter((name, at) => name !== before[at] && before[at] !== "b")).toEqual([]);
});

test("a conversation is known by its client's name for it, or by its opening text", () => {
  const cached = [{ role: "user", content: [{ type: "text", text: "Hello", cache_control: { type: "ephemeral" } }] }];
  expect(conversationOf({ messages: cached }, [])).toBe(conversationOf({ messages: [...messages, ...cached] }, []));
  expect(conversationOf({ input: "Hello" }, [])).toBe(conversationOf({ input: messages }, []));
  expect(conversationOf({ system: "Be brief.", messages }, [])).not.toBe(conversationOf({ messages }, []));
  expect(conversationOf({ messages, prompt_cache_key: "k" }, [])).toBe("k");
  expect(conversationOf({ messages }, ["X-Claude-Code-Session-Id", "s"])).toBe("s");
  expect(conversationOf({ input: ["a"] }, [])).not.toBe(conversationOf({ input: ["a"] }, []));
});

test("an alias with no weights is stored as a plain list, and a wrong one is refused", () => {
  expect(storedAlias(["a/m", { "b/m": 5 }])).toEqual({ targets: ["a/m", "b/m"] });
  const errorOf = (alias: unknown[]) => check(Manifest, { aliases: { alias } }).errors?.[0].message;
  const many = (count: number) => Object.fromEntries(Array.from({ length: count }, (_, at) => [`c${at}/m`, 1]));
  expect(errorOf([many(9), "a/m"])).toBeUndefined();
  expect(errorOf([many(10), "a/m"])).toContain("more than 10 models");
  expect(errorOf([{ model: 1 }])).toContain("write CONNECTION/MODEL");
  expect(errorOf(["model"])).toContain("write CONNECTION/MODEL");
  expect(errorOf([{ "a/m": 0 }])).toContain("no weight above 0");
  expect(errorOf([{ "a/m": -1 }])).toBeDefined();
});

test("a body that is rewritten in place reads as the changed request does", () => {
  const objects = fc
    .dictionary(fc.string({ maxLength: 2 }), fc.jsonValue())
    .map((each) => JSON.parse(JSON.stringify(each)));
  fc.assert(
    fc.property(objects, objects, fc.nat(2), (original, changes, indent) => {
      const changed = { ...original, ...changes, [Object.keys(original)[1] ?? "gone"]: undefined };
      const json = rewritten(Buffer.from(JSON.stringify(original, null, indent)), original, changed);
      expect(JSON.parse(json.toString())).toEqual(JSON.parse(JSON.stringify(changed)));
    }),
  );
});
