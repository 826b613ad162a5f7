import { type JSONRPCMessage, parseJSONRPCMessage, type Transport } from "@modelcontextprotocol/server";
import { LineBuffer } from "../platform/line-buffer.ts";
import { parseJson, stringifyJson } from "../proto/json.ts";
import { unmarkText } from "../proto/json-marks.ts";
import { MAX_MESSAGE_BYTES } from "../proto/module/json.ts";
import { MiB } from "../proto/units.ts";

/** MCP on standard input and output. The SDK's own transport rounds numbers. */
export class StdioTransport implements Transport {
  onmessage?: (message: JSONRPCMessage) => void;
  onerror?: (error: Error) => void;
  onclose?: () => void;
  readonly #lines = new LineBuffer();

  async start(): Promise<void> {
    process.stdin.on("data", (chunk: Buffer) => this.#receive(chunk)).once("close", () => this.onclose?.());
    process.stdin.once("end", () => void this.close());
    for (const stream of [process.stdin, process.stdout]) stream.on("error", (error) => this.#fail(error));
  }

  async close(): Promise<void> {
    process.stdin.destroy();
  }

  send(message: JSONRPCMessage): Promise<void> {
    return new Promise((resolve, reject) =>
      process.stdout.write(`${unmarkText(stringifyJson(message))}\n`, (error) => (error ? reject(error) : resolve())),
    );
  }

  #receive(chunk: Buffer): void {
    for (const line of this.#lines.push(chunk)) {
      try {
        this.onmessage?.(parseJSONRPCMessage(parseJson(line)));
      } catch (error) {
        // A line that is not JSON is passed over, as the SDK does.
        if (!(error instanceof SyntaxError)) this.onerror?.(error as Error);
      }
    }
    if (this.#lines.pendingBytes > MAX_MESSAGE_BYTES)
      this.#fail(new Error(`the client sent a message of more than ${MAX_MESSAGE_BYTES / MiB} MB`));
  }

  #fail(error: Error): void {
    this.onerror?.(error);
    void this.close();
  }
}
