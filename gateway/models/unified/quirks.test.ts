/** Where a cloud strays from the API that it copies. */
import { json } from "node:stream/consumers";
import { expect, test } from "vitest";
import { forThisFile } from "../../../testkit/lifetime.ts";
import { startPcx } from "../../../testkit/pcx.ts";
import { openAiAt, startProvider, TWO_CALLS, WEATHER } from "../../../testkit/providers.ts";
import { startUpstream } from "../../../testkit/upstream.ts";
import { eventText } from "../wire/events.ts";

const messages = [{ role: "user", content: "Hello" }];
const google = (status, more = {}) => ({
  status: 400,
  body: [{ error: { code: 400, status, message: "No", ...more } }],
});
const aws = (status, type, message = "No") => ({ status, type: `${type}:http://internal.test/`, body: { message } });
/** By the model that is asked for. */
const REFUSALS = {
  "gemini/bad-key": google("INVALID_ARGUMENT", { details: [{ reason: "API_KEY_INVALID" }] }),
  "gemini/closed-region": google("FAILED_PRECONDITION"),
  "gemini/bad-request": google("INVALID_ARGUMENT"),
  "bedrock/bad-key": aws(403, "UnrecognizedClientException"),
  "bedrock/over-quota": aws(400, "ServiceQuotaExceededException"),
  "bedrock/not-here": aws(400, "ValidationException", "The provided model identifier is invalid."),
  "bedrock/bad-request": aws(400, "ValidationException"),
};
const SIGNED = { google: { thought_signature: "c2ln" } };

const shared = forThisFile(async () => {
  const requests = [];
  const cloud = await startUpstream(async (request, response) => {
    const asked = await json(request);
    requests.push(asked);
    const refusal = REFUSALS[asked.model ? `gemini/${asked.model}` : `bedrock/${request.url.split("/")[2]}`];
    if (refusal) {
      const headers = { "content-type": "application/json", "x-amzn-errortype": refusal.type ?? "" };
      return response.writeHead(refusal.status, headers).end(JSON.stringify(refusal.body));
    }
    // Each call comes whole, with no index, and only the first is signed.
    const calls = TWO_CALLS.map((call, at) => ({
      ...call,
      type: "function",
      ...(at === 0 && { extra_content: SIGNED }),
    }));
    const choices = calls.map((call) => ({ index: 0, delta: { role: "assistant", tool_calls: [call] } }));
    const events = [...choices, { index: 0, delta: {}, finish_reason: "stop" }].map((each) => ({ choices: [each] }));
    return response
      .writeHead(200, { "content-type": "text/event-stream" })
      .end(events.map((each) => eventText(each)).join(""));
  });
  const pcx = await startPcx({
    connections: {
      gemini: { ...cloud.connection, provider: "gemini" },
      bedrock: { ...cloud.connection, provider: "bedrock", region: "us-east-1" },
      spare: (await startProvider("openai")).connection,
    },
    aliases: Object.fromEntries(
      Object.keys(REFUSALS).map((model) => [model.replace("/", "-"), [model, "spare/small"]]),
    ),
  });
  return { pcx, requests, chat: openAiAt(`${pcx.gateway}/v1`).chat.completions };
});

const statusOf = (model) =>
  shared.chat.create({ model, messages }).then(
    () => 200,
    ({ status }) => status,
  );

test.each([
  ["gemini/bad-key", 502, 200],
  ["gemini/closed-region", 403, 200],
  ["gemini/bad-request", 400, 400],
  ["bedrock/bad-key", 502, 200],
  ["bedrock/over-quota", 429, 200],
  ["bedrock/not-here", 404, 200],
  ["bedrock/bad-request", 400, 400],
])("%s gives %i alone, and %i before another model", async (model, alone, withFallback) => {
  expect([await statusOf(model), await statusOf(model.replace("/", "-"))]).toEqual([alone, withFallback]);
});

test("a cloud's own API keeps its own status", async () => {
  const { chat } = openAiAt(`${shared.pcx.gateway}/c/gemini`);
  await expect(chat.completions.create({ model: "bad-key", messages })).rejects.toMatchObject({ status: 400 });
});

test("OpenAI's SDK gets Gemini's streamed tool calls, and Gemini takes back its own and another model's", async () => {
  const turn = (model, ...earlier) =>
    shared.chat.stream({ model, messages: [...messages, ...earlier], tools: [WEATHER] }).finalMessage();
  const own = await turn("gemini/gemini-3-pro");
  expect(own.tool_calls).toMatchObject(TWO_CALLS);

  const others = { role: "assistant", tool_calls: TWO_CALLS };
  const signatures = () =>
    shared.requests
      .at(-1)
      .messages.flatMap(({ tool_calls = [] }) =>
        tool_calls.map((call) => call.extra_content?.google.thought_signature),
      );
  await turn("gemini/gemini-3-pro", own, others);
  expect(signatures()).toEqual(["c2ln", undefined, "skip_thought_signature_validator", undefined]);
  await turn("gemini/gemini-2.5-pro", others);
  expect(signatures()).toEqual([undefined, undefined]);
});
