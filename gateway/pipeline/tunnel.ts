import type { Socket } from "node:net";
import type { Duplex } from "node:stream";
import { faultOf } from "../http/fault.ts";
import type { MaskedFrames } from "../masking/masked-frames.ts";
import type { Exchange } from "./context.ts";

function copy(from: Duplex, to: Duplex, through: (chunk: Buffer) => Buffer): void {
  from.on("data", (chunk: Buffer) => {
    if (to.writable && !to.write(through(chunk))) from.pause();
  });
  to.on("drain", () => from.resume());
  // Each direction ends by itself, so a caller that has finished sending still gets the whole reply.
  if (from.readableEnded) to.end();
  else from.on("end", () => to.end());
  from.resume();
}

/** Joins a caller to an upstream until both have finished, or the exchange is ended for them. */
export function splice(
  exchange: Exchange,
  caller: Socket,
  upstream: Duplex,
  idleMs: number,
  frames?: MaskedFrames,
): void {
  const { record } = exchange;
  exchange.expectProgress(idleMs, "traffic");
  exchange.onFinish(() => upstream.destroy());
  upstream.on("error", (error) => exchange.fail(faultOf(error, record.host ?? "the upstream")));
  upstream.on("close", () => exchange.end([]));

  copy(caller, upstream, (chunk) => {
    exchange.progress(chunk.length);
    record.requestBytes += chunk.length;
    return chunk;
  });
  copy(upstream, caller, (chunk) => {
    exchange.progress(chunk.length);
    record.replyBytes += chunk.length;
    const safe = frames ? frames.push(chunk) : chunk;
    if (frames?.found) record.masked = true;
    return safe;
  });
}
