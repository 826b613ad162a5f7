/** The outside services of the `integrations` suite, on one port in this process. */
import { once } from "node:events";
import { createServer, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { text } from "node:stream/consumers";
import { EventStreamCodec } from "@smithy/eventstream-codec";
import { KiB } from "../../../proto/units.ts";
import { times } from "./input.ts";
import { KEY } from "./servers.ts";

export interface Services {
  /** The path is `/vault`, `/mcp/TOOLS`, `/bedrock`, `/responses`, or `/sink/NAME`, which counts lines. */
  connectionTo(path: string): object;
  /** By the sink's name. */
  readonly lines: ReadonlyMap<string, number>;
  close(): void;
}

const codec = new EventStreamCodec(
  (bytes) => Buffer.from(bytes).toString(),
  (words) => Buffer.from(words),
);

function frameOf(event: object): Uint8Array {
  const headers = {
    ":message-type": { type: "string", value: "event" },
    ":event-type": { type: "string", value: "chunk" },
  } as const;
  return codec.encode({ headers, body: Buffer.from(JSON.stringify({ bytes: btoa(JSON.stringify(event)) })) });
}

function bedrockStream(events: number): Buffer {
  const delta = frameOf({ type: "content_block_delta", index: 0, delta: { type: "text_delta", text: " sunny" } });
  return Buffer.concat([
    frameOf({ type: "message_start", message: { model: "claude", usage: { input_tokens: 10 } } }),
    ...times(events, () => delta),
    frameOf({ type: "message_delta", usage: { output_tokens: events } }),
    frameOf({ type: "message_stop" }),
  ]);
}

function answerMcp(tools: number, body: string, response: ServerResponse): void {
  const { id, method, params } = JSON.parse(body || "{}");
  const inputSchema = { type: "object", properties: { kb: { type: "integer" } } };
  const results: Record<string, () => object> = {
    initialize: () => ({ ...params, capabilities: { tools: {} }, serverInfo: { name: "tracker", version: "1" } }),
    "tools/list": () => ({
      tools: times(tools, (at) => ({ name: `t${at}`, description: "Reads. ".repeat(100), inputSchema })),
    }),
    "tools/call": () => ({ content: [{ type: "text", text: "x".repeat(params.arguments.kb * KiB) }] }),
  };
  if (id === undefined) response.writeHead(202).end();
  else {
    const reply = JSON.stringify({ jsonrpc: "2.0", id, result: results[method]?.() });
    response.setHeader("content-type", "text/event-stream").end(`data: ${reply}\n\n`);
  }
}

export async function startServices(): Promise<Services> {
  const lines = new Map<string, number>();
  const server = createServer(async (request, response) => {
    const [, kind, name = ""] = (request.url ?? "").split("/");
    const body = await text(request);
    response.setHeader("content-type", "application/json");
    if (kind === "vault") response.end(JSON.stringify({ data: { token: KEY } }));
    else if (kind === "mcp") answerMcp(Number(name), body, response);
    else if (kind === "responses") response.end('{"output":[],"usage":{"input_tokens":10,"output_tokens":1}}');
    else if (kind === "bedrock") {
      response.setHeader("content-type", "application/vnd.amazon.eventstream");
      response.end(bedrockStream(JSON.parse(body).max_tokens));
    } else {
      lines.set(name, (lines.get(name) ?? 0) + body.trim().split("\n").length);
      response.end("{}");
    }
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const { port } = server.address() as AddressInfo;
  return {
    connectionTo: (path) => ({ url: `http://127.0.0.1:${port}${path}`, private: ["127.0.0.1/32"] }),
    lines,
    close: () => server.close(),
  };
}
