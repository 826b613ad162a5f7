import type { Transform } from "node:stream";
import zlib from "node:zlib";
import { KiB, MiB } from "../../proto/units.ts";
import { ByteReader } from "./byte-reader.ts";
import { type Coding, wrapperOf } from "./codings.ts";

/** The output of one job in the thread pool. Between two jobs, other requests have their turn. */
const STEP_BYTES = 64 * KiB;
/** Data that was never compressed stops decoding well within this. */
const MAX_SALVAGED_BYTES = KiB;

const GZIP_FLAGS = { headerChecksum: 2, extra: 4, name: 8, comment: 16 };

interface DecodeOptions {
  /** Data that stops short, or is not compressed as labelled, gives what it can and is no error. */
  readonly lenient: boolean;
  readonly signal: AbortSignal;
}

interface Algorithm {
  stream(options: zlib.ZlibOptions & { signal: AbortSignal }): Transform & zlib.Zlib;
  /** Takes data that stops short. */
  start(bytes: Buffer): Buffer;
}

const DEFLATE: Algorithm = {
  stream: zlib.createInflateRaw,
  start: (bytes) => zlib.inflateRawSync(bytes, { finishFlush: zlib.constants.Z_SYNC_FLUSH, maxOutputLength: MiB }),
};
const BROTLI: Algorithm = {
  stream: zlib.createBrotliDecompress,
  start: (bytes) =>
    zlib.brotliDecompressSync(bytes, { finishFlush: zlib.constants.BROTLI_OPERATION_FLUSH, maxOutputLength: MiB }),
};

/**
 * Undoes one coding. It asks for the next chunk only after it has yielded all that any client could decode from the
 * earlier ones, and it reads `chunks` to the end.
 *
 * The wrappers are read here, and their checksums are left to the caller. Node's own gunzip stops at padding that other
 * clients read past, and drops its last output when it meets a wrong checksum or trailing bytes.
 */
export async function* decode(
  chunks: AsyncIterable<Buffer>,
  coding: Coding,
  options: DecodeOptions,
): AsyncGenerator<Buffer> {
  const input = new ByteReader(chunks);
  const start = await input.peek(2);
  const format = start.length > 0 ? coding.formatOf(start) : undefined;
  if (format === undefined) yield* input.rest();
  else if (format === "gzip") yield* gzipMembers(input, options);
  else {
    if (format === "zlib") await input.read(2);
    yield* decompress(input, format === "brotli" ? BROTLI : DEFLATE, options);
  }
  for await (const _trailing of input.rest());
}

/** RFC 1952. */
async function* gzipMembers(input: ByteReader, options: DecodeOptions): AsyncGenerator<Buffer> {
  while (wrapperOf(await input.peek(2)) === "gzip") {
    const [, , , flags = 0] = await input.read(10);
    if (flags & GZIP_FLAGS.extra) {
      const [low = 0, high = 0] = await input.read(2);
      await input.read(high * 256 + low);
    }
    for (const text of [GZIP_FLAGS.name, GZIP_FLAGS.comment]) {
      if (!(flags & text)) continue;
      await input.skipWhile((byte) => byte !== 0);
      await input.read(1);
    }
    if (flags & GZIP_FLAGS.headerChecksum) await input.read(2);
    yield* decompress(input, DEFLATE, options);
    await input.read(8);
    await input.skipWhile((byte) => byte === 0);
  }
}

/** Leaves what follows the compressed data unread. */
async function* decompress(
  input: ByteReader,
  algorithm: Algorithm,
  { lenient, signal }: DecodeOptions,
): AsyncGenerator<Buffer> {
  const stream = algorithm.stream({ chunkSize: STEP_BYTES, signal }).on("error", () => {});
  let start: Buffer = Buffer.alloc(0);
  let yieldedBytes = 0;
  try {
    for (let isOver = false; !isOver; ) {
      const bytes = await input.peek();
      if (bytes.length === 0 && lenient) return;
      if (start.length < MAX_SALVAGED_BYTES)
        start = Buffer.concat([start, bytes.subarray(0, MAX_SALVAGED_BYTES - start.length)]);
      const usedBefore = stream.bytesWritten;
      for await (const output of outputFor(stream, bytes)) {
        yieldedBytes += output.length;
        yield output;
      }
      const used = stream.bytesWritten - usedBefore;
      await input.read(used);
      isOver = used < bytes.length || bytes.length === 0;
    }
  } catch (error) {
    const salvaged = lenient && error === stream.errored && !signal.aborted && beforeFault(algorithm, start);
    if (!salvaged) throw error;
    yield salvaged.subarray(yieldedBytes);
    for await (const _undecodable of input.rest());
  } finally {
    stream.destroy();
  }
}

/** All that the stream gives for these bytes. No bytes end its input, which is an error if the data is not whole. */
async function* outputFor(stream: Transform, bytes: Buffer): AsyncGenerator<Buffer> {
  let isTaken = false;
  let wake = (): void => {};
  const onEvent = (): void => wake();
  stream.on("readable", onEvent).on("end", onEvent).on("close", onEvent);
  if (bytes.length === 0) stream.end();
  else
    stream.write(bytes, () => {
      isTaken = true;
      wake();
    });
  for (;;) {
    if (stream.errored) throw stream.errored;
    const output: Buffer | null = stream.read();
    if (output) yield output;
    else if (isTaken || stream.readableEnded) break;
    else await new Promise<void>((resolve) => (wake = resolve));
  }
  stream.off("readable", onEvent).off("end", onEvent).off("close", onEvent);
}

/**
 * What `start` decodes to before its first fault. Node drops the output of the step that fails, though another client
 * would show it, so it is found by bisection. Undefined if the fault lies beyond `start`.
 */
function beforeFault(algorithm: Algorithm, start: Buffer): Buffer | undefined {
  let output: Buffer = Buffer.alloc(0);
  let [good, bad] = [0, start.length + 1];
  while (bad - good > 1) {
    const length = (good + bad) >> 1;
    try {
      output = algorithm.start(start.subarray(0, length));
      good = length;
    } catch (error) {
      if (error instanceof RangeError) return undefined;
      bad = length;
    }
  }
  return good < start.length ? output : undefined;
}
