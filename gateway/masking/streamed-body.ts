import { PassThrough } from "node:stream";
import { type Failure, messageOf } from "../../proto/failure.ts";
import type { ReplySink } from "../http/reply.ts";
import type { MaskingContext } from "./context.ts";

/** Joins a sink's plain calls to a decoder, which has to wait for the thread pool. */
export class StreamedBody {
  /** Aborts when the request ends. */
  readonly signal: AbortSignal;
  readonly chunks: PassThrough;

  constructor(context: MaskingContext) {
    const ending = new AbortController();
    context.onFinish(() => ending.abort());
    this.signal = ending.signal;
    this.chunks = new PassThrough({ signal: this.signal }).on("error", () => {});
  }
}

/** Writes all the chunks at once, and resolves when the sink has room for more. */
export async function send(sink: ReplySink, chunks: readonly Buffer[]): Promise<void> {
  let hasRoom = true;
  for (const chunk of chunks) if (chunk.length > 0) hasRoom = sink.write(chunk);
  if (!hasRoom) await new Promise<void>((resolve) => sink.onDrain(resolve));
}

export function undecodable(error: unknown): Failure {
  const detail = `the upstream sent a compressed body that does not decode (${messageOf(error)}), so it cannot be checked for the connection's secret`;
  return { code: "upstream_failed", detail };
}
