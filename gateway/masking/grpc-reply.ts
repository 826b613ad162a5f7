import { Readable } from "node:stream";
import { type Fault, FaultError } from "../http/fault.ts";
import { decodeGrpcMessage, encodeGrpcMessage } from "../http/grpc.ts";
import { firstHeaderValue, type RawHeaders } from "../http/headers.ts";
import type { ReplyHead, ReplySink } from "../http/reply.ts";
import { CODINGS, type Coding } from "./codings.ts";
import type { MaskingContext } from "./context.ts";
import { decode } from "./decode.ts";
import { framed, GrpcMessages, MAX_COMPRESSED_MESSAGE_BYTES, tooLargeToScan, unscannable } from "./grpc-messages.ts";
import { maskHeaders } from "./masked-reply.ts";
import { MASK, type Masker } from "./masker.ts";
import { StreamedBody, send, undecodable } from "./streamed-body.ts";

/** Takes memory from the gateway's budget until the request ends, or says why it cannot. */
type Reserve = (bytes: number) => Fault | undefined;

/** Masks a gRPC reply: its metadata, its messages and its status. */
export class GrpcReply implements ReplySink {
  readonly #context: MaskingContext;
  readonly #masker: Masker;
  readonly #reserve: Reserve;
  readonly #messages: GrpcMessages;
  #encoding = "identity";
  /** Only for a reply whose messages may be compressed, since decoding has to wait for the thread pool. */
  #body: StreamedBody | undefined;
  #reservedBytes = 0;
  #trailers: RawHeaders = [];

  constructor(context: MaskingContext, masker: Masker, reserve: Reserve) {
    this.#context = context;
    this.#masker = masker;
    this.#reserve = reserve;
    this.#messages = new GrpcMessages(masker, (bytes) => this.#makeRoom(bytes));
  }

  head(head: ReplyHead): void {
    const headers = this.#maskMetadata(head.headers);
    const statusText = this.#masker.maskText(head.statusText);
    // A compressed message that holds a secret changes its length.
    this.#context.head({ ...head, statusText, headers, length: head.length === "0" ? "0" : undefined });
    this.#encoding = firstHeaderValue(headers, "grpc-encoding")?.toLowerCase() ?? "identity";
    const coding = CODINGS.get(this.#encoding);
    if (!coding) return;
    this.#body = new StreamedBody(this.#context);
    this.#passDecoding(this.#body, coding).catch((error) => this.#fail(error));
  }

  write(chunk: Buffer): boolean {
    if (this.#body) return this.#body.chunks.write(chunk);
    try {
      // With no coding, a compressed message has been refused at its prefix.
      const safe = Buffer.concat(this.#scan(chunk) as Buffer[]);
      return safe.length === 0 || this.#context.write(safe);
    } catch (error) {
      this.#fail(error);
      return true;
    }
  }

  onDrain(resume: () => void): void {
    if (this.#body) this.#body.chunks.once("drain", resume);
    else this.#context.onDrain(resume);
  }

  end(trailers: RawHeaders): void {
    this.#trailers = trailers;
    if (this.#body) this.#body.chunks.end();
    else this.#finish();
  }

  #scan(chunk: Buffer): ReturnType<GrpcMessages["push"]> {
    const pieces = this.#messages.push(chunk);
    if (this.#messages.found) this.#context.noteMasked();
    return pieces;
  }

  async #passDecoding({ chunks, signal }: StreamedBody, coding: Coding): Promise<void> {
    for await (const chunk of chunks) {
      for (const piece of this.#scan(chunk))
        await send(this.#context, [
          Buffer.isBuffer(piece) ? piece : await this.#check(piece.compressed, coding, signal),
        ]);
    }
    this.#finish();
  }

  /** gRPC lets any message go uncompressed, so one that holds a secret is sent that way, masked. */
  async #check(compressed: Buffer, coding: Coding, signal: AbortSignal): Promise<Buffer> {
    const parts: Buffer[] = [];
    let bytes = 0;
    for await (const part of decode(Readable.from([compressed]), coding, { lenient: false, signal })) {
      bytes += part.length;
      if (bytes > MAX_COMPRESSED_MESSAGE_BYTES) throw tooLargeToScan();
      this.#makeRoom(compressed.length + bytes);
      parts.push(part);
    }
    const message = Buffer.concat(parts);
    const holdsSecret = this.#maskBytes(message) || this.#masker.find(compressed).length > 0;
    return holdsSecret ? framed(message, false) : framed(compressed, true);
  }

  /** One message is held at a time, so only the largest counts. */
  #makeRoom(bytes: number): void {
    if (!this.#body)
      throw unscannable(`its grpc-encoding is ${this.#encoding.slice(0, 40)}; use gzip, deflate or none`);
    if (bytes <= this.#reservedBytes) return;
    const fault = this.#reserve(bytes - this.#reservedBytes);
    if (fault) throw new FaultError(fault);
    this.#reservedBytes = bytes;
  }

  /** An upstream that fails in the middle of a message says why in its status, which then passes. */
  #finish(): void {
    const isCut = this.#messages.isInMessage && (firstHeaderValue(this.#trailers, "grpc-status") ?? "0") === "0";
    if (isCut) this.#fail(unscannable("the reply ended in the middle of it"));
    else this.#context.end(this.#maskMetadata(this.#trailers));
  }

  #fail(error: unknown): void {
    this.#context.fail(error instanceof FaultError ? error.fault : undecodable(error));
  }

  /** Encoded values are masked in what they decode to. A `*` in base64 would make the client fail the call. */
  #maskMetadata(fields: RawHeaders): RawHeaders {
    const recoded = fields.map((text, at) => {
      const name = at % 2 === 1 ? (fields[at - 1] as string).toLowerCase() : "";
      if (name.endsWith("-bin")) return text.replace(/[\w+/=-]+/g, (value) => this.#maskBase64(value));
      const message = name === "grpc-message" ? decodeGrpcMessage(text) : undefined;
      return message && this.#maskBytes(message) ? encodeGrpcMessage(message) : text;
    });
    return maskHeaders(this.#context, this.#masker, recoded);
  }

  #maskBase64(value: string): string {
    const bytes = Buffer.from(value, "base64");
    return this.#maskBytes(bytes) ? bytes.toString("base64") : value;
  }

  /** In place. Says whether they held a secret. */
  #maskBytes(bytes: Buffer): boolean {
    const spans = this.#masker.find(bytes);
    for (const [start, end] of spans) bytes.fill(MASK, start, end);
    if (spans.length > 0) this.#context.noteMasked();
    return spans.length > 0;
  }
}
