/** What HTTP/2 sessions have in common, with callers and with upstreams. */
import type { SessionOptions } from "node:http2";
import type { Socket } from "node:net";
import { Duplex } from "node:stream";
import { KiB, MiB, SECOND } from "../../proto/units.ts";

/** What a peer may send on one stream ahead of its reader, and so the memory that a slow reader can take. */
export const STREAM_WINDOW_BYTES = 256 * KiB;
/** Node opens this window again as bytes arrive, read or not, so one slow stream never holds up the others. */
export const SESSION_WINDOW_BYTES = 16 * MiB;
export const MAX_HEADER_FIELDS = 1000;
/** How long the last frames get to reach the peer. */
export const LINGER_MS = 2 * SECOND;
/** How long a session gets to read what came before its peer hung up. */
const LAST_READ_MS = 250;
const FRAME_HEAD_BYTES = 9;
const GOAWAY = 7;

export const SESSION_OPTIONS: SessionOptions = {
  maxHeaderListPairs: MAX_HEADER_FIELDS,
  // Above any head that the gateway accepts. Failing to send one would end the whole session.
  maxSendHeaderBlockLength: MiB,
  // In MB. It counts bodies that wait to be sent, which have limits of their own, and past it other streams are reset.
  maxSessionMemory: 4096,
};

/**
 * What a session reads and writes in place of its socket. Given a TLS socket itself, Node takes over the handle, and
 * after a failed write it stops reading for good: the peer is gone, and no stream is ever told.
 *
 * When the session ends, so does the socket, unless its owner then says that it `waitsForPeer` to hang up first.
 */
export function transportOver(socket: Socket, waitsForPeer?: () => boolean): Duplex {
  const transport = new Duplex({
    read: () => void socket.resume(),
    // A write that fails closes the socket.
    writev(pieces, done) {
      const frames = Buffer.concat(pieces.map(({ chunk }) => chunk));
      socket.write(frames, () => done());
      if (holdsFatalGoAway(frames)) outsideNghttp2(() => transport.destroy());
    },
    destroy(_, done) {
      // Closing a socket with unread bytes resets it, and the peer could lose what was last sent.
      socket.off("data", onData).resume().end();
      if (!waitsForPeer?.()) setTimeout(() => socket.destroy(), LINGER_MS).unref();
      done(null);
    },
  });
  const onData = (chunk: Buffer): void => void (transport.push(chunk) || socket.pause());
  const onGone = (): void => {
    transport.push(null);
    setTimeout(() => transport.destroy(), LAST_READ_MS).unref();
  };
  socket.on("data", onData).on("end", onGone).on("close", onGone);
  socket.on("error", () => socket.destroy());
  return transport.on("end", () => transport.destroy());
}

/**
 * When a peer breaks the protocol, nghttp2 sends this and reads no more. Node may tell nobody, and the session's streams
 * would then wait for their timeouts. Each write holds whole frames, but for a client's first: the preface there reads
 * as a length of 5 MB, which ends the search.
 */
function holdsFatalGoAway(frames: Buffer): boolean {
  for (let at = 0; at + FRAME_HEAD_BYTES + 8 <= frames.length; at += FRAME_HEAD_BYTES + frames.readUIntBE(at, 3))
    if (frames[at + 3] === GOAWAY && frames.readUInt32BE(at + FRAME_HEAD_BYTES + 4) !== 0) return true;
  return false;
}

/**
 * For resetting a stream or ending a session. Node sends at once when it does either, and if nghttp2 is in the middle of
 * reading a frame, that frees memory which it still uses, and crashes the process. Any event may come from there.
 */
export function outsideNghttp2(action: () => void): void {
  setImmediate(action);
}
