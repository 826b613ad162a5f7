import type { RawHeaders } from "../http/headers.ts";
import type { ReplyHead, ReplySink } from "../http/reply.ts";
import type { Coding } from "./codings.ts";
import type { MaskingContext } from "./context.ts";
import { decode } from "./decode.ts";
import { StreamedBody, send, undecodable } from "./streamed-body.ts";

const DESCRIBE_ENCODED_BYTES = /^(content-(encoding|md5|digest)|(repr-)?digest|x-amz-checksum-.*|x-goog-hash)$/i;

/** Passes a compressed reply on uncompressed, as it arrives. */
export class DecodedReply implements ReplySink {
  readonly #context: MaskingContext;
  readonly #codings: readonly Coding[];
  readonly #next: ReplySink;
  readonly #body: StreamedBody;
  #trailers: RawHeaders = [];

  constructor(context: MaskingContext, codings: readonly Coding[], next: ReplySink) {
    this.#context = context;
    this.#codings = codings;
    this.#next = next;
    this.#body = new StreamedBody(context);
  }

  head(head: ReplyHead): void {
    this.#next.head({ ...head, headers: forDecodedBytes(head.headers), length: undefined });
    this.#pass().catch((error) => this.#context.fail(undecodable(error)));
  }

  write(chunk: Buffer): boolean {
    return this.#body.chunks.write(chunk);
  }

  onDrain(resume: () => void): void {
    this.#body.chunks.once("drain", resume);
  }

  end(trailers: RawHeaders): void {
    this.#trailers = trailers;
    this.#body.chunks.end();
  }

  async #pass(): Promise<void> {
    const options = { lenient: false, signal: this.#body.signal };
    let chunks: AsyncIterable<Buffer> = this.#body.chunks;
    for (const coding of this.#codings) chunks = decode(chunks, coding, options);
    for await (const chunk of chunks) await send(this.#next, [chunk]);
    this.#next.end(forDecodedBytes(this.#trailers));
  }
}

function forDecodedBytes(headers: RawHeaders): RawHeaders {
  return headers.filter((_, at) => !DESCRIBE_ENCODED_BYTES.test(headers[at - (at % 2)] as string));
}
