import { once } from "node:events";
import http, { type IncomingMessage, type OutgoingHttpHeaders } from "node:http";
import { connect, type Socket } from "node:net";
import { buffer } from "node:stream/consumers";
import { onTestFinished } from "vitest";

export interface Asking {
  readonly method?: string;
  readonly headers?: OutgoingHttpHeaders;
  readonly body?: string | Buffer;
  /** Default: a socket of its own. */
  readonly agent?: http.Agent;
}

export interface Answer {
  readonly status: number;
  readonly headers: IncomingMessage["headers"];
  readonly rawHeaders: string[];
  readonly bytes: Buffer;
  readonly text: string;
  /** Parsed, if it is labelled as JSON. */
  readonly body: unknown;
}

/** Sends the path byte for byte, which `fetch` would not, and resolves with the reply's head. */
export async function open(origin: string, path: string, { body, ...options }: Asking = {}): Promise<IncomingMessage> {
  const request = http.request(origin, { agent: false, ...options, path });
  const [response] = await once(request.end(body), "response");
  request.on("error", () => {});
  return response;
}

export async function ask(origin: string, path: string, asking?: Asking): Promise<Answer> {
  const response = await open(origin, path, asking);
  const { statusCode: status = 0, headers, rawHeaders } = response;
  const bytes = await buffer(response);
  const text = bytes.toString();
  const isJson = /json/.test(headers["content-type"] ?? "") && !headers["content-encoding"] && text !== "";
  return { status, headers, rawHeaders, bytes, text, body: isJson ? JSON.parse(text) : undefined };
}

export interface RawClient {
  readonly socket: Socket;
  /** All that has arrived so far. */
  received(): string;
  /** Resolves with all that arrived, however the socket closed. */
  readonly closed: Promise<string>;
}

export function sendRaw(origin: string, bytes: string): RawClient {
  const { hostname: host, port } = new URL(origin);
  const socket = connect({ host, port: Number(port) }).setEncoding("latin1");
  let received = "";
  socket.on("error", () => {}).on("data", (text: string) => (received += text));
  socket.write(bytes, "latin1");
  onTestFinished(() => void socket.destroy());
  return {
    socket,
    received: () => received,
    closed: new Promise((resolve) => socket.on("close", () => resolve(received))),
  };
}
