import { once } from "node:events";
import { performServerHandshake } from "node:http2";
import net from "node:net";
import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";
import { expect, test } from "vitest";
import { END_STREAM, FRAME, frame, headersFrame, onFrames, PREFACE } from "../../testkit/http2.ts";
import { many } from "../../testkit/limits.ts";
import { listenOnLoopback } from "../../testkit/upstream.ts";
import { anchorToSession, SESSION_OPTIONS, sessionOver } from "./http2-transport.ts";

const CALLERS = 100;
const POST = [":method POST", ":scheme http", ":authority pcx", ":path /"].map((field) => field.split(" "));
const WIDE_WINDOWS = [
  frame(FRAME.settings, 0, 0, Buffer.from([0, 4, 0x7f, 0, 0, 0])),
  frame(FRAME.windowUpdate, 0, 0, Buffer.from([0x70, 0, 0, 0])),
];
/** With no END_HEADERS, so a CONTINUATION is owed. */
const HALF_OF_TRAILERS = frame(FRAME.headers, END_STREAM, 1, headersFrame(1, [["some", "trailer"]]).subarray(9));

setFlagsFromString("--expose-gc");
const collectGarbage = runInNewContext("gc");

function answerForEver(stream) {
  anchorToSession(stream);
  stream.respond({ ":status": 200 });
  const write = () => stream.writable && stream.write(Buffer.alloc(2000), () => setImmediate(write));
  write();
}

async function leaveMidway(url, index) {
  const socket = net.connect(Number(new URL(url).port), "127.0.0.1").on("error", () => {});
  socket.write(Buffer.concat([Buffer.from(PREFACE), ...WIDE_WINDOWS, headersFrame(1, POST, 0)]));
  let replies = 0;
  onFrames(socket, ({ type }) => {
    if (type !== FRAME.data) return;
    if (replies++ === 0) socket.write(HALF_OF_TRAILERS);
    else if (replies === 3 + (index % 7)) index % 2 ? socket.resetAndDestroy() : socket.destroy();
  });
  await once(socket, "close");
}

test("a session whose caller leaves in the middle of a head and of a reply is freed, and the process lives", async () => {
  let freed = 0;
  const sessions = new FinalizationRegistry(() => freed++);
  const server = net.createServer({ allowHalfOpen: true }, (socket) => {
    const session = sessionOver(socket, (transport) => performServerHandshake(transport, SESSION_OPTIONS));
    sessions.register(session.on("stream", answerForEver), undefined);
  });
  const { url, sockets } = await listenOnLoopback(server, "http");
  await Promise.all(many(CALLERS, (index) => leaveMidway(url, index)));
  sockets.length = 0;

  const freedSoFar = () => {
    collectGarbage();
    return freed;
  };
  await expect.poll(freedSoFar, { interval: 200 }).toBe(CALLERS);
});
