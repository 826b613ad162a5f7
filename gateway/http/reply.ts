import type { Fault } from "./fault.ts";
import type { RawHeaders } from "./headers.ts";

export interface ReplyHead {
  readonly status: number;
  readonly statusText: string;
  /** End-to-end headers, without `Content-Length`. */
  readonly headers: RawHeaders;
  /** The value of `Content-Length`. */
  readonly length: string | undefined;
  readonly hasBody: boolean;
}

/** One stage on a reply's way back. Plain calls, because streams cost twice the CPU on this path. */
export interface ReplySink {
  head(head: ReplyHead): void;
  /** False asks for a pause until `onDrain`. */
  write(chunk: Buffer): boolean;
  onDrain(resume: () => void): void;
  end(trailers: RawHeaders): void;
}

/** Whoever waits for the reply. */
export interface Recipient extends ReplySink {
  /** In place of a reply. */
  refuse(fault: Fault): void;
  /** In the middle of a reply, which must not look whole. */
  cut(fault: Fault): void;
}
