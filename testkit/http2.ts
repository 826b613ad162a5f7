/** HTTP/2 servers and clients: Node's own, and one that writes whatever frames a test wants. */
import http2, {
  type ClientHttp2Session,
  type ClientHttp2Stream,
  type IncomingHttpHeaders,
  type OutgoingHttpHeaders,
  type ServerHttp2Stream,
} from "node:http2";
import net from "node:net";
import type { Certificate } from "./certificates.ts";
import { atEnd } from "./lifetime.ts";
import { type Listening, listenOnLoopback } from "./upstream.ts";

export const PREFACE = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
export const FRAME = { data: 0, headers: 1, reset: 3, settings: 4, ping: 6, goAway: 7, windowUpdate: 8 };
export const END_STREAM = 1;
const END_HEADERS = 4;
const FRAME_HEAD_BYTES = 9;
/** In MB. By default Node resets streams while more than 10 wait to be sent. */
const ROOMY = { maxSessionMemory: 1000 };

export interface Http2Upstream extends Listening {
  readonly seen: IncomingHttpHeaders[];
}

export async function startHttp2Upstream(
  handler: (stream: ServerHttp2Stream, headers: IncomingHttpHeaders) => unknown,
  { tls, ...options }: http2.ServerOptions & { tls?: Certificate } = {},
): Promise<Http2Upstream> {
  const seen: IncomingHttpHeaders[] = [];
  const server = tls
    ? http2.createSecureServer({ cert: tls.cert, key: tls.key, ...ROOMY, ...options })
    : http2.createServer({ ...ROOMY, ...options });
  server.on("stream", (stream: ServerHttp2Stream, headers: IncomingHttpHeaders) => {
    seen.push(headers);
    handler(
      stream.on("error", () => {}),
      headers,
    );
  });
  return { ...(await listenOnLoopback(server, tls ? "https" : "http")), seen };
}

export function connectHttp2(url: string, options?: http2.SecureClientSessionOptions): ClientHttp2Session {
  const session = http2.connect(url, { ...ROOMY, ...options }).on("error", () => {});
  atEnd(() => session.destroy());
  return session;
}

export interface Http2Answer {
  readonly status: number | undefined;
  readonly headers: IncomingHttpHeaders;
  readonly trailers: IncomingHttpHeaders;
  readonly bytes: Buffer;
  readonly text: string;
  /** 0 unless the stream was reset with an error. */
  readonly resetCode: number;
}

/** Resolves when the stream has closed, however it does. */
export function answerOn(stream: ClientHttp2Stream): Promise<Http2Answer> {
  const chunks: Buffer[] = [];
  const fields = { headers: {} as IncomingHttpHeaders, trailers: {} };
  stream.on("response", (headers) => (fields.headers = headers)).on("trailers", (last) => (fields.trailers = last));
  stream.on("data", (chunk: Buffer) => chunks.push(chunk)).on("error", () => {});
  return new Promise((resolve) =>
    stream.on("close", () => {
      const bytes = Buffer.concat(chunks);
      const status = fields.headers[":status"] as number | undefined;
      resolve({ ...fields, status, bytes, text: bytes.toString(), resetCode: stream.rstCode });
    }),
  );
}

export function askHttp2(
  session: ClientHttp2Session,
  headers: OutgoingHttpHeaders,
  body?: string | Buffer,
): Promise<Http2Answer> {
  const stream = session.request(body === undefined ? headers : { ":method": "POST", ...headers });
  if (body !== undefined) stream.end(body);
  return answerOn(stream);
}

export interface Frame {
  readonly type: number;
  readonly flags: number;
  readonly id: number;
  readonly payload: Buffer;
}

export function frame(type: number, flags: number, id: number, payload: Buffer = Buffer.alloc(0)): Buffer {
  const head = Buffer.from([0, 0, 0, type, flags, 0, 0, 0, 0]);
  head.writeUIntBE(payload.length, 0, 3);
  head.writeUInt32BE(id, 5);
  return Buffer.concat([head, payload]);
}

/** Each field as a plain literal of HPACK's, which takes any bytes, and up to 126 of them. */
export function headersFrame(id: number, fields: readonly (readonly [string, string])[], flags = END_STREAM): Buffer {
  const literal = (text: string): string => String.fromCharCode(text.length) + text;
  const block = fields.map(([name, value]) => `\0${literal(name)}${literal(value)}`).join("");
  return frame(FRAME.headers, flags | END_HEADERS, id, Buffer.from(block, "latin1"));
}

/** Sends the preface, and then these frames. `received` fills with the server's. Like any client, it hangs up at an error. */
export function sendFrames(url: string, frames: readonly Buffer[]): { socket: net.Socket; received: Frame[] } {
  const socket = net.connect(Number(new URL(url).port), "127.0.0.1").on("error", () => {});
  atEnd(() => socket.destroy());
  socket.write(Buffer.concat([Buffer.from(PREFACE), frame(FRAME.settings, 0, 0), ...frames]));
  const received: Frame[] = [];
  onFrames(socket, (each) => {
    received.push(each);
    if (each.type === FRAME.goAway && each.payload.readUInt32BE(4) !== 0) socket.end();
  });
  return { socket, received };
}

/** A server passes over its client's preface with `skippedBytes`. */
export function onFrames(socket: net.Socket, listener: (frame: Frame) => void, skippedBytes = 0): void {
  let unread = Buffer.alloc(0);
  let at = skippedBytes;
  socket.on("data", (chunk) => {
    unread = Buffer.concat([unread, chunk]);
    while (unread.length >= at + FRAME_HEAD_BYTES) {
      const end = at + FRAME_HEAD_BYTES + unread.readUIntBE(at, 3);
      if (unread.length < end) return;
      const [type, flags, id] = [unread.readUInt8(at + 3), unread.readUInt8(at + 4), unread.readUInt32BE(at + 5)];
      listener({ type, flags, id, payload: unread.subarray(at + FRAME_HEAD_BYTES, end) });
      [unread, at] = [unread.subarray(end), 0];
    }
  });
}
