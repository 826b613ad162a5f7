/** What HTTP/2 sessions have in common, with callers and with upstreams. */
import type { SessionOptions } from "node:http2";
import { KiB, MiB } from "../../proto/units.ts";

/** What a peer may send on one stream ahead of its reader, and so the memory that a slow reader can take. */
export const STREAM_WINDOW_BYTES = 256 * KiB;
/** Node opens this window again as bytes arrive, read or not, so one slow stream never holds up the others. */
export const SESSION_WINDOW_BYTES = 16 * MiB;
export const MAX_HEADER_FIELDS = 1000;

export const SESSION_OPTIONS: SessionOptions = {
  maxHeaderListPairs: MAX_HEADER_FIELDS,
  // Above any head that the gateway accepts. Failing to send one would end the whole session.
  maxSendHeaderBlockLength: MiB,
  // In MB. It counts bodies that wait to be sent, which have limits of their own, and past it other streams are reset.
  maxSessionMemory: 4096,
};
