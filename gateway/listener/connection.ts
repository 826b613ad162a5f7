/** What the listener and its callers' connections know of each other, whichever HTTP they speak. */
import type { Socket } from "node:net";
import type { Enrolled } from "../../platform/roster.ts";
import type { TlsIdentity } from "../../proto/config/settings.ts";
import { SECOND } from "../../proto/units.ts";
import { type Fault, invalid } from "../http/fault.ts";
import type { CallerDownstream, Interception } from "../http/reply.ts";
import type { CallerRequest, InterceptedTunnel } from "../http/request.ts";
import type { SocketLease } from "../limits/socket-budget.ts";
import type { Peer } from "./peer.ts";
import type { WriteBatch } from "./socket-writes.ts";

/** Above the usual load balancers' idle times, so that they close first. */
export const IDLE_TIMEOUT_MS = 620 * SECOND;
export const ODD_EXPECTATION: Fault = { ...invalid("Expect may only be 100-continue; remove it"), status: 417 };

/** One request, and the way back for its reply. */
export type CallerStream = CallerRequest & CallerDownstream & { readonly arrivedAt: number };

export interface Connection extends Enrolled {
  /** Called at intervals of `elapsedMs`. */
  checkTimeouts(elapsedMs: number): void;
  /** Called at short intervals while the gateway stops. It closes once nothing is owed to its caller. */
  drain(): void;
  destroy(): void;
}

export interface ConnectionOwner {
  readonly isDraining: boolean;
  readonly writes: WriteBatch;
  onRequest(stream: CallerStream, peer: Peer): void;
  /** Refuses a request whose caller is not known. */
  turnAway(stream: CallerStream, fault: Fault): void;
  intercept(socket: Socket, lease: SocketLease, tunnel: InterceptedTunnel, identity?: TlsIdentity): Interception;
  /** Takes over a paused socket whose unread bytes begin with HTTP/2's preface. */
  serveHttp2(socket: Socket, lease: SocketLease, peer: Peer): void;
  /** The socket has closed, or is no longer this connection's. */
  forget(connection: Connection): void;
}
