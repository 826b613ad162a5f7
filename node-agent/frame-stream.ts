import { type ClientHttp2Stream, connect } from "node:http2";
import type { Duplex } from "node:stream";
import { messageOf } from "../proto/failure.ts";
import { decodeFrame, encodeFrame, type Frame, MAX_FRAME_BYTES, SERVE_PATH } from "../proto/module/frames.ts";
import { MiB } from "../proto/units.ts";

/** gRPC's: a flag for compression, and a length. */
const PREFIX_BYTES = 5;
const WINDOW_BYTES = 4 * MiB;

export interface FrameListener {
  /** Throws at a frame that breaks the protocol. */
  onFrame(frame: Frame, bytes: number): void;
  /** With a reason if the module sent garbage. May be called again. */
  onClose(garbage?: string): void;
}

/** The client's side of module.proto's one stream. On node:http2, since grpc-js dials only sockets of its own. */
export class FrameStream {
  readonly #stream: ClientHttp2Stream;
  readonly #listener: FrameListener;
  #chunks: Buffer[] = [];
  #held = 0;
  #needed = PREFIX_BYTES;

  constructor(socket: Duplex, listener: FrameListener) {
    this.#listener = listener;
    const settings = { initialWindowSize: WINDOW_BYTES, enablePush: false };
    const session = connect("http://module", { createConnection: () => socket, settings, maxSessionMemory: 4096 });
    const onError = (error: NodeJS.ErrnoException): void =>
      listener.onClose(error.code === "ERR_HTTP2_ERROR" ? "bytes that are not gRPC" : undefined);
    session.on("error", onError).once("connect", () => session.destroyed || session.setLocalWindowSize(WINDOW_BYTES));
    this.#stream = session
      .request({ ":method": "POST", ":path": SERVE_PATH, "content-type": "application/grpc", te: "trailers" })
      .on("data", (chunk: Buffer) => this.#receive(chunk))
      .on("error", onError)
      .on("end", () => setImmediate(listener.onClose))
      .on("close", () => setImmediate(listener.onClose));
  }

  /** What the module has not yet read. */
  get unreadBytes(): number {
    return this.#stream.writableLength;
  }

  send(frame: Frame): void {
    if (!this.#stream.writable) return;
    const body = encodeFrame(frame);
    const message = Buffer.allocUnsafe(PREFIX_BYTES + body.length);
    message.writeUInt8(0);
    message.writeUInt32BE(body.length, 1);
    body.copy(message, PREFIX_BYTES);
    // Otherwise the first of several frames would leave alone, and the rest wait until it had been written.
    // No later than this, or the module would idle through our next turn, and we through its own.
    if (!this.#stream.writableCorked) {
      this.#stream.cork();
      process.nextTick(() => this.#stream.uncork());
    }
    this.#stream.write(message);
  }

  #receive(chunk: Buffer): void {
    this.#chunks.push(chunk);
    this.#held += chunk.length;
    if (this.#held < this.#needed) return;
    try {
      const rest = this.#deliver(this.#chunks.length === 1 ? chunk : Buffer.concat(this.#chunks));
      this.#chunks = rest.length > 0 ? [rest] : [];
      this.#held = rest.length;
    } catch (error) {
      this.#stream.removeAllListeners("data");
      this.#listener.onClose(messageOf(error));
    }
  }

  /** Returns the start of a frame that is not yet whole. */
  #deliver(bytes: Buffer): Buffer {
    for (let rest = bytes; ; rest = rest.subarray(this.#needed)) {
      this.#needed = PREFIX_BYTES + (rest.length < PREFIX_BYTES ? 0 : rest.readUInt32BE(1));
      if (this.#needed > MAX_FRAME_BYTES) throw new Error(`a frame of more than ${MAX_FRAME_BYTES / MiB} MB`);
      if (rest.length < this.#needed) return rest;
      this.#listener.onFrame(decodeFrame(rest.subarray(PREFIX_BYTES, this.#needed)), this.#needed);
    }
  }
}
