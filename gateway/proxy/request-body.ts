import type { IncomingMessage } from "node:http";
import { PassThrough, type Readable } from "node:stream";
import { KiB } from "../../proto/units.ts";
import type { Exchange } from "../exchange.ts";

const MAX_WHOLE_BODY_BYTES = 64 * KiB;

/** A small body that came with its headers goes out whole, which is cheaper and can be sent again. Others stream. */
export function takeBody(
  request: IncomingMessage,
  exchange: Exchange,
  use: (body: Buffer | Readable | null) => void,
): void {
  const chunked = request.headers["transfer-encoding"] !== undefined;
  const length = Number(request.headers["content-length"] ?? 0);
  if (!chunked && length === 0) use(null);
  else if (chunked || length > MAX_WHOLE_BODY_BYTES) use(streamOf(request, exchange));
  else {
    // By then the parser has handed over all that came in the same read.
    setImmediate(() => {
      if (!exchange.finished) use(request.readableLength === length ? request.read() : streamOf(request, exchange));
    });
  }
}

/** undici destroys a body when its request fails, and the caller's socket must outlive that to be told why. */
function streamOf(request: IncomingMessage, exchange: Exchange): Readable {
  const body = new PassThrough().on("error", () => {});
  exchange.onFinish(() => request.unpipe(body).resume());
  return request.pipe(body);
}
