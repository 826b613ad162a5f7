import type { Zlib } from "node:zlib";
import type { Failure } from "../../proto/failure.ts";
import { KiB, MiB } from "../../proto/units.ts";
import { headerValue, type RawHeaders } from "../http/headers.ts";
import type { ReplyHead, ReplySink } from "../http/reply.ts";
import type { Coding } from "./codings.ts";
import type { MaskingContext } from "./context.ts";
import { decode } from "./decode.ts";
import { DecodedReply } from "./decoded-reply.ts";
import type { Masker } from "./masker.ts";
import { Quarantine, SecretFound } from "./quarantine.ts";
import { StreamedBody, send, undecodable } from "./streamed-body.ts";

/** The start of a body is gathered before the reply begins, so that a secret in it can still be masked. */
export const MAX_GATHERED_BYTES = 512 * KiB;
export const MAX_HOLD_MS = 250;
export const MAX_QUARANTINED_BYTES = 2 * MiB;
/** Up to here, decoding in one call is cheaper than the thread pool, and too short to delay other requests. */
const MAX_DECODED_AT_ONCE_BYTES = 256 * KiB;

const FOUND_TOO_LATE: Failure = {
  code: "upstream_failed",
  detail:
    "the upstream's compressed reply held the connection's secret after it had begun, so pcx cut it before the secret; send `Accept-Encoding: identity` to get it masked",
};

/**
 * Scans what a compressed body decodes to, and forwards the bytes that came. A mask cannot be written into those. So
 * at a secret, a reply that has not begun is decoded and masked, and one that has begun is cut.
 */
export class CompressedReply implements ReplySink {
  readonly #context: MaskingContext;
  readonly #masker: Masker;
  readonly #codings: readonly Coding[];
  /** Masks the head and the trailers, and the body too if it is decoded. */
  readonly #masked: ReplySink;
  /** All that has been taken in, until the reply begins. */
  readonly #gathered: Buffer[] = [];
  #gatheredBytes = 0;
  #head!: ReplyHead;
  #isLive = false;
  #timer: NodeJS.Timeout | undefined;
  /** What comes after the gathered start. */
  #rest: StreamedBody | undefined;
  #hasBegun = false;
  #trailers: RawHeaders = [];

  constructor(context: MaskingContext, masker: Masker, codings: readonly Coding[], masked: ReplySink) {
    this.#context = context;
    this.#masker = masker;
    this.#codings = codings;
    this.#masked = masked;
    context.onFinish(() => clearTimeout(this.#timer));
  }

  head(head: ReplyHead): void {
    this.#head = head;
    this.#isLive = /^text\/event-stream/i.test(headerValue(head.headers, "content-type") ?? "");
    this.#timer = setTimeout(() => this.#startStreaming(), MAX_HOLD_MS);
  }

  write(chunk: Buffer): boolean {
    if (this.#rest) return this.#rest.chunks.write(chunk);
    this.#gathered.push(chunk);
    this.#gatheredBytes += chunk.length;
    if (this.#isLive || this.#gatheredBytes > MAX_GATHERED_BYTES) this.#startStreaming();
    return true;
  }

  onDrain(resume: () => void): void {
    this.#rest?.chunks.once("drain", resume);
  }

  end(trailers: RawHeaders): void {
    this.#trailers = trailers;
    if (!this.#rest && this.#passAtOnce()) return;
    (this.#rest ?? this.#startStreaming()).chunks.end();
  }

  /** The short way, for the usual reply: small, well formed and clean. */
  #passAtOnce(): boolean {
    const [coding, another] = this.#codings;
    if (!coding || another || this.#gatheredBytes > MAX_DECODED_AT_ONCE_BYTES) return false;
    const body = Buffer.concat(this.#gathered);
    const decoded = decodedAtOnce(coding, body);
    if (!decoded || this.#masker.find(decoded).length > 0 || this.#masker.find(body).length > 0) return false;
    this.#masked.head(this.#head);
    this.#context.write(body);
    this.#masked.end(this.#trailers);
    return true;
  }

  #startStreaming(): StreamedBody {
    clearTimeout(this.#timer);
    const start = Buffer.concat(this.#gathered);
    const rest = new StreamedBody(this.#context);
    this.#rest = rest;
    this.#forward(start, rest)
      .catch((error) => {
        if (!(error instanceof SecretFound)) throw error;
        this.#context.noteMasked();
        return this.#hasBegun ? this.#context.fail(FOUND_TOO_LATE) : this.#mask(rest);
      })
      .catch((error) => this.#failAt(error));
    return rest;
  }

  async #forward(start: Buffer, rest: StreamedBody): Promise<void> {
    const quarantine = new Quarantine(this.#masker);
    const options = { lenient: true, signal: rest.signal };
    let layer = quarantine.scan(this.#arriving(start, rest, quarantine));
    for (const coding of this.#codings) layer = quarantine.scan(decode(layer, coding, options));
    for await (const _scanned of layer);
    await this.#send(quarantine.release());
    this.#masked.end(this.#trailers);
  }

  /** Decoders ask for more only when they have run dry. So when a `yield` returns, its chunk is fully scanned. */
  async *#arriving(start: Buffer, rest: StreamedBody, quarantine: Quarantine): AsyncGenerator<Buffer> {
    yield start;
    await this.#admit(start, quarantine);
    for await (const chunk of rest.chunks.iterator({ destroyOnReturn: false })) {
      clearTimeout(this.#timer);
      if (!this.#hasBegun) this.#gathered.push(chunk);
      yield chunk;
      await this.#admit(chunk, quarantine);
    }
  }

  async #admit(chunk: Buffer, quarantine: Quarantine): Promise<void> {
    await this.#send(quarantine.admit(chunk));
    if (quarantine.heldBytes > MAX_QUARANTINED_BYTES) {
      if (!quarantine.holdsLittle) throw new Error(`${MAX_QUARANTINED_BYTES / MiB} MB of it gave no output`);
      await this.#send(quarantine.release());
    } else if (quarantine.heldBytes > 0 && quarantine.holdsLittle) {
      // A live stream may well pause after a secret's first letter, and must not stall for it.
      const release = (): Promise<void> => this.#send(quarantine.release()).catch((error) => this.#failAt(error));
      this.#timer = setTimeout(release, MAX_HOLD_MS);
    }
  }

  async #send(chunks: readonly Buffer[]): Promise<void> {
    if (chunks.length === 0) return;
    if (!this.#hasBegun) {
      this.#hasBegun = true;
      this.#gathered.length = 0;
      this.#masked.head(this.#head);
    }
    await send(this.#context, chunks);
  }

  async #mask(rest: StreamedBody): Promise<void> {
    rest.signal.throwIfAborted();
    const decoded = new DecodedReply(this.#context, this.#codings, this.#masked);
    decoded.head(this.#head);
    await send(decoded, this.#gathered.splice(0));
    for await (const chunk of rest.chunks) await send(decoded, [chunk]);
    decoded.end(this.#trailers);
  }

  #failAt(error: unknown): void {
    this.#context.fail(undecodable(error));
  }
}

/** Undefined if the body is too large for that, is damaged, or has bytes after its compressed data. */
function decodedAtOnce(coding: Coding, body: Buffer): Buffer | undefined {
  try {
    const result: unknown = coding.whole(body, { maxOutputLength: MAX_DECODED_AT_ONCE_BYTES, info: true });
    const { buffer, engine } = result as { buffer: Buffer; engine: Zlib };
    return engine.bytesWritten === body.length ? buffer : undefined;
  } catch {
    return undefined;
  }
}
