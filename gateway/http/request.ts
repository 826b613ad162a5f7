import type { Readable } from "node:stream";
import type { ClientCertificate } from "../../access/workloads/certificate.ts";
import type { RawHeaders } from "./headers.ts";

/** Whole, still arriving, or absent. */
export type Body = Buffer | Readable | null;

/** A CONNECT whose TLS the gateway has ended, so that it reads the requests inside. */
export interface InterceptedTunnel {
  /** The CONNECT's. */
  readonly id: string;
  /** What the CONNECT named. Every request in the tunnel goes there, whatever it names itself. */
  readonly origin: URL;
  /** These four are the CONNECT's own, and stand for every request in the tunnel. */
  readonly client: string | undefined;
  readonly certificate: ClientCertificate | undefined;
  readonly proxyAuthorization: string | undefined;
  readonly proxyUser: string | undefined;
  /** Its token is about to expire, or it would no longer be intercepted. It should close between requests, as when the gateway drains. */
  readonly isDraining: boolean;
}

/** A request as it was made, by whatever protocol, or by a tool or pcx itself. */
export interface InboundRequest {
  readonly id: string;
  readonly method: string;
  /** A path and query, an absolute URL, or the HOST:PORT of a CONNECT. */
  readonly target: string;
  readonly headers: RawHeaders;
  /** The headers that an HTTP/2 caller kept out of its table. */
  readonly neverIndexed?: readonly string[];
  /** The address that it came from, which may be behind a trusted proxy. */
  readonly client?: string | undefined;
  readonly certificate?: ClientCertificate | undefined;
  /** By `performance.now()`. Default: now. */
  readonly arrivedAt?: number;
  readonly wantsWebSocket?: boolean;
  /** The tunnel that it came in. */
  readonly tunnel?: InterceptedTunnel | undefined;
  /** Called once, when the request has been admitted. A caller that waits for 100 Continue then gets it. */
  takeBody(): Body;
}

/** A request that came through the gateway's port. */
export interface CallerRequest extends InboundRequest {
  /** The scheme, host and port by which the caller reached the gateway. */
  origin(): string;
}

export function isStream(body: Body): body is Readable {
  return body !== null && !Buffer.isBuffer(body);
}
