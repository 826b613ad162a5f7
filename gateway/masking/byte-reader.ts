/** Reads a stream by its content, wherever its chunks are cut. It asks for a chunk only when it needs more bytes. */
export class ByteReader {
  readonly #chunks: AsyncIterator<Buffer>;
  #unread: Buffer = Buffer.alloc(0);

  constructor(chunks: AsyncIterable<Buffer>) {
    this.#chunks = chunks[Symbol.asyncIterator]();
  }

  /** All that has arrived and is unread. That is at least `length` bytes, unless the stream ends first. */
  async peek(length = 1): Promise<Buffer> {
    while (this.#unread.length < length) {
      const { done, value } = await this.#chunks.next();
      if (done) break;
      this.#unread = this.#unread.length > 0 ? Buffer.concat([this.#unread, value]) : value;
    }
    return this.#unread;
  }

  /** Up to `length` bytes, and fewer only if the stream ends first. */
  async read(length: number): Promise<Buffer> {
    const bytes = await this.peek(length);
    this.#unread = bytes.subarray(length);
    return bytes.subarray(0, length);
  }

  async skipWhile(isSkipped: (byte: number) => boolean): Promise<void> {
    for (let bytes = await this.peek(); bytes.length > 0; bytes = await this.peek()) {
      const stop = bytes.findIndex((byte) => !isSkipped(byte));
      await this.read(stop < 0 ? bytes.length : stop);
      if (stop >= 0) return;
    }
  }

  async *rest(): AsyncGenerator<Buffer> {
    for (let bytes = await this.peek(); bytes.length > 0; bytes = await this.peek()) yield this.read(bytes.length);
  }
}
