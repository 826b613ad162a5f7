import type { HttpOutcome } from "../../proto/module/http-port.ts";
import type { RawHeaders } from "../http/headers.ts";
import type { Timeouts } from "../limits/timeouts.ts";
import type { Destination } from "./destination.ts";

/** One of pcx's own requests to a server that the configuration names. No rule decides it, but the address guard does. */
export interface DirectRequest {
  /** How the log names it. */
  readonly logAs: { readonly workspace: string; readonly caller: string; readonly rule: string; connection?: string };
  readonly destination: Destination;
  readonly timeouts: Timeouts;
  /** For the whole of it. */
  readonly timeout: { readonly ms: number; readonly detail: string };
  readonly method: string;
  readonly target: string;
  readonly headers: RawHeaders;
  readonly body: string | undefined;
}

export type FetchDirect = (request: DirectRequest) => Promise<HttpOutcome>;
