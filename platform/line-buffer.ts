const NEWLINE = 10;

/** Cuts a stream of bytes into lines, copying each byte once however long its line is. */
export class LineBuffer {
  readonly #chunks: Buffer[] = [];
  #pendingBytes = 0;

  /** Of the line that has not ended yet. Its reader bounds this. */
  get pendingBytes(): number {
    return this.#pendingBytes;
  }

  /** The lines that this chunk ends. */
  push(chunk: Buffer): string[] {
    const lines: string[] = [];
    let start = 0;
    for (let end = chunk.indexOf(NEWLINE); end >= 0; start = end + 1, end = chunk.indexOf(NEWLINE, start)) {
      lines.push(Buffer.concat([...this.#chunks.splice(0), chunk.subarray(start, end)]).toString());
      this.#pendingBytes = 0;
    }
    this.#chunks.push(chunk.subarray(start));
    this.#pendingBytes += chunk.length - start;
    return lines;
  }
}
