import type { Duplex } from "node:stream";
import type { TlsIdentity } from "../../proto/config/settings.ts";
import type { Fault } from "./fault.ts";
import type { RawHeaders } from "./headers.ts";
import type { InterceptedTunnel } from "./request.ts";

export interface ReplyHead {
  readonly status: number;
  readonly statusText: string;
  /** End-to-end headers, without `Content-Length`. */
  readonly headers: RawHeaders;
  /** The value of `Content-Length`. */
  readonly length: string | undefined;
  readonly hasBody: boolean;
  /** The headers that an HTTP/2 upstream kept out of its table. */
  readonly neverIndexed?: readonly string[] | undefined;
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
export interface Downstream extends ReplySink {
  /** In place of a reply. */
  refuse(fault: Fault): void;
  /** In the middle of a reply, which must not look whole. */
  cut(fault: Fault): void;
  /** Accepts a CONNECT or a WebSocket, and gives the stream of its bytes. */
  upgrade?(status: number, statusText: string, headers: RawHeaders): Duplex;
  /** Accepts a CONNECT, and serves the requests in it. With an identity, it first answers their TLS handshake. */
  intercept?(tunnel: InterceptedTunnel, identity: TlsIdentity | undefined): Interception;
}

/** The socket of an intercepted tunnel. */
export interface Interception {
  /** Rejects if the handshake fails. */
  readonly ready: Promise<void>;
  readonly closed: Promise<void>;
  destroy(): void;
}

/** The downstream of a request that came through the gateway's port. */
export interface CallerDownstream extends Downstream {
  readonly hasLeft: boolean;
  /** Tells the request if its caller leaves before the reply is whole. */
  onLeave(request: { abandon(): void }): void;
}
