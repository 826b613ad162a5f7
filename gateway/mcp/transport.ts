import { setTimeout as sleep } from "node:timers/promises";
import {
  type JSONRPCMessage,
  type JSONRPCRequest,
  type RequestId,
  StreamableHTTPClientTransport,
  type Transport,
  type TransportSendOptions,
} from "@modelcontextprotocol/client";
import { LineBuffer } from "../../platform/line-buffer.ts";
import { hasCode, PcxError } from "../../proto/failure.ts";
import { parseJson } from "../../proto/json.ts";
import { markNumbers, markText, unmarkText } from "../../proto/json-marks.ts";
import { UndeliveredError } from "../../proto/module/call.ts";
import type { HttpAsk } from "../../proto/module/http-port.ts";
import type { TrafficRecord } from "../../proto/telemetry/traffic.ts";
import type { StreamOutcome } from "../pipeline/streamed-reply.ts";

/** The SDK wants a URL. Every request goes to the connection's own. */
const NO_URL = new URL("https://connection.invalid");
/** A server ends its stream just after the reply. Cutting it first would lose the socket, and log a failure. */
const END_OF_STREAM_MS = 100;
const BODILESS_STATUSES = [204, 205, 304];

export type Send = (
  ask: Pick<HttpAsk, "method" | "headers" | "body" | "readableBody">,
  signal?: AbortSignal,
) => Promise<StreamOutcome>;

/** What a server of a revision before 2026 has agreed to. One that keeps no sessions gives no id. */
export interface Handshake {
  readonly sessionId: string | undefined;
  readonly protocolVersion: string | undefined;
}

export interface TransportOptions {
  readonly send: Send;
  /** For a cancellation, which is sent once the call has ended. */
  readonly sendLater: Send;
  /** Default: the client begins with one. */
  readonly handshake?: Handshake | undefined;
  /** Not left to the SDK, which drops a report that arrives together with the reply. */
  onNotification?(method: string, params: unknown): void;
}

/** Each client counts from 0, and many share one session. */
let lastId = 0;

/** The SDK's streamable HTTP, through the pipeline. It serves one call, so each request has that call's principal. */
export class PipelineTransport implements Transport {
  onmessage?: (message: JSONRPCMessage) => void;
  onclose?: () => void;
  readonly hasPerRequestStream = true;
  /** The client skips the handshake if this is set, even to nothing. */
  readonly sessionId: string | undefined;
  /** Why the gateway ended a request. The SDK rewords some errors, and swallows others. */
  fault: PcxError | undefined;
  readonly #options: TransportOptions;
  readonly #http: StreamableHTTPClientTransport;
  /** By the id that the server knows. */
  readonly #awaited = new Map<unknown, { readonly ownId: RequestId; settle(error?: unknown): void }>();
  readonly #bodies: Promise<unknown>[] = [];

  constructor(options: TransportOptions) {
    this.#options = options;
    this.sessionId = options.handshake && (options.handshake.sessionId ?? "");
    this.#http = this.#httpOver(options.send);
    this.#http.onmessage = (message) => this.#receive(parseJson(unmarkText(JSON.stringify(message))));
  }

