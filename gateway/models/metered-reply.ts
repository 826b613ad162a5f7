import { messageOf, statusOf } from "../../proto/failure.ts";
import { parseObject } from "../../proto/module/json.ts";
import { MiB } from "../../proto/units.ts";
import type { Fault } from "../http/fault.ts";
import { headerValue, type RawHeaders, withoutHeaders } from "../http/headers.ts";
import type { Downstream, ReplyHead } from "../http/reply.ts";
import { CODINGS } from "../masking/codings.ts";
import { type BodyBudget, BodyBuffer } from "../pipeline/body-buffer.ts";
import type { RequestContext } from "../pipeline/context.ts";
import { MAX_BODY_BYTES } from "./request-body.ts";
import type { Meter } from "./spending/meter.ts";
import type { Dialect } from "./wire/dialects.ts";
import { joined, type Output, type ServerEvent, type Splitter } from "./wire/events.ts";
import { type Fields, parseRounded } from "./wire/json.ts";
import { errorIn, type ProviderProblem, problemOf, usualStatusOf } from "./wire/problems.ts";

const WHOLE_REPLY = { maxBytes: MAX_BODY_BYTES, weight: 2 };
const SHOULD_RETRY = new Set(["x-should-retry"]);

/** How a provider's reply is put to the caller. */
export interface Rendering {
  /** The provider's own bytes go out. Otherwise nothing does until there is output, so that a fallback stays possible. */
  readonly verbatim: boolean;
  /** Whether the caller expects events. */
  readonly streamed: boolean;
  event(event: ServerEvent, data: Fields | undefined): Output;
  /** For the provider's error in a stream. Default: `errorEvent`, or nothing if there has been no output. */
  problem?(problem: ProviderProblem, event: ServerEvent, data: Fields): Output;
  /** What follows the last event of a whole stream. */
  ending(meter: Meter): Output;
  /** Reads a whole reply. By default every digit is kept, unless the reply is verbatim. */
  readonly parse?: (text: string) => Fields | undefined;
  /** Unless the reply is verbatim, `bytes` are decoded. */
  whole(bytes: Buffer, data: Fields, meter: Meter): Buffer;
  errorEvent: Dialect["errorEvent"];
}

/** How a provider's reply is read, and then put to the caller. */
export interface ReplyFormat {
  readonly dialect: Dialect;
  readonly Splitter: new () => Splitter;
  readonly rendering: Rendering;
}

/** The stage that reads a provider's reply on its way: it feeds the meter, and lets no broken reply pass for whole. */
export class MeteredReply implements Downstream {
  readonly #context: RequestContext;
  readonly #next: Downstream;
  readonly #meter: Meter;
  readonly #dialect: Dialect;
  readonly #Splitter: ReplyFormat["Splitter"];
  readonly #rendering: Rendering;
  readonly #budget: BodyBudget;
  #whole!: BodyBuffer;
  #head!: ReplyHead;
  #events: Splitter | undefined;
  #opened = false;

  constructor(context: RequestContext, next: Downstream, meter: Meter, format: ReplyFormat, budget: BodyBudget) {
    this.#budget = budget;
    this.#context = context;
    this.#next = next;
    this.#meter = meter;
    this.#dialect = format.dialect;
    this.#Splitter = format.Splitter;
    this.#rendering = format.rendering;
  }

  head(head: ReplyHead): void {
    const { verbatim, streamed } = this.#rendering;
    const type = headerValue(head.headers, "content-type")?.toLowerCase() ?? "";
    this.#head = head;
    this.#whole = new BodyBuffer(this.#context, this.#budget, WHOLE_REPLY, "reply", head.length);
    this.#meter.status = head.status;
    if (head.status >= 300 || !(type.startsWith("text/event-stream") || (streamed && !type.includes("json")))) return;
    this.#events = new this.#Splitter();
    if (verbatim) this.#open();
  }

