import type { ClientHttp2Stream } from "node:http2";
import type { Readable } from "node:stream";
import { KiB } from "../../proto/units.ts";

/** Of a body that is still arriving, so much is kept until the reply begins, in case the upstream refuses the stream. */
export const MAX_KEPT_BYTES = 64 * KiB;

/** Sends a body that is still arriving, at the upstream's pace. */
export class Http2Upload {
  readonly #body: Readable;
  #stream: ClientHttp2Stream | undefined;
  #kept: Buffer[] | undefined = [];
  #keptBytes = 0;

  constructor(body: Readable) {
    this.#body = body;
    body.on("data", this.#onData).on("end", () => this.#stream?.writable && this.#stream.end());
  }

  /** All that has been read of the body is still here. */
  get canStartOver(): boolean {
    return this.#kept !== undefined;
  }

  /** Sends the body from its start. Returns how many bytes that sends again. */
  sendOn(stream: ClientHttp2Stream): number {
    const body = this.#body;
    this.#stream = stream.on("drain", () => this.#stream === stream && body.resume());
    for (const chunk of this.#kept ?? []) stream.write(chunk);
    if (body.readableEnded) stream.end();
    else body.resume();
    return this.#keptBytes;
  }

  /** Until it is given another stream. */
  pause(): void {
    this.#stream = undefined;
    this.#body.pause();
  }

  keepNothing(): void {
    this.#kept = undefined;
  }

  readonly #onData = (chunk: Buffer): void => {
    this.#keptBytes += chunk.length;
    if (this.#keptBytes > MAX_KEPT_BYTES) this.keepNothing();
    this.#kept?.push(chunk);
    if (!this.#stream?.writable || !this.#stream.write(chunk)) this.#body.pause();
  };
}
