import type { Socket } from "node:net";
import { KiB, SECOND } from "../../proto/units.ts";
import type { Output } from "./http1-stream.ts";

/** Node writes text of up to this length from its stack, with no buffer to allocate or collect. */
const MAX_JOINED_BYTES = 16 * KiB;
const MAX_BATCH_BYTES = 256 * KiB;
/** How long the last bytes get to reach a caller before its socket is closed under it. */
const LINGER_MS = 2 * SECOND;

export interface Sender {
  isBatched: boolean;
  sendNow(): void;
}

/**
 * A write costs more than its bytes, and wakes the caller. So all that a turn of the event loop has produced is written
 * at its end: a head with its body, and the 16 KiB pieces in which TLS yields a long one.
 */
export class WriteBatch {
  readonly #senders: Sender[] = [];
  #bytes = 0;

  add(sender: Sender, bytes: number): void {
    if (!sender.isBatched && this.#senders.push(sender) === 1) setImmediate(this.#send);
    sender.isBatched = true;
    this.#bytes += bytes;
    if (this.#bytes >= MAX_BATCH_BYTES) {
      this.#bytes = 0;
      queueMicrotask(this.#send);
    }
  }

  readonly #send = (): void => {
    this.#bytes = 0;
    for (const sender of this.#senders.splice(0)) {
      sender.isBatched = false;
      sender.sendNow();
    }
  };
}

/** In one system call. */
export function writeAll(socket: Socket, output: readonly Output[]): void {
  let bytes = 0;
  for (const piece of output) bytes += piece.length;
  if (bytes === 0) return;
  if (bytes <= MAX_JOINED_BYTES) {
    let text = "";
    for (const piece of output) text += typeof piece === "string" ? piece : piece.toString("latin1");
    socket.write(text, "latin1");
    return;
  }
  socket.cork();
  for (const piece of output) socket.write(piece, "latin1");
  socket.uncork();
}

/** Closing a socket with unread bytes resets it, and the caller could lose what was last sent. */
export function closeGently(socket: Socket): void {
  socket.resume().end(() => {
    if (socket.destroyed) return;
    const linger = setTimeout(() => socket.destroy(), LINGER_MS).unref();
    socket.once("close", () => clearTimeout(linger));
  });
}
