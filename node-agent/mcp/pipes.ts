import { type JSONRPCMessage, parseJSONRPCMessage, type Transport } from "@modelcontextprotocol/client";
import { LineBuffer } from "../../platform/line-buffer.ts";
import { parseJson, stringifyJson } from "../../proto/json.ts";
import { MAX_FRAME_BYTES } from "../../proto/module/frames.ts";
import { MiB } from "../../proto/units.ts";
import type { Confined } from "../sandbox/sandbox.ts";

export const MAX_UNREAD_BYTES = 512 * MiB;

export interface PipeListener {
  /** A line that is no message. */
  onText(line: string): void;
  /** Any message but a reply that was waited for. False once there have been too many. */
  admit(bytes: number): boolean;
  onMisuse(cause: string): void;
  /** Not left to the SDK, which drops a report that arrives together with the reply. */
  onProgress(params: Record<string, unknown>): void;
}

/** MCP on a confined process's standard input and output. The SDK's own transport would start the process itself. */
export class Pipes implements Transport {
  onmessage?: (message: JSONRPCMessage) => void;
  onclose?: () => void;
  readonly #stdin: Confined["stdin"];
  readonly #listener: PipeListener;
  readonly #awaited = new Set<unknown>();
  readonly #lines = new LineBuffer();

  constructor({ stdin, stdout }: Confined, listener: PipeListener) {
    this.#stdin = stdin;
    this.#listener = listener;
    stdout.on("data", (chunk: Buffer) => this.#receive(chunk));
  }

  async start(): Promise<void> {}

  /** The process is its owner's to end. */
  async close(): Promise<void> {
    this.onclose?.();
  }

  async send(message: JSONRPCMessage): Promise<void> {
    if ("method" in message && "id" in message) this.#awaited.add(message.id);
    else if ("method" in message) this.#awaited.delete(message.params?.requestId);
    if (this.#stdin.writableLength <= MAX_UNREAD_BYTES) this.#stdin.write(`${stringifyJson(message)}\n`);
    else this.#listener.onMisuse(`was stopped, having left ${MAX_UNREAD_BYTES / MiB} MB unread`);
  }

  #receive(chunk: Buffer): void {
    if (this.#lines.pendingBytes > MAX_FRAME_BYTES) return;
    for (const line of this.#lines.push(chunk)) this.#deliver(line);
    if (this.#lines.pendingBytes > MAX_FRAME_BYTES)
      this.#listener.onMisuse(`was stopped for sending a message of more than ${MAX_FRAME_BYTES / MiB} MB`);
  }

  #deliver(line: string): void {
    const message = messageIn(line.trim());
    if (!message) this.#listener.onText(line);
    else if (!("method" in message) && this.#awaited.delete(message.id)) this.onmessage?.(message);
    else if (!this.#listener.admit(line.length)) return;
    else if ("method" in message && message.method === "notifications/progress")
      this.#listener.onProgress(message.params ?? {});
    else this.onmessage?.(message);
  }
}

function messageIn(line: string): JSONRPCMessage | undefined {
  try {
    return line.startsWith("{") ? parseJSONRPCMessage(parseJson(line)) : undefined;
  } catch {
    return undefined;
  }
}