  write(chunk: Buffer): boolean {
    const held = this.#events ? this.#events.heldBytes : this.#context.record.replyBytes;
    try {
      if (held > MAX_BODY_BYTES) this.#fail(`a reply, or one event, of over ${MAX_BODY_BYTES / MiB} MB; ask for less`);
      else if (this.#events) return this.#passOn(this.#events.push(chunk));
      else {
        const noRoom = this.#whole.add(chunk);
        if (noRoom) this.#context.fail(noRoom);
      }
    } catch (error) {
      this.#failToRead(error);
    }
    return true;
  }

  onDrain(resume: () => void): void {
    this.#next.onDrain(resume);
  }

  end(trailers: RawHeaders): void {
    try {
      if (this.#events) this.#endStream(this.#events);
      else this.#endWhole(this.#whole.take());
    } catch (error) {
      this.#failToRead(error);
    }
    if (!this.#context.finished) this.#next.end(trailers);
  }

  refuse(fault: Fault): void {
    this.#next.refuse(fault);
  }

  cut(fault: Fault): void {
    if (!this.#opened) {
      this.#context.record.status = statusOf(fault.code);
      this.#next.refuse(fault);
      return;
    }
    const { stage, problem } = this.#meter.reading;
    // The provider has said all that it had to, so the caller loses nothing with the socket.
    if (fault.code === "upstream_failed" && (stage === "over" || problem)) this.#next.end([]);
    else {
      if (fault.code !== "cancelled")
        this.#next.write(Buffer.from(this.#rendering.errorEvent(fault.code, fault.detail)));
      this.#next.cut(fault);
    }
  }

  #open(): void {
    this.#opened = true;
    this.#next.head({ ...this.#head, length: undefined });
  }

  /** One write for all the events of a chunk. */
  #passOn(events: readonly ServerEvent[]): boolean {
    const shown: Buffer[] = [];
    let isBroken = false;
    for (const event of events) {
      const part = this.#show(event);
      isBroken = part === undefined;
      if (part === undefined) break;
      if (part.length === 0) continue;
      if (!this.#opened) this.#open();
      shown.push(typeof part === "string" ? Buffer.from(part) : part);
    }
    const hasRoom = shown.length === 0 || this.#next.write(shown[1] ? Buffer.concat(shown) : (shown[0] as Buffer));
    if (isBroken) this.#fail("an event that is not a JSON object");
    else if (this.#meter.reading.problem && !this.#opened) this.#fail("an error in place of a reply");
    return hasRoom;
  }

  /** What the caller gets for one event. Undefined if it is malformed. */
  #show(event: ServerEvent): Output | undefined {
    const meter = this.#meter;
    const { reading } = meter;
    const rendering = this.#rendering;
    if (reading.problem || reading.stage === "over") return rendering.verbatim ? event.raw : "";
    if (event.data === undefined) return this.#opened ? rendering.event(event, undefined) : "";

    const data = event.data === "[DONE]" ? undefined : parseObject(event.data);
    if (data) this.#dialect.readEvent(reading, data);
    else if (event.data === "[DONE]") reading.stage = "over";
    else return undefined;
    if (reading.generated > 0) meter.noteOutput();
    if (reading.problem) return this.#showProblem(reading.problem, event, data);
    const shown = rendering.event(event, data);
    if ((reading.stage as string) !== "over") return shown;
    meter.close();
    return rendering.verbatim ? shown : joined(shown, rendering.ending(meter));
  }

  #showProblem(problem: ProviderProblem, event: ServerEvent, data: Fields | undefined): Output {
    const rendering = this.#rendering;
    const own = data && rendering.problem?.(problem, event, data);
    if (!this.#opened && !own) return "";
    if (!this.#opened) this.#open();
    this.#noteFailure(problem);
    this.#meter.close();
    if (own) return own;
    // Some failures are told only by an odd finish_reason, at which no SDK throws.
    const isPlain = data?.error !== undefined || data?.type !== undefined;
    if (rendering.verbatim && isPlain) return event.raw;
    return joined(rendering.verbatim ? event.raw : "", rendering.errorEvent(problem.kind, problem.message));
  }

  #endStream(events: Splitter): void {
    this.#passOn(events.rest());
    const { stage, problem } = this.#meter.reading;
    if (this.#context.finished || problem || stage === "over") return;
    // Not every server sends [DONE].
    if (stage === "open") this.#fail("a stream that ended before its reply was whole");
    else if (!this.#rendering.verbatim) {
      if (!this.#opened) this.#open();
      this.#next.write(Buffer.from(this.#rendering.ending(this.#meter)));
    }
  }

  #endWhole(bytes: Buffer): void {
    const meter = this.#meter;
    const { reading } = meter;
    let { status, statusText, headers } = this.#head;
    const coding = CODINGS.get(headerValue(headers, "content-encoding")?.toLowerCase() ?? "");
    const { verbatim, parse = verbatim ? parseRounded : parseObject } = this.#rendering;
    const decoded = coding ? coding.whole(bytes, { maxOutputLength: MAX_BODY_BYTES }) : bytes;
    const text = decoded.toString();
    const data = parse(text);
    const isReply = status < 300 && data !== undefined && this.#dialect.readWhole(reading, data);
    if (status >= 300) {
      const error = errorIn(data, text);
      meter.status = usualStatusOf(error, status, headerValue(headers, "x-amzn-errortype"));
      reading.problem = problemOf(error, meter.status);
      if (!verbatim) status = meter.status;
    } else if (reading.problem) {
      // An SDK takes any 200 for a success.
      [status, statusText] = [statusOf("upstream_failed"), ""];
      this.#context.record.status = status;
      this.#noteFailure(reading.problem);
    } else if (isReply) meter.noteOutput();
    else {
      this.#fail("a body that is not a reply of its API");
      return;
    }
    if (reading.problem?.kind === "no_credit")
      headers = [...withoutHeaders(headers, SHOULD_RETRY), "x-should-retry", "false"];
    const body = reading.problem ? bytes : this.#rendering.whole(verbatim ? bytes : decoded, data as Fields, meter);
    this.#next.head({ status, statusText, headers, length: String(body.length), hasBody: true });
    this.#next.write(body);
  }

  /** The provider's words may quote the prompt, so they stay out of the log. */
  #noteFailure({ kind }: ProviderProblem): void {
    const { record } = this.#context;
    record.code = "upstream_failed";
    record.detail = `${record.host} sent an error after its 200 (${kind})`;
  }

  #failToRead(error: unknown): void {
    this.#fail(`a reply that cannot be read (${messageOf(error)})`);
  }

  #fail(what: string): void {
    this.#context.fail({ code: "upstream_failed", detail: `${this.#context.record.host} sent ${what}` });
  }
}
