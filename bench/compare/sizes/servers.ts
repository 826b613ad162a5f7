import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer, type ServerResponse } from "node:http";
import type { AddressInfo, Server } from "node:net";
import { gzipSync } from "node:zlib";
import { SMTPServer } from "smtp-server";
import { KiB } from "../../../proto/units.ts";
import type { Stage } from "../../stage.ts";
import { makeIdentity } from "../../upstream.ts";

export const KEY = "sk-sizes-5f1c9a7e3b2d4c68";
export const ORDERS_A_KB = 8;

const ORDER = `${JSON.stringify({ id: 1042, state: "paid", tags: ["gift"], note: "" }).padEnd(KiB / ORDERS_A_KB - 1)},`;
const ECHO = `"authorization": "Bearer ${KEY}"`.padEnd(KiB);
const CHAT = { id: "chat-1", created: 1, model: "small" };
const USAGE = { prompt_tokens: 250, completion_tokens: 200, total_tokens: 450 };

/** The connections `api`, `ai`, `stream` and `outbox`, to servers in this process. */
export interface Servers {
  readonly connections: Readonly<Record<"api" | "ai" | "stream" | "outbox", object>>;
  close(): void;
}

function event(fields: object): string {
  return `data: ${JSON.stringify({ ...CHAT, object: "chat.completion.chunk", ...fields })}\n\n`;
}

/** The path is `/KIND/SIZE`, but a provider's size is in its request's `max_completion_tokens`. */
function answer(path: string, body: string, response: ServerResponse): void {
  const [, kind, size] = path.split("/");
  response.setHeader("content-type", kind === "stream" ? "text/event-stream" : "application/json");
  if (kind === "orders") response.end(`[${ORDER.repeat(Number(size) * ORDERS_A_KB).slice(0, -1)}]`);
  else if (kind === "echoes") response.end(ECHO.repeat(Number(size)));
  else if (kind === "gzip") response.setHeader("content-encoding", "gzip").end(gzipSync(ECHO.repeat(Number(size))));
  else if (kind === "stream") {
    response.write(
      event({ choices: [{ index: 0, delta: { content: " sunny" } }] }).repeat(JSON.parse(body).max_completion_tokens),
    );
    response.end(
      `${event({ choices: [{ index: 0, delta: {}, finish_reason: "stop" }], usage: USAGE })}data: [DONE]\n\n`,
    );
  } else {
    const choices = [{ index: 0, message: { role: "assistant", content: "Sunny." }, finish_reason: "stop" }];
    response.end(JSON.stringify({ ...CHAT, object: "chat.completion", choices, usage: USAGE }));
  }
}

async function listen(server: Server): Promise<string> {
  await once(server.listen(0, "127.0.0.1"), "listening");
  return `127.0.0.1:${(server.address() as AddressInfo).port}`;
}

export async function startServers(stage: Stage): Promise<Servers> {
  const http = createServer((request, response) => {
    let body = "";
    request.on("data", (chunk) => (body += chunk)).on("end", () => answer(request.url ?? "", body, response));
  });
  const [ca = "", keyFile = ""] = makeIdentity(stage);
  const smtp = new SMTPServer({
    cert: readFileSync(ca),
    key: readFileSync(keyFile),
    authOptional: true,
    disableReverseLookup: true,
    onData: (stream, _, done) => stream.resume().on("end", done),
  }).on("error", () => {});
  const url = `http://${await listen(http)}`;
  const inside = { private: ["127.0.0.1/32"] };
  const keyed = { ...inside, auth: { type: "bearer", token: KEY } };
  return {
    connections: {
      api: { ...keyed, url },
      ai: { ...keyed, url: `${url}/whole`, provider: "openai" },
      stream: { ...keyed, url: `${url}/stream`, provider: "openai" },
      outbox: { ...inside, url: `smtp://${await listen(smtp.server)}`, tls: { ca }, from: "ops@example.com" },
    },
    close() {
      http.close();
      smtp.server.close();
    },
  };
}
