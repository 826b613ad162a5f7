import type { TrafficRecord } from "../telemetry/traffic.ts";

export type HeaderPairs = readonly (readonly [name: string, value: string])[];

export interface HttpAsk {
  /** For the gateway's own API over all providers, of which `target` is then a path. */
  readonly api?: "models";
  readonly connection?: string | undefined;
  /** With a connection, a path and query below its URL. Otherwise a whole URL. */
  readonly target: string;
  readonly method: string;
  readonly headers: HeaderPairs;
  readonly body?: Uint8Array | undefined;
  /** What a person confirms in place of a `body` that differs at each attempt. */
  readonly readableBody?: (() => Buffer) | undefined;
  /** Default: 16 MB. */
  readonly maxReplyBytes?: number | undefined;
}

/** With no `reply`, the record's `code` and `detail` say why. */
export interface HttpOutcome {
  readonly record: TrafficRecord;
  /** Masked and decoded. URLs below the connection's, in `Location` and `Link`, have become paths. */
  readonly reply?: { readonly status: number; readonly headers: HeaderPairs; readonly body: Buffer };
}

/** As a field of a log line, where a workflow's `retry` reads it. */
export function retryAfterIn(headers: HeaderPairs): { retryAfter: string | undefined } {
  return { retryAfter: headers.find(([name]) => name.toLowerCase() === "retry-after")?.[1].slice(0, 100) };
}

/** The gateway's one way out, for the modules that run in it. It sends with the rights of the call's sender. */
export interface HttpPort {
  send(call: { readonly id: string }, ask: HttpAsk): Promise<HttpOutcome>;
}