  get handshake(): Handshake {
    return { sessionId: this.#http.sessionId, protocolVersion: this.#http.protocolVersion };
  }

  start(): Promise<void> {
    return this.#http.start();
  }

  setProtocolVersion(version: string): void {
    this.#http.setProtocolVersion(version);
  }

  endSession(): Promise<void> {
    return this.#http.terminateSession();
  }

  async close(): Promise<void> {
    await Promise.race([Promise.all(this.#bodies), sleep(END_OF_STREAM_MS)]);
    await this.#http.close();
    this.onclose?.();
  }

  send(message: JSONRPCMessage, options?: TransportSendOptions): Promise<void> {
    if ("method" in message && "id" in message) return this.#request(markNumbers(message), options);
    if (!("method" in message) || message.method !== "notifications/cancelled") return this.#http.send(message);
    const [requestId] = [...this.#awaited].find(([, { ownId }]) => ownId === message.params?.requestId) ?? [];
    return this.#httpOver(this.#options.sendLater).send({ ...message, params: { ...message.params, requestId } });
  }

  /** Rejects once no reply can come, which the SDK would wait out. */
  #request(request: JSONRPCRequest, options: TransportSendOptions | undefined): Promise<void> {
    return new Promise((resolve, reject) => {
      const id = ++lastId;
      this.#awaited.set(id, { ownId: request.id, settle: (error) => (error ? reject(error) : resolve()) });
      const onRequestStreamEnd = (): void =>
        reject(new PcxError("outcome_unknown", "the server ended its stream with no reply, and may have acted"));
      this.#http.send({ ...request, id }, { ...options, onRequestStreamEnd }).catch(reject);
    });
  }

  #receive(message: JSONRPCMessage): void {
    if ("method" in message) {
      if ("id" in message) this.onmessage?.(message);
      else this.#options.onNotification?.(message.method, message.params);
      return;
    }
    const awaited = this.#awaited.get(message.id);
    if (!awaited) return;
    this.#awaited.delete(message.id);
    awaited.settle();
    this.onmessage?.({ ...message, id: awaited.ownId });
  }

  #httpOver(send: Send): StreamableHTTPClientTransport {
    return new StreamableHTTPClientTransport(NO_URL, {
      ...this.#options.handshake,
      fetch: (_, init = {}) => this.#fetch(send, init),
      // That leaves redirects to the pipeline, which follows none.
      redirectPolicy: "follow",
    });
  }

  async #fetch(send: Send, { method = "GET", headers: given, body, signal }: RequestInit): Promise<Response> {
    const headers = new Headers(given);
    // A GET may resume a reply. The other kind would hold a socket open for each session, for news that pcx asks for.
    if (method === "GET" && !headers.has("last-event-id")) return new Response(null, { status: 405 });
    headers.set("accept-encoding", "identity");
    const bytes = typeof body === "string" ? Buffer.from(unmarkText(body)) : undefined;
    const { record, reply } = await send({ method, headers: [...headers], body: bytes }, signal ?? undefined);
    if (!reply) {
      const error = errorOfRecord(record);
      if (method === "POST") this.fault ??= error;
      throw error;
    }
    const head = { status: reply.status, headers: new Headers(reply.headers as [string, string][]) };
    if (BODILESS_STATUSES.includes(reply.status)) return new Response(null, head);
    const isEvents = /^text\/event-stream/i.test(head.headers.get("content-type") ?? "");
    const { readable, writable } = isEvents ? markedEvents() : markedWhole();
    this.#bodies.push(reply.body.pipeTo(writable).catch((error: unknown) => this.#onCut(error, isEvents)));
    return new Response(readable, head);
  }

  /** The SDK may resume a stream that the server dropped. What the gateway cut, it would cut again. */
  #onCut(error: unknown, isEvents: boolean): void {
    if (!(error instanceof PcxError) || (isEvents && hasCode(error, "upstream_failed"))) return;
    this.fault ??= errorOfRecord({ code: error.code, detail: error.message, requestBytes: 1 });
    for (const { settle } of this.#awaited.values()) settle(this.fault);
  }
}

function errorOfRecord(record: Pick<TrafficRecord, "code" | "detail" | "requestBytes">): PcxError {
  const { code = "internal", detail = "", requestBytes } = record;
  if (code === "upstream_failed") return new PcxError("outcome_unknown", detail);
  return requestBytes === 0 && code !== "timeout" ? new UndeliveredError(code, detail) : new PcxError(code, detail);
}

/** The SDK reads numbers as doubles, so the others are marked first. */
function markedEvents(): TransformStream<Buffer, Buffer> {
  const lines = new LineBuffer();
  // A server may spread one message over several lines, and only the whole can be read.
  const data: string[] = [];
  function marked(line: string): string {
    const [, part] = /^\ufeff?data:(.*?)\r?$/s.exec(line) ?? [];
    if (part !== undefined) {
      data.push(part);
      return "";
    }
    if (data.length === 0 || !/^\r?$/.test(line)) return `${line}\n`;
    return `data:${markText(data.splice(0).join("\n")).replaceAll("\n", "\ndata:")}\n\n`;
  }
  return new TransformStream({
    transform(chunk, output) {
      output.enqueue(Buffer.from(lines.push(chunk).map(marked).join("")));
    },
  });
}

function markedWhole(): TransformStream<Buffer, Buffer> {
  const chunks: Buffer[] = [];
  return new TransformStream({
    transform: (chunk) => void chunks.push(chunk),
    flush: (output) => output.enqueue(Buffer.from(markText(Buffer.concat(chunks).toString()))),
  });
}
