/** Server-sent events, kept with their own bytes so that they can be passed on as they came. */
import { stringifyJson } from "../../../proto/json.ts";

const BLANK_LINE = /(?:\r\n|\r(?!\n)|\n){2}/g;
const LONGEST_BLANK_LINE = 4;

export interface ServerEvent {
  readonly raw: Buffer;
  readonly name: string | undefined;
  /** Undefined for a comment, and for anything else that carries nothing. */
  readonly data: string | undefined;
  /** `raw` is a frame of AWS's format. */
  readonly isBinary?: true;
}

export interface Splitter {
  /** Of the event that has begun. */
  readonly heldBytes: number;
  /** The events that this chunk completes. */
  push(chunk: Buffer): ServerEvent[];
  /** What the stream's end leaves. */
  rest(): ServerEvent[];
}

function parseEvent(raw: Buffer): ServerEvent {
  let name: string | undefined;
  let data: string | undefined;
  const text = raw.toString();
  for (const line of (text[0] === "\ufeff" ? text.slice(1) : text).split(/[\r\n]/)) {
    if (line.startsWith("event:")) name = line.slice("event:".length).trim();
    else if (line.startsWith("data:")) data = `${data ?? ""}\n${line.slice("data:".length)}`;
  }
  return { raw, name, data: data?.trim() || undefined };
}

export class EventSplitter implements Splitter {
  heldBytes = 0;
  #held: Buffer[] = [];
  #tail = "";

  push(chunk: Buffer): ServerEvent[] {
    const events: ServerEvent[] = [];
    const tailLength = this.#tail.length;
    const text = this.#tail + chunk.toString("latin1");
    let from = 0;
    for (const blank of text.matchAll(BLANK_LINE)) {
      const end = blank.index + blank[0].length - tailLength;
      events.push(this.#take(chunk.subarray(from, end)));
      from = end;
    }
    if (from < chunk.length) this.#held.push(chunk.subarray(from));
    this.heldBytes += chunk.length - from;
    this.#tail = text.slice(Math.max(from > 0 ? from + tailLength : 0, text.length - LONGEST_BLANK_LINE + 1));
    return events;
  }

  /** An event that the stream's end left without its blank line. */
  rest(): ServerEvent[] {
    return this.heldBytes > 0 ? [this.#take(Buffer.alloc(0))] : [];
  }

  #take(last: Buffer): ServerEvent {
    const raw = this.heldBytes > 0 ? Buffer.concat([...this.#held.splice(0), last]) : last;
    this.heldBytes = 0;
    return parseEvent(raw);
  }
}

/** What goes out for one event, or for several. */
export type Output = Buffer | string;

export function joined(first: Output, second: Output): Output {
  if (typeof first === "string" && typeof second === "string") return first + second;
  return Buffer.concat([first, second].map((part) => (typeof part === "string" ? Buffer.from(part) : part)));
}

export function eventText(data: unknown, name?: string): string {
  return `${name ? `event: ${name}\n` : ""}data: ${stringifyJson(data)}\n\n`;
}
