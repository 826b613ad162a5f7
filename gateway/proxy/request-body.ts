import type { IncomingMessage } from "node:http";
import { PassThrough, type Readable } from "node:stream";
import { KiB } from "../../proto/units.ts";
import type { Exchange } from "../pipeline/context.ts";

const MAX_WHOLE_BODY_BYTES = 64 * KiB;

/** A small body that has already arrived goes out whole, which is cheaper and can be sent again. Others stream. */
export function takeBody(request: IncomingMessage, exchange: Exchange): Buffer | Readable | null {
  if (request.headers["transfer-encoding"] !== undefined) return streamOf(request, exchange);
  const length = Number(request.headers["content-length"] ?? 0);
  if (length === 0) return null;
  const isAtHand = length <= MAX_WHOLE_BODY_BYTES && request.readableLength === length;
  return isAtHand ? request.read() : streamOf(request, exchange);
}

/** undici destroys a body when its request fails, and the caller's socket must outlive that to be told why. */
function streamOf(request: IncomingMessage, exchange: Exchange): Readable {
  const body = new PassThrough().on("error", () => {});
  exchange.onFinish(() => request.unpipe(body).resume());
  return request.pipe(body);
}
