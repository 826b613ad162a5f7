/** A provider of chat, Responses and Messages over TLS, behind `startProvider`. A stream goes on until its client leaves. */
import { readFileSync } from "node:fs";
import { createServer } from "node:https";
import type { AddressInfo } from "node:net";
import { text } from "node:stream/consumers";

const DELTA_EVERY_MS = 500;
const [key = "", certFile = "", keyFile = ""] = process.argv.slice(2);

const identity = { id: "chatcmpl-1", created: 1, model: "small" };
const message = { role: "assistant", content: "It is sunny in Oslo. ".repeat(40) };
const REPLY = JSON.stringify({
  ...identity,
  object: "chat.completion",
  choices: [{ index: 0, message, finish_reason: "stop" }],
  usage: { prompt_tokens: 250, completion_tokens: 200, total_tokens: 450 },
});
const usage = { input_tokens: 250, output_tokens: 200 };
const said = (type: string): object => ({
  type: "message",
  role: "assistant",
  content: [{ type, text: message.content }],
});
const OTHER_REPLIES: Readonly<Record<string, string>> = {
  "/v1/messages": JSON.stringify({ id: "msg_1", model: "small", ...said("text"), stop_reason: "end_turn", usage }),
  "/v1/messages/count_tokens": JSON.stringify({ input_tokens: 250 }),
  "/v1/responses": JSON.stringify({
    ...{ id: "resp_1", object: "response", model: "small", status: "completed", usage },
    output: [{ id: "msg_1", ...said("output_text") }],
  }),
};
const choices = [{ index: 0, delta: { content: " sunny" }, finish_reason: null }];
const DELTA = `data: ${JSON.stringify({ ...identity, object: "chat.completion.chunk", choices })}\n\n`;

const server = createServer({ cert: readFileSync(certFile), key: readFileSync(keyFile) }, async (request, response) => {
  const body = await text(request).catch(() => "");
  const reply = OTHER_REPLIES[request.url ?? ""] ?? REPLY;
  if (request.headers.authorization !== `Bearer ${key}`) response.writeHead(401).end();
  else if (!body.includes('"stream":true')) response.setHeader("Content-Type", "application/json").end(reply);
  else {
    response.writeHead(200, { "Content-Type": "text/event-stream" }).write(DELTA);
    const timer = setInterval(() => response.write(DELTA), DELTA_EVERY_MS);
    response.on("close", () => clearInterval(timer));
  }
});
server.listen({ host: "127.0.0.1", port: 0, backlog: 4096 }, () => {
  console.log(JSON.stringify({ port: (server.address() as AddressInfo).port }));
});
