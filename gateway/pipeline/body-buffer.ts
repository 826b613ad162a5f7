import type { Readable } from "node:stream";
import { PcxError } from "../../proto/failure.ts";
import { MiB } from "../../proto/units.ts";
import type { Permit } from "../policy/decision.ts";
import type { Exchange } from "./context.ts";

const MAX_HELD_BYTES = 256 * MiB;

/** By all of this process's open requests. */
let heldBytes = 0;

/** For a body that must be seen before any of it leaves. It counts as held until the exchange ends. */
export async function readWhole(exchange: Exchange, permit: Permit, body: Readable, limit: number): Promise<Buffer> {
  if (exchange.finished) throw new PcxError("cancelled", "the request has ended");
  const chunks: Buffer[] = [];
  let bytes = 0;
  exchange.onFinish(() => {
    heldBytes -= bytes;
    body.destroy();
  });
  exchange.expectProgress(permit.timeouts.idleMs, "traffic");
  for await (const chunk of body as AsyncIterable<Buffer>) {
    if (exchange.finished) break;
    if (bytes + chunk.length > limit)
      throw new PcxError("too_large", `this body must be read whole, and is over ${limit / MiB} MB; send less at once`);
    if (heldBytes + chunk.length > MAX_HELD_BYTES)
      throw new PcxError("overloaded", `this gateway holds ${MAX_HELD_BYTES / MiB} MB of request bodies; try again`);
    bytes += chunk.length;
    heldBytes += chunk.length;
    chunks.push(chunk);
    exchange.progress(chunk.length);
  }
  return Buffer.concat(chunks.splice(0));
}
