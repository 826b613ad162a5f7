/** Bedrock's streams, in AWS's binary event format. */
import type { EventStreamCodec } from "@smithy/eventstream-codec";
import { onFirstUse } from "../../http/first-use.ts";
import type { ServerEvent, Splitter } from "./events.ts";
import { parseRounded, textOf } from "./json.ts";

export const AWS_STREAM_TYPE = "application/vnd.amazon.eventstream";
/** A frame begins with its own length. */
const LENGTH_BYTES = 4;

let codec: EventStreamCodec;

const makeCodec = onFirstUse(async () => {
  const { EventStreamCodec } = await import("@smithy/eventstream-codec");
  codec = new EventStreamCodec(
    (bytes) => Buffer.from(bytes).toString(),
    (text) => Buffer.from(text),
  );
});

/** Nothing else here works until this has resolved. Undefined once it has. */
export function loadAwsCodec(): Promise<void> | undefined {
  return codec ? undefined : makeCodec();
}

/** A chunk of InvokeModel holds the model's own event. Any other event is given under its name, as AWS's SDKs give it. */
function dataOf(frame: Buffer): string | undefined {
  const { headers, body } = codec.decode(frame);
  const header = (name: string): string => textOf(headers[name]?.value);
  const payload = Buffer.from(body.buffer, body.byteOffset, body.length).toString();
  if (header(":message-type") !== "event") {
    const type = header(":exception-type") || header(":error-code");
    const message = textOf(parseRounded(payload)?.message) || header(":error-message");
    return JSON.stringify({ type: "error", error: { type, message } });
  }
  const name = header(":event-type");
  if (name === "chunk") return Buffer.from(textOf(parseRounded(payload)?.bytes), "base64").toString() || undefined;
  return `{${JSON.stringify(name)}:${payload || "{}"}}`;
}

/** Throws at a frame that is damaged. */
export class AwsEventSplitter implements Splitter {
  heldBytes = 0;
  #held: Buffer[] = [];
  #neededBytes = LENGTH_BYTES;

  push(chunk: Buffer): ServerEvent[] {
    this.#held.push(chunk);
    this.heldBytes += chunk.length;
    if (this.heldBytes < this.#neededBytes) return [];
    const events: ServerEvent[] = [];
    let rest = Buffer.concat(this.#held);
    for (;;) {
      this.#neededBytes = rest.length < LENGTH_BYTES ? LENGTH_BYTES : rest.readUInt32BE();
      if (rest.length < this.#neededBytes) break;
      const raw = rest.subarray(0, this.#neededBytes);
      events.push({ raw, name: undefined, data: dataOf(raw), isBinary: true });
      rest = rest.subarray(raw.length);
    }
    this.#held = [rest];
    this.heldBytes = rest.length;
    return events;
  }

  /** Half a frame says nothing. */
  rest(): ServerEvent[] {
    return [];
  }
}

function frameOf(kind: "event" | "exception", name: string, payload: object): Buffer {
  const values = { ":message-type": kind, [`:${kind}-type`]: name, ":content-type": "application/json" };
  const headers = Object.entries(values).map(([header, value]) => [header, { type: "string", value }] as const);
  return Buffer.from(
    codec.encode({ headers: Object.fromEntries(headers), body: Buffer.from(JSON.stringify(payload)) }),
  );
}

/** `json` is one of Anthropic's events. */
export function awsChunk(json: string): Buffer {
  return frameOf("event", "chunk", { bytes: Buffer.from(json).toString("base64") });
}

export function awsErrorEvent(code: string, message: string): Buffer {
  return frameOf("exception", code === "rate_limited" ? "throttlingException" : "modelStreamErrorException", {
    message,
  });
}
