import { expect, test } from "vitest";
import { AS_CI, as, withTokens } from "../../testkit/gateway.ts";
import { many, testLimits } from "../../testkit/limits.ts";
import { startPcx } from "../../testkit/pcx.ts";
import { startProvider } from "../../testkit/providers.ts";
import { startUpstream } from "../../testkit/upstream.ts";
import { MAX_STORED_IDS, uploadsIn } from "./state/request-state.ts";

const saying = (part) => [{ role: "user", content: [part] }];

test("on every route, a call names an upload only if its caller may fetch it", async () => {
  const [gpt, claude] = await Promise.all([startProvider("openai"), startProvider("anthropic")]);
  const allow = ["* /**"];
  const pcx = await startPcx({
    connections: { gpt: { ...gpt.connection, allow }, claude: { ...claude.connection, allow } },
    callers: withTokens({ ci: { connections: ["*"] }, other: { connections: [{ name: "*", allow: ["POST /**"] }] } }),
  });
  const post = (caller, path, body) =>
    pcx.ask(path, { method: "POST", body, headers: { ...as(caller).headers, "anthropic-version": "2023-06-01" } });
  const inChat = { messages: saying({ type: "file", file: { file_id: "file-1" } }) };
  const inMessages = { messages: saying({ type: "document", source: { type: "file", file_id: "file_1" } }) };
  for (const [path, request, words] of [
    ["/c/gpt/chat/completions", inChat, "files/file-1"],
    ["/v1/chat/completions", { ...inChat, model: "gpt/small" }, "files/file-1"],
    ["/c/gpt/responses", { tools: [{ type: "file_search", vector_store_ids: ["vs_1"] }] }, "vector_stores/vs_1"],
    ["/c/gpt/responses", { conversation: { id: "conv_1" } }, "conversations/conv_1"],
    ["/c/claude/v1/messages", inMessages, "files/file_1"],
    ["/c/claude/v1/messages/count_tokens", inMessages, "files/file_1"],
  ]) {
    const body = JSON.stringify({ model: "small", ...request });
    expect(await post("other", path, body)).toMatchObject({ status: 403, text: expect.stringContaining(words) });
    expect((await post("ci", path, body)).status).toBe(200);
  }
  expect(gpt.bodies.length + claude.bodies.length).toBe(6);

  expect((await post("other", "/c/gpt/responses", "[NaN]")).text).toContain("cannot tell which stored objects");
  expect((await post("ci", "/c/gpt/responses", "[NaN]")).status).toBe(200);
  const twice = '{"model":"small","conversation":"conv_1","conversation":null}';
  expect((await post("other", "/c/gpt/responses", twice)).text).toContain("the key conversation twice");
  expect((await post("ci", "/c/gpt/responses", twice)).status).toBe(200);
  // Only the caller that got this id knows it.
  expect((await post("other", "/c/gpt/responses", '{"model":"small","previous_response_id":"resp_1"}')).status).toBe(
    200,
  );
});

test("a Responses WebSocket, which pcx does not read, opens only for a caller that may fetch files", async () => {
  const upstream = await startUpstream();
  const pcx = await startPcx({
    connections: {
      plain: { ...upstream.connection, provider: "openai", auth: { token: "a-provider-key" } },
      open: { ...upstream.connection, provider: "openai", auth: { token: "a-provider-key" }, allow: ["* /**"] },
    },
  });
  const open = (path) => pcx.ask(path, { headers: { ...AS_CI, connection: "Upgrade", upgrade: "websocket" } });
  for (const path of ["/c/plain/responses", "/c/plain/v1/%52esponses/"])
    expect(await open(path)).toMatchObject({ status: 426, text: expect.stringContaining("which stored objects") });
  for (const path of ["/c/open/responses", "/c/plain/realtime"]) await open(path);
  expect(upstream.seen.map(({ url }) => url)).toEqual(["/responses", "/realtime"]);
});

test("a file is found in a stored prompt's variable of any name, and not in the input of a tool call", () => {
  const input = { type: "input_file", file_id: "file-1" };
  expect(uploadsIn({ prompt: { id: "pmpt_1", variables: { input } } })).toEqual(["prompts/pmpt_1", "files/file-1"]);
  expect(uploadsIn({ messages: saying({ type: "tool_use", input }) })).toEqual([]);
});

testLimits([
  [
    "uploads in one request",
    MAX_STORED_IDS,
    (n) => uploadsIn({ tools: [{ file_ids: many(n, String) }] }),
    "over 10000",
  ],
]);
