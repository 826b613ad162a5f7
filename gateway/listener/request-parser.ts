import { METHODS } from "node:http";
import { KiB } from "../../proto/units.ts";
import { type Fault, invalid } from "../http/fault.ts";
import { type RawHeaders, withoutOuterBlanks } from "../http/headers.ts";
import { type Callbacks, instantiate, OK, PAUSED, REQUEST, textAt } from "./llhttp.ts";

export const MAX_HEADER_BYTES = 32 * KiB;
/** Between two pieces of a chunked body, or after the last: a chunk's extensions, or the trailers. */
export const MAX_FRAMING_BYTES = 16 * KiB;
/** The most that Node reads from a socket at once. */
const INPUT_BYTES = 64 * KiB;
/** Decoding costs more for each call than for each byte, so a head's fields are cut from one piece of text. */
const DECODED_AT_ONCE = KiB;
const STOP = -1;
const NO_BYTES: Buffer = Buffer.alloc(0);
const NO_HEADERS: RawHeaders = [];

export const HEAD_TOO_LARGE: Fault = {
  code: "too_large",
  status: 431,
  detail: `the request's URL and headers are over ${MAX_HEADER_BYTES} bytes; send less in them`,
};
const FRAMING_TOO_LARGE: Fault = {
  code: "too_large",
  detail: `the request's chunk extensions or trailers are over ${MAX_FRAMING_BYTES} bytes; send less in them`,
};

export function malformed(why: string): Fault {
  return invalid(`the request is not whole, valid HTTP/1.1 (${why})`);
}

export interface RequestHead {
  readonly method: string;
  readonly target: string;
  readonly headers: RawHeaders;
  readonly isHttp10: boolean;
  readonly keepAlive: boolean;
  /** It is a CONNECT, or its `Connection` header names its `Upgrade` header. */
  readonly upgrade: boolean;
}

export interface ParserEvents {
  onHead(head: RequestHead): void;
  onBody(chunk: Buffer): void;
  /** False stops the parser here, and leaves the rest of the bytes unread. */
  onRequestEnd(): boolean;
  /** The parser must not be used again. */
  onMalformed(fault: Fault): void;
}

// All parsers share one instance of llhttp and its input, since only one runs at a time.
let running: RequestParser;
const llhttp = instantiate(() => running);
const input = llhttp.malloc(INPUT_BYTES);
let memory = new Uint8Array(llhttp.memory.buffer);
let chunk = NO_BYTES;
let decoded = "";
let decodedAt = 0;
const methodNames: (string | undefined)[] = [];

function load(bytes: Buffer): void {
  // A memory that has grown is a new buffer, and views of the old one are empty.
  if (memory.length === 0) memory = new Uint8Array(llhttp.memory.buffer);
  memory.set(bytes, input);
  chunk = bytes;
  decoded = "";
  decodedAt = input;
}

function textOf(at: number, length: number): string {
  if (at + length > decodedAt + decoded.length) {
    decodedAt = at;
    decoded = chunk.toString("latin1", at - input, at - input + Math.max(length, DECODED_AT_ONCE));
  }
  return decoded.slice(at - decodedAt, at - decodedAt + length);
}

/** llhttp also knows the methods of RTSP, which Node leaves out of its list. */
function methodOf(parser: number): string | undefined {
  const number = llhttp.llhttp_get_method(parser);
  methodNames[number] ??= METHODS.find((name) => name === textAt(llhttp, llhttp.llhttp_method_name(number)));
  return methodNames[number];
}

/** Drives llhttp over one socket's bytes. Its callbacks only collect, so no other code runs inside the parser. */
export class RequestParser implements Callbacks {
  readonly #parser = llhttp.llhttp_alloc(REQUEST);
  readonly #events: ParserEvents;
  #target = "";
  #headers = NO_HEADERS;
  #lastWasName = false;
  #headerBytes = 0;
  /** Where the last piece of the head ended. */
  #headEnd = 0;
  #isPastHead = false;
  /** Where the last piece of the body ended, which is before `input` if that was in an earlier chunk. */
  #framingFrom: number | undefined;
  #newHead: RequestHead | undefined;
  readonly #newBody: Buffer[] = [];
  #fault: Fault | undefined;
  #isStopped = false;

  constructor(events: ParserEvents) {
    this.#events = events;
  }

  /** A request has begun, and its head is not whole. Line ends between requests begin none. */
  get isInHead(): boolean {
    return this.#headers !== NO_HEADERS && !this.#isPastHead;
  }

