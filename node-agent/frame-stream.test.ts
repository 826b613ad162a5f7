import { once } from "node:events";
import { createServer } from "node:http2";
import { connect } from "node:net";
import { join } from "node:path";
import fc from "fast-check";
import { expect, onTestFinished, test } from "vitest";
import { encodeFrame, MAX_FRAME_BYTES } from "../proto/module/frames.ts";
import { MiB } from "../proto/units.ts";
import { scratchFolder } from "../testkit/scratch.ts";
import { FrameStream } from "./frame-stream.ts";

const text = fc.string({ unit: "grapheme" });
const id = fc.nat(2 ** 32 - 1);
const frames = fc.array(
  fc.oneof(
    fc.record({ id, output: text }),
    fc.record({ id, failure: fc.record({ code: text, detail: text }) }),
    fc.record({ id, parent: id, log: fc.record({ level: text, message: text }) }),
  ),
  { maxLength: 5 },
);
const cuts = fc.array(fc.integer({ min: 1, max: 40 }), { minLength: 1 });

function framed(body: Uint8Array, length = body.length) {
  const prefix = Buffer.alloc(5);
  prefix.writeUInt32BE(length, 1);
  return Buffer.concat([prefix, body]);
}

/** Gives a function that has a module send these bytes, in pieces of these sizes, and says what the agent heard. */
async function startModule() {
  const path = join(scratchFolder(), "module.sock");
  const server = createServer().listen(path);
  onTestFinished(() => void server.close());
  return async (bytes: Buffer, sizes: number[]) => {
    const socket = connect(path);
    const heard = [];
    const closed = new Promise(
      (onClose) => new FrameStream(socket, { onFrame: (frame) => heard.push(frame), onClose }),
    );
    const [stream] = await once(server, "stream");
    stream.on("error", () => {}).respond();
    for (let at = 0, turn = 0; at < bytes.length; turn++) {
      const piece = bytes.subarray(at, at + sizes[turn % sizes.length]);
      await new Promise((written) => stream.write(piece, written));
      at += piece.length;
    }
    stream.end();
    const garbage = await closed;
    socket.destroy();
    return { heard, garbage };
  };
}

test("frames arrive whole and in order, however their bytes are cut, and one that is cut short never does", async () => {
  const send = await startModule();
  await fc.assert(
    fc.asyncProperty(frames, cuts, fc.nat(8), async (sent, sizes, shortBy) => {
      const unfinished = framed(encodeFrame({ id: 1, output: "unfinished" })).subarray(0, -1 - shortBy);
      const bytes = Buffer.concat([...sent.map((frame) => framed(encodeFrame(frame))), unfinished]);
      expect(await send(bytes, sizes)).toMatchObject({ heard: sent, garbage: undefined });
    }),
    { numRuns: 30 },
  );
});

test("any bytes are a frame or end the stream with a reason, and nothing after the reason is heard", async () => {
  const send = await startModule();
  const noise = fc.oneof(
    fc.uint8Array({ maxLength: 12 }).map((body) => framed(body)),
    fc.integer({ min: MAX_FRAME_BYTES, max: 2 ** 32 - 1 }).map((length) => framed(Buffer.of(), length)),
  );
  await fc.assert(
    fc.asyncProperty(frames, noise, cuts, async (before, bytes, sizes) => {
      const last = { id: 7, output: "last" };
      const [first, end] = [before, [last]].map((some) => some.map((frame) => framed(encodeFrame(frame))));
      const { heard, garbage } = await send(Buffer.concat([...first, bytes, ...end]), sizes);
      expect(heard).toMatchObject(garbage ? before : [...before, { id: expect.any(Number) }, last]);
    }),
    { numRuns: 50 },
  );
});

test("a frame has 25 MB, with its prefix", async () => {
  const send = await startModule();
  const frameOf = (length) => framed(encodeFrame({ id: 1, output: "x".repeat(length) }));
  const room = 25 * MiB - (frameOf(4 * MiB).length - 4 * MiB);
  const { heard, garbage } = await send(frameOf(room), [25 * MiB]);
  expect([heard[0].output.length, garbage]).toEqual([room, undefined]);
  expect(await send(frameOf(room + 1).subarray(0, 100), [100])).toEqual({
    heard: [],
    garbage: "a frame of more than 25 MB",
  });
});
