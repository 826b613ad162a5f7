import type { Transform } from "node:stream";
import { messageOf } from "../../proto/failure.ts";
import { KiB, MiB } from "../../proto/units.ts";
import { headerValue, type RawHeaders, withoutHeaders } from "../http/headers.ts";
import type { ReplyHead, ReplySink } from "../http/reply.ts";
import type { Exchange } from "../pipeline/context.ts";
import type { Coding } from "./codings.ts";
import type { Masker } from "./masker.ts";

const MAX_HELD_BYTES = 512 * KiB;
const MAX_DECODED_AT_ONCE_BYTES = 4 * MiB;
const MAX_HOLD_MS = 250;

const DESCRIBE_ENCODED_BYTES = new Set([
  "content-encoding",
  "content-length",
  "content-md5",
  "content-digest",
  "repr-digest",
  "digest",
]);

/**
 * A mask cannot be written into compressed bytes. A reply that is small, prompt and clean passes as it came;
 * any other is decoded as it streams, and reaches the caller uncompressed.
 */
export class CompressedReply implements ReplySink {
  readonly #exchange: Exchange;
  readonly #masker: Masker;
  readonly #coding: Coding;
  readonly #next: ReplySink;
  #head!: ReplyHead;
  #held: Buffer[] = [];
  #receivedBytes = 0;
  #holdTimer: NodeJS.Timeout | undefined;
  #decoder: Transform | undefined;

  constructor(exchange: Exchange, masker: Masker, coding: Coding, next: ReplySink) {
    this.#exchange = exchange;
    this.#masker = masker;
    this.#coding = coding;
    this.#next = next;
    exchange.onFinish(() => {
      clearTimeout(this.#holdTimer);
      this.#decoder?.destroy();
    });
  }

  head(head: ReplyHead): void {
    this.#head = head;
    const isLive = headerValue(head.headers, "content-type")?.startsWith("text/event-stream");
    if (isLive || Number(head.length) > MAX_HELD_BYTES) this.#startDecoding();
    else this.#holdTimer = setTimeout(() => this.#startDecoding(), MAX_HOLD_MS);
  }

  write(chunk: Buffer): boolean {
    this.#receivedBytes += chunk.length;
    // A decoder ends by itself at padding after the compressed data.
    if (this.#decoder) return this.#decoder.readableEnded || this.#decoder.write(chunk);
    this.#held.push(chunk);
    if (this.#receivedBytes > MAX_HELD_BYTES) this.#startDecoding();
    return true;
  }

  onDrain(resume: () => void): void {
    this.#decoder?.once("drain", resume);
  }

  end(trailers: RawHeaders): void {
    const whole = Buffer.concat(this.#held);
    if (!this.#decoder && this.#isClean(whole)) {
      this.#next.head(this.#head);
      if (whole.length > 0) this.#next.write(whole);
      this.#next.end(trailers);
    } else if (this.#receivedBytes === 0 || this.#decoder?.readableEnded) {
      this.#next.end(trailers);
    } else if (!this.#exchange.finished) {
      (this.#decoder ?? this.#startDecoding()).once("end", () => this.#next.end(trailers)).end();
    }
  }

  #isClean(whole: Buffer): boolean {
    if (whole.length === 0) return true;
    try {
      const decoded = this.#coding.whole(whole, { maxOutputLength: MAX_DECODED_AT_ONCE_BYTES });
      return this.#masker.find(decoded).length === 0 && this.#masker.find(whole).length === 0;
    } catch (error) {
      if ((error as NodeJS.ErrnoException).code !== "ERR_BUFFER_TOO_LARGE") this.#failAsDamaged(error);
      return false;
    }
  }

  #failAsDamaged(error: unknown): void {
    const detail = `${this.#exchange.record.host} sent a compressed body that does not decode (${messageOf(error)})`;
    this.#exchange.fail({ code: "upstream_failed", detail });
  }

  #startDecoding(): Transform {
    clearTimeout(this.#holdTimer);
    const decoder = this.#coding.stream();
    this.#decoder = decoder;
    decoder.on("data", (chunk: Buffer) => {
      this.#exchange.progress(chunk.length);
      if (this.#next.write(chunk)) return;
      decoder.pause();
      this.#next.onDrain(() => decoder.resume());
    });
    decoder.on("error", (error) => this.#failAsDamaged(error));
    const headers = withoutHeaders(this.#head.headers, DESCRIBE_ENCODED_BYTES);
    this.#next.head({ ...this.#head, headers, length: undefined });
    for (const chunk of this.#held.splice(0)) decoder.write(chunk);
    return decoder;
  }
}