  /** Returns how many of the bytes it has read. */
  parse(bytes: Buffer): number {
    if (bytes.length > INPUT_BYTES) {
      const read = this.parse(bytes.subarray(0, INPUT_BYTES));
      return this.#isStopped ? read : read + this.parse(bytes.subarray(read));
    }
    load(bytes);
    this.#isStopped = false;
    const end = input + bytes.length;
    let at = input;
    while (at < end && !this.#isStopped) at = this.#execute(at, end);
    if (this.#framingFrom !== undefined) this.#framingFrom -= bytes.length;
    chunk = NO_BYTES;
    return at - input;
  }

  free(): void {
    llhttp.llhttp_free(this.#parser);
  }

  onMessageBegin(): number {
    this.#headers = [];
    return OK;
  }

  onUrl(at: number, length: number): number {
    this.#target += textOf(at, length);
    return this.#countHeaderBytes(at, length);
  }

  onHeaderName(at: number, length: number): number {
    return this.#addToField(true, at, length);
  }

  onHeaderValue(at: number, length: number): number {
    return this.#addToField(false, at, length);
  }

  onHeadersComplete(upgrade: boolean, keepAlive: boolean): number {
    const method = methodOf(this.#parser);
    if (!method || llhttp.llhttp_get_http_major(this.#parser) !== 1) return this.#stop(malformed("another protocol"));
    const headers = this.#headers;
    for (let at = 1; at < headers.length; at += 2) headers[at] = withoutOuterBlanks(headers[at] as string);
    const isHttp10 = llhttp.llhttp_get_http_minor(this.#parser) === 0;
    this.#newHead = { method, target: this.#target, headers, isHttp10, keepAlive, upgrade };
    this.#isPastHead = true;
    this.#framingFrom = this.#headEnd;
    return OK;
  }

  onBody(at: number, length: number): number {
    if (this.#hasTooMuchFraming(at)) return this.#stop(FRAMING_TOO_LARGE);
    this.#framingFrom = at + length;
    this.#newBody.push(chunk.subarray(at - input, at - input + length));
    return OK;
  }

  /** Reads up to the end of one request, and returns where it stopped. */
  #execute(from: number, end: number): number {
    running = this;
    this.#headEnd = from;
    const outcome = llhttp.llhttp_execute(this.#parser, from, end - from);
    const at = outcome === PAUSED ? llhttp.llhttp_get_error_pos(this.#parser) : end;
    if (outcome !== OK && outcome !== PAUSED)
      this.#fault ??= malformed(textAt(llhttp, llhttp.llhttp_get_error_reason(this.#parser)));
    else if (this.#hasTooMuchFraming(at)) this.#fault = FRAMING_TOO_LARGE;
    if (this.#fault) {
      this.#isStopped = true;
      this.#events.onMalformed(this.#fault);
      return end;
    }
    this.#deliver();
    if (outcome === PAUSED) {
      this.#reset();
      this.#isStopped = !this.#events.onRequestEnd();
    }
    return at;
  }

  #deliver(): void {
    const head = this.#newHead;
    this.#newHead = undefined;
    if (head) this.#events.onHead(head);
    const pieces = this.#newBody;
    if (pieces.length > 0) this.#events.onBody(pieces[1] ? Buffer.concat(pieces.splice(0)) : (pieces.pop() as Buffer));
  }

  #reset(): void {
    llhttp.llhttp_reset(this.#parser);
    this.#target = "";
    this.#headers = NO_HEADERS;
    this.#lastWasName = this.#isPastHead = false;
    this.#headerBytes = 0;
    this.#framingFrom = undefined;
  }

  /** A name or a value comes in pieces when a read ends inside it. Trailers come this way too, and are dropped. */
  #addToField(isName: boolean, at: number, length: number): number {
    if (this.#isPastHead) return OK;
    const headers = this.#headers;
    if (isName === this.#lastWasName) headers[headers.length - 1] += textOf(at, length);
    else headers.push(textOf(at, length));
    this.#lastWasName = isName;
    return this.#countHeaderBytes(at, length);
  }

  #countHeaderBytes(at: number, length: number): number {
    this.#headEnd = at + length;
    this.#headerBytes += length;
    return this.#headerBytes < MAX_HEADER_BYTES ? OK : this.#stop(HEAD_TOO_LARGE);
  }

  #hasTooMuchFraming(upTo: number): boolean {
    return this.#framingFrom !== undefined && upTo - this.#framingFrom > MAX_FRAMING_BYTES;
  }

  #stop(fault: Fault): number {
    this.#fault = fault;
    return STOP;
  }
}
