import type { Duplex } from "node:stream";
import { reset } from "../../platform/sockets.ts";
import { faultOf } from "../http/fault.ts";
import type { ReplyHead } from "../http/reply.ts";
import { MaskedFrames } from "../masking/masked-frames.ts";
import { maskHeaders } from "../masking/masked-reply.ts";
import type { Dialer } from "../upstream/dialer.ts";
import { noteSpent } from "../upstream/spent-bytes.ts";
import type { RequestContext } from "./context.ts";
import { type Outcome, type Stage, TAKEN } from "./stage.ts";

export const openTunnel: Stage = (context, { dialer, interceptor }) => {
  const { route } = context;
  if (route.kind === "intercept") return interceptor.open(context, route.intercepted);
  return route.kind === "tunnel" ? connect(context, dialer) : undefined;
};

async function connect(context: RequestContext, dialer: Dialer): Promise<Outcome> {
  const { destination, timeouts } = context.permit;
  const dialling = new AbortController();
  let isConnected = false;
  context.onFinish(() => isConnected || dialling.abort());
  try {
    const options = { timeoutMs: timeouts.connectMs, allowHalfOpen: true, signal: dialling.signal };
    const { socket } = await dialer.dialTwice(destination, options);
    isConnected = true;
    if (context.finished) socket.destroy();
    else {
      context.record.address = socket.remoteAddress;
      const caller = context.upgrade(200, "Connection Established", []);
      // An HTTP/2 stream that is reset resets the socket, before the request ends and closes it as if in order.
      caller.prependListener("aborted", () => reset(socket));
      splice(context, caller, socket);
    }
    return TAKEN;
  } catch (error) {
    return faultOf(error, destination.host);
  }
}

/** The upstream has agreed to a WebSocket. */
export function joinWebSocket(
  context: RequestContext,
  { status, statusText, headers }: ReplyHead,
  upstream: Duplex,
): void {
  const { masker } = context;
  const safe = masker ? maskHeaders(context, masker, headers) : headers;
  const agreed = [...safe, "Connection", "Upgrade", "Upgrade", "websocket"];
  splice(context, context.upgrade(status, statusText, agreed), upstream, masker && new MaskedFrames(masker));
}

/** Joins a caller to an upstream until both have finished, or the request is ended for them. */
function splice(context: RequestContext, caller: Duplex, upstream: Duplex, frames?: MaskedFrames): void {
  const { record, watchdog, permit } = context;
  watchdog.expect("traffic", permit.timeouts.idleMs);
  context.onFinish(() => upstream.destroy());
  upstream.on("error", (error) => context.fail(faultOf(error, permit.destination.host)));
  upstream.on("close", () => context.end([]));

  copy(caller, upstream, (chunk) => {
    watchdog.progress();
    noteSpent(chunk.length);
    record.requestBytes += chunk.length;
    return chunk;
  });
  copy(upstream, caller, (chunk) => {
    watchdog.progress();
    noteSpent(chunk.length);
    record.replyBytes += chunk.length;
    const safe = frames ? frames.push(chunk) : chunk;
    if (frames?.found) context.noteMasked();
    return safe;
  });
}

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
