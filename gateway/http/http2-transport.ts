/** What HTTP/2 sessions have in common, with callers and with upstreams. */
import { constants, type Http2Session, type Http2Stream, type SessionOptions } from "node:http2";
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
const CUT = new Error("its peer has gone, or has broken the protocol");

export const SESSION_OPTIONS: SessionOptions = {
  maxHeaderListPairs: MAX_HEADER_FIELDS,
  // Above any head that the gateway accepts. Failing to send one would end the whole session.
  maxSendHeaderBlockLength: MiB,
  // In MB. It counts bodies that wait to be sent, which have limits of their own, and past it other streams are reset.
  maxSessionMemory: 4096,
};

/** By session, until it closes: a listener that only its streams hold. */
const anchors = new WeakMap<Http2Session, () => void>();
const keptUntilCollected = new FinalizationRegistry<object>(() => {});

/**
 * Opens a session on a stream that stands in for its socket. Given a TLS socket itself, Node takes over the handle, and
 * after a failed write it stops reading for good: the peer is gone, and no stream is ever told.
 *
 * When the session ends, so does the socket, unless its owner then says that it `waitsForPeer` to hang up first.
 */
export function sessionOver<Session extends Http2Session>(
  socket: Socket,
  open: (transport: Duplex) => Session,
  waitsForPeer?: () => boolean,
): Session {
  let isCut = false;
  let writing: (() => void) | undefined;
  const transport = new Duplex({
    read: () => void socket.resume(),
    // A write that fails closes the socket.
    writev(pieces, done) {
      if (isCut) return done();
      const frames = Buffer.concat(pieces.map(({ chunk }) => chunk));
      writing = done;
      socket.write(frames, finishWrite);
      if (holdsFatalGoAway(frames)) outsideNghttp2(cut);
    },
    destroy(_, done) {
      // Closing a socket with unread bytes resets it, and the peer could lose what was last sent.
      socket.off("data", onData).resume().end();
      if (!waitsForPeer?.()) setTimeout(() => socket.destroy(), LINGER_MS).unref();
      done(null);
    },
  });

  function finishWrite(): void {
    const done = writing;
    writing = undefined;
    done?.();
  }

  /** The session must end before its transport does. Otherwise Node may lose a write, and then never frees the session. */
  function cut(): void {
    isCut = true;
    finishWrite();
    session.destroy(CUT, constants.NGHTTP2_CANCEL);
  }

  function onGone(): void {
    if (transport.readableLength === 0 && !transport.isPaused()) outsideNghttp2(cut);
    else setTimeout(cut, LAST_READ_MS).unref();
  }

  const onData = (chunk: Buffer): void => void (transport.push(chunk) || socket.pause());
  socket.on("data", onData).on("end", onGone).on("close", onGone);
  socket.on("error", () => socket.destroy());
  const session = open(transport);
  outliveStreams(session);
  return session;
}

/**
 * A stream that ends during a write is left to the garbage collector, with any half of a head that it has read. Node aborts
 * the process if it then collects the session first. So the session's parts are kept until its last stream has gone.
 */
function outliveStreams(session: Http2Session): void {
  const anchor = (): void => {};
  anchors.set(session, anchor);
  keptUntilCollected.register(anchor, { ...session });
  session.on("error", ignore).once("close", () => anchors.delete(session));
}

function ignore(): void {}

/** Call for each stream. Its errors are ignored, since `close` follows each. */
export function anchorToSession(stream: Http2Stream): void {
  stream.on("error", (stream.session && anchors.get(stream.session)) ?? ignore);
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
